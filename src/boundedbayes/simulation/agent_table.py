"""The agents table: who each agent is, and its parameters when the run began."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes.learners.settings import BUILT_IN_PARAMETERS
from boundedbayes.simulation.column_buffers import CategoryEncoder, build_frame
from boundedbayes.simulation.partitioning import GroupSpec


def build_agent_table(
    groups: Sequence[GroupSpec],
    snapshots: Sequence[Mapping[str, Array]],
    encoders: Mapping[str, CategoryEncoder],
    agents: range,
) -> pd.DataFrame:
    """The rows of these agents. Every range of one run has the same columns."""
    dtypes = {name: values.dtype for snapshot in snapshots for name, values in snapshot.items()}
    value_names = ["age", *(n for n in dtypes if n != "age" and n not in BUILT_IN_PARAMETERS)]
    value_names += [name for name in BUILT_IN_PARAMETERS if name in dtypes]
    design_names = [name for name in ("cohort", "condition") if name in encoders]
    if is_counterbalanced := any(group.arm.task.counterbalance for group in groups):
        design_names.append("order")
    columns: dict[str, Array] = {"agent": np.arange(agents.start, agents.stop, dtype=np.int32)}
    columns |= {name: np.empty(len(agents), np.int32) for name in design_names}
    columns |= {name: np.empty(len(agents), dtypes.get(name, float)) for name in value_names}
    for group, snapshot in zip(groups, snapshots, strict=True):
        start = max(group.first_agent, agents.start)
        stop = min(group.first_agent + len(group.agents), agents.stop)
        if start >= stop:
            continue
        table_rows = slice(start - agents.start, stop - agents.start)
        group_rows = slice(start - group.first_agent, stop - group.first_agent)
        columns["cohort"][table_rows] = group.encode_cohorts(encoders["cohort"], group_rows)
        if group.arm.condition is not None:
            columns["condition"][table_rows] = encoders["condition"].codes[group.arm.condition]
        if is_counterbalanced:
            columns["order"][table_rows] = group.order_index + 1
        defaults: dict[str, object] = {
            name: spec.default for name, spec in group.cohort.parameter_specs.items()
        }
        defaults |= {spec.name: value for spec, value in group.cohort.nested_settings.items()}
        for name in value_names:
            if name in snapshot:
                columns[name][table_rows] = snapshot[name][group_rows]
            else:
                columns[name][table_rows] = defaults.get(name)
    return build_frame(columns, {name: encoders[name] for name in design_names if name in encoders})
