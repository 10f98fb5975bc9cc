"""Text and HTML formatting of numbers and tables."""

import math
from collections.abc import Sequence
from html import escape
from numbers import Integral, Real
from typing import NamedTuple

import pandas as pd

_MAX_DISPLAY_ROWS = 40
_PARAGRAPH_HTML = '<p style="white-space: pre-wrap">{}</p>'


class CaptionedTable(NamedTuple):
    """A table that is printed directly below its caption."""

    caption: str
    table: pd.DataFrame


type DisplayBlock = str | pd.DataFrame | CaptionedTable


def format_cell(value: object) -> str:
    """Format one table value, with a precision that depends on its magnitude."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return "" if value is None else str(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    if math.isnan(value):
        return "-"
    magnitude = abs(float(value))
    if magnitude >= 1e6 or 0 < magnitude < 0.001:
        return f"{value:.2e}"
    return f"{value:,.1f}" if magnitude >= 100 else f"{value:.3f}"


def flatten_index(table: pd.DataFrame) -> pd.DataFrame:
    """Move a named index into the first columns, and drop an unnamed one."""
    return table.reset_index(drop=not any(table.index.names))


def format_table(table: pd.DataFrame, *, max_rows: int = _MAX_DISPLAY_ROWS) -> str:
    """Format as aligned plain text, eliding the middle rows beyond `max_rows`."""
    return _format_cells(table).to_string(index=False, max_rows=max_rows)


def format_blocks(blocks: Sequence[DisplayBlock]) -> str:
    """Format paragraphs and tables as plain text, separated by blank lines."""
    return "\n\n".join(map(_format_block, blocks))


def format_blocks_html(blocks: Sequence[DisplayBlock]) -> str:
    """Format paragraphs and tables for a notebook. A leading paragraph is the heading, in bold."""
    elements = [
        _PARAGRAPH_HTML.format(f"<strong>{escape(block)}</strong>")
        if index == 0 and isinstance(block, str)
        else _format_block_html(block)
        for index, block in enumerate(blocks)
    ]
    # The classes stop MathJax from parsing `$` in a user's name as a delimiter.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'


def _format_block(block: DisplayBlock) -> str:
    if isinstance(block, CaptionedTable):
        return f"{block.caption}\n{format_table(block.table)}"
    return block if isinstance(block, str) else format_table(block)


def _format_block_html(block: DisplayBlock) -> str:
    if isinstance(block, CaptionedTable):
        return _format_block_html(block.caption) + _format_block_html(block.table)
    if isinstance(block, str):
        return _PARAGRAPH_HTML.format(escape(block))
    return _format_cells(block).to_html(index=False, max_rows=_MAX_DISPLAY_ROWS, border=0)


def _format_cells(table: pd.DataFrame) -> pd.DataFrame:
    return flatten_index(table).astype(object).map(format_cell)
