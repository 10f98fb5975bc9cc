"""Assemble the trials table's columns from those that their owners declare."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.inference.base import UPDATE_COLUMNS
from boundedbayes.responses.choice import PREDICTIVE_COLUMN, RESPONSE_COLUMN
from boundedbayes.responses.confidence import CONFIDENCE_COLUMN
from boundedbayes.responses.measures import MEASURE_COLUMNS
from boundedbayes.tasks import Task
from boundedbayes.tasks.base import TRUTH_COLUMN

INDEX_COLUMNS = ("agent", "block", "trial")
DESIGN_COLUMNS = {
    name: ColumnSpec(name, np.float64 if name == "age" else np.int32)
    for name in ("agent", "cohort", "condition", "age", "wave", "block", "block_type", "trial")
}
PARTICIPANT_COLUMN = ColumnSpec("participant", np.int32)
"""The index that an agent's copies in paired conditions share. Other runs do not have it."""
COMMON_COLUMNS = (
    *UPDATE_COLUMNS,
    TRUTH_COLUMN,
    RESPONSE_COLUMN,
    CONFIDENCE_COLUMN,
    *MEASURE_COLUMNS,
    PREDICTIVE_COLUMN,
)
"""What every task has."""
AGENT_COLUMNS = ("agent", "cohort", "condition", "age", PARTICIPANT_COLUMN.name)
"""The columns that describe an agent, and not its trial."""


def collect_recordable_columns(
    tasks: Sequence[Task[Any]], *, has_conditions: bool, has_waves: bool, has_copies: bool
) -> dict[str, ColumnSpec]:
    """Every column that a run of these tasks, one per condition, can record, in order."""
    applies = {
        "condition": has_conditions,
        "wave": has_waves,
        "block_type": any(block.name for task in tasks for block in task.resolve_blocks()),
    }
    first, *others = (task.list_columns() for task in tasks)
    names_by_task = [{spec.name for spec in specs} for specs in others]
    specs = [
        *(spec for name, spec in DESIGN_COLUMNS.items() if applies.get(name, True)),
        *COMMON_COLUMNS,
        *(spec for spec in first if all(spec.name in names for names in names_by_task)),
        *([PARTICIPANT_COLUMN] if has_copies else []),
    ]
    return {spec.name: spec for spec in specs if spec.is_recordable}
