"""The last release's speed relative to its peers, for display beside the current ratios."""

import json
from pathlib import Path

from benchmarks.output import Row, format_number

RELEASE = json.loads(Path(__file__).with_suffix(".json").read_text("utf-8"))
RATIO_COLUMNS = {"Workload": "Ratio (target)", "Fit": "Target"}  # by the column of row names


def add_release_ratio(row: Row) -> Row:
    """Insert a column after the ratio in `row`, if the release measured the same workload."""
    name_column, workload = next(iter(row.items()))
    ratios = RELEASE["ratios"].get(workload)
    if ratios is None:
        return row
    text = "; ".join(f"{format_number(ratio)}× {peer}" for peer, ratio in ratios.items())
    cells = list(row.items())
    index = list(row).index(RATIO_COLUMNS[name_column]) + 1
    cells.insert(index, (f"Ratio in {RELEASE['version']}", text))
    return dict(cells)
