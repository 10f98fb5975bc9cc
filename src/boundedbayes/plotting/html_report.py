"""One self-contained HTML page, from sections of text, tables and figures.

Every string is escaped, so users' names can be passed as they are.
"""

import warnings
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from typing import Any, Self

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib import rc_context
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from boundedbayes._core.formatting import flatten_index, format_cell
from boundedbayes._core.version import __version__

MAX_TABLE_ROWS = 200


class HtmlReport:
    """A builder for one page. Each method appends content and returns the builder.

    Parameters
    ----------
    title
        The page's heading.
    subtitle
        A sentence below the heading.
    badge
        A short label above the heading, such as ``"Simulated data"``.
    """

    def __init__(self, title: str, *, subtitle: str = "", badge: str = "") -> None:
        self._heading = {"title": title, "subtitle": subtitle, "badge": badge}
        self._sections = [_Section("", [])]

    def add_section(self, title: str) -> Self:
        """Start a section. An empty section is omitted."""
        self._sections.append(_Section(title, []))
        return self

    def add_paragraph(self, text: str) -> Self:
        return self._append_block("text", text=text)

    def add_note(self, text: str) -> Self:
        """Append a highlighted paragraph."""
        return self._append_block("note", text=text)

    def add_alert(self, text: str) -> Self:
        """Append a paragraph that says that the results cannot be used as they are."""
        return self._append_block("alert", text=text)

    def add_code(self, text: str) -> Self:
        return self._append_block("code", text=text)

    def add_key_values(self, values: Mapping[str, object]) -> Self:
        """Append named values as a row of tiles."""
        formatted = {name: format_cell(value) for name, value in values.items()}
        return self._append_block("key_values", entries=formatted)

    def add_table(self, table: pd.DataFrame, *, caption: str = "") -> Self:
        """Append the first `MAX_TABLE_ROWS` rows of a table, with its index if that is named."""
        displayed = flatten_index(table).head(MAX_TABLE_ROWS)
        if len(displayed) < len(table):
            caption += f" The first {len(displayed):,} of {len(table):,} rows are shown."
        return self._append_block(
            "table",
            columns=[
                {"name": name, "is_numeric": pd.api.types.is_numeric_dtype(displayed[name])}
                for name in displayed
            ],
            rows=[list(map(format_cell, row)) for row in displayed.itertuples(index=False)],
            caption=caption,
        )

    def add_figure(self, figure: Figure, *, title: str, caption: str = "") -> Self:
        """Append a figure. Consecutive figures share a row, unless wider than 7 inches."""
        is_wide = figure.get_figwidth() > 7
        return self._append_block(
            "figure", image=_encode_svg(figure), title=title, caption=caption, is_wide=is_wide
        )

    def render_html(self) -> str:
        sections = [section for section in self._sections if section.blocks]
        return _load_template().render(**self._heading, sections=sections, version=__version__)

    def _append_block(self, block_type: str, **content: Any) -> Self:
        self._sections[-1].blocks.append({"type": block_type, **content})
        return self


@dataclass
class _Section:
    title: str
    blocks: list[dict[str, Any]]


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("boundedbayes.plotting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("html_report.html")


def _encode_svg(figure: Figure) -> str:
    """The figure as base64-encoded SVG."""
    buffer = BytesIO()
    # The browser renders the text, including glyphs that Matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "page"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does")
        # `savefig` would draw the figure twice.
        canvas: Any = FigureCanvasSVG(figure)
        canvas.print_svg(buffer, metadata={"Date": None, "Creator": None})
    return b64encode(buffer.getvalue()).decode()
