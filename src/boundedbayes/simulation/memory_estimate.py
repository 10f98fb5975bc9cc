"""How large a run will be, computed before anything is allocated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boundedbayes._core.agent_keys import MAX_CACHED_AGENTS
from boundedbayes._core.memory import require_memory
from boundedbayes.scenario import Scenario
from boundedbayes.simulation.partitioning import GroupSpec, partition_agents

# Rounded from measured peaks.
MESA_AGENT_BYTES = 800
_CHUNK_TRIAL_BYTES = 600
_EDGE_BYTES = 250  # in each direction, while NetworkX builds the graph


class RunSizeEstimate(NamedTuple):
    """A run's agents, its rows if nobody stops early, and the bytes of its trials table."""

    agent_count: int
    row_count: int
    table_bytes: int


def estimate_run_size(
    scenario: Scenario, groups: Sequence[GroupSpec] | None = None
) -> RunSizeEstimate:
    groups = groups or partition_agents(scenario)
    row_count = len(scenario.wave_years) * sum(len(g.agents) * g.trials_per_wave for g in groups)
    specs = scenario.list_recorded_columns().values()
    row_bytes = sum(np.dtype(spec.dtype).itemsize for spec in specs)
    return RunSizeEstimate(sum(len(g.agents) for g in groups), row_count, row_count * row_bytes)


def require_run_memory(
    scenario: Scenario, groups: Sequence[GroupSpec], size: RunSizeEstimate, *, keeps_tables: bool
) -> None:
    """Refuse a run whose agents' state, or whose tables if they are kept, would not fit."""
    state_bytes, table_bytes, shared_bytes = 0, size.table_bytes, 0
    for group in groups:
        estimate = group.arm.task.estimate_memory(group.cohort, scenario.network is not None)
        step_count = len(scenario.wave_years) * group.trials_per_wave
        state_bytes += len(group.agents) * (
            estimate.per_agent + _count_agent_bytes(scenario, group)
        )
        agent_row_bytes = 24 + 8 * len(group.cohort.specified_parameters) + 4 * len(group.blocks)
        table_bytes += len(group.agents) * (agent_row_bytes + step_count * estimate.per_row)
        table_bytes += _CHUNK_TRIAL_BYTES * step_count
        shared_bytes = max(shared_bytes, estimate.shared)
    state_bytes += shared_bytes
    if network := scenario.network:
        node_count = scenario.population_size
        state_bytes += _EDGE_BYTES * node_count * network.get_degree(node_count)
    require_memory(
        state_bytes,
        f"The state of {size.agent_count:,} agents",
        "Use fewer agents, particles or neighbours, or split the run into a sweep's replicates.",
    )
    if keeps_tables:
        require_memory(
            state_bytes + table_bytes,
            f"A run of {size.row_count:,} rows",
            "List fewer columns under `record`, or stream it to a directory with "
            "`bb.run(…, out=…)`.",
        )


def _count_agent_bytes(scenario: Scenario, group: GroupSpec) -> int:
    """Bytes per agent that the engine needs under any task."""
    cohort = group.cohort
    varying_count = sum(
        len(group.cohorts) > 1 or not isinstance(quantity, float)
        for quantity in cohort.specified_parameters.values()
    )
    total = 32 + 8 * (varying_count + len(cohort.numeric_covariates))
    if len(group.agents) <= MAX_CACHED_AGENTS:
        total += 16
    return total + (MESA_AGENT_BYTES if scenario.needs_agents else 0)
