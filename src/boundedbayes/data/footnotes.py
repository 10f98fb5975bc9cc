"""Refuse notes under a table in which every row is an entity, such as an agent."""

import numpy as np

from boundedbayes.data.tables import Table

NOTE_PATTERN = r"(?s)[*#†‡(].*|.*:.*|.*\S\s+\S.*"


def reject_footnotes(table: Table) -> None:
    """Raise if the last rows of `table` are notes.

    A note is prose in a column that mostly is not. Its row has empty cells, unless it is the only
    cell or has several cells of prose. Text that is alone in the last row is a note too.
    """
    cells = table.frame.astype(str)
    is_filled = cells.notna().to_numpy()
    is_prose = cells.apply(lambda column: column.str.fullmatch(NOTE_PATTERN)).to_numpy(bool)
    is_unusual = is_prose & (is_prose.sum(axis=0) <= len(table) / 2)
    filled_counts, column_count = is_filled.sum(axis=1), cells.shape[1]
    is_incomplete = filled_counts < filled_counts.max()
    is_note = is_unusual[:, 0] & (is_incomplete | (is_unusual.sum(axis=1) >= min(2, column_count)))
    is_note |= is_filled[:, 0] & (filled_counts == 1) & (np.median(filled_counts) > 2)
    if note_count := int(np.logical_and.accumulate(is_note[::-1]).sum()):
        row_index = len(table) - note_count
        table.raise_row_error(
            row_index,
            f"{str(cells.iloc[row_index, 0])[:60]!r} looks like a note under the table. "
            "Remove the row, or fill in its other cells.",
        )
