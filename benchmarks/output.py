"""Markdown tables, and the marked sections of docs/performance.md that hold them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PAGE_PATH = ROOT / "docs" / "performance.md"

type Row = dict[str, str]


class PageParts(NamedTuple):
    before: str
    section: str
    after: str


def format_number(value: float) -> str:
    """Three significant digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def format_rate(per_second: float) -> str:
    for unit, suffix in [(1e6, "M"), (1e3, "k")]:
        if per_second >= unit:
            return format_number(per_second / unit) + suffix
    return format_number(per_second)


def parse_rate(text: str) -> float:
    return float(text.replace(",", "").replace("M", "e6").replace("k", "e3"))


def format_duration(seconds: float) -> str:
    return f"{format_number(seconds)} s" if seconds >= 1 else f"{format_number(seconds * 1e3)} ms"


def format_status(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def make_target_row(description: str, measured: str, target: str = "", is_met: bool = True) -> Row:
    status = format_status(is_met) if target else ""
    return {"What": description, "Measured": measured, "Target": target, "": status}


def format_table(rows: list[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [[row.get(column, "") for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [columns, ["---"] * len(columns), *body])


def write_section(name: str, text: str) -> None:
    """Replace the text between the markers `<!-- name -->` and `<!-- /name -->`."""
    page = _split_page(name)
    PAGE_PATH.write_text(f"{page.before}\n\n{text}\n\n{page.after}", encoding="utf-8")


def read_section_table(name: str) -> list[Row]:
    lines = _split_page(name).section.strip().splitlines()
    columns, _, *body = (line[2:-2].split(" | ") for line in lines)
    return [dict(zip(columns, cells, strict=True)) for cells in body]


def _split_page(name: str) -> PageParts:
    pattern = f"(.*<!-- {name} -->)(.*)(<!-- /{name} -->.*)"
    return PageParts(*re.fullmatch(pattern, PAGE_PATH.read_text("utf-8"), re.DOTALL).groups())
