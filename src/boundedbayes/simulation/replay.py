"""Run the engine on recorded stimuli and responses."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes.learners.social_messages import NetworkSlice
from boundedbayes.scenario import Scenario
from boundedbayes.simulation.agent_group import AgentGroup, PreparedTrial
from boundedbayes.simulation.engine import Simulation
from boundedbayes.simulation.partitioning import GroupSpec
from boundedbayes.tasks.recorded_stimuli import ABSENT, RecordedStimuli, ReplayCursor


class ReplayedGroup(AgentGroup):
    """A group whose agents are present, observe and respond as the recorded rows say."""

    def __init__(
        self,
        scenario: Scenario,
        spec: GroupSpec,
        network: NetworkSlice | None,
        stimuli: RecordedStimuli,
        responses: pd.Series[Any] | None,
    ) -> None:
        self._cursor = ReplayCursor(stimuli, np.full(len(spec.agents), ABSENT))
        self._responses = responses
        self.replayed_rows: list[Array] = []
        super().__init__(scenario, spec, network, self._cursor)

    @property
    def is_finished(self) -> bool:
        return self.block == self._block_count and self._is_block_over

    def prepare_trial(self, recorded_columns: frozenset[str]) -> PreparedTrial:
        cursor, first_agent = self._cursor, self.spec.first_agent
        cursor.rows = cursor.stimuli.find_rows(*self.next_trial, first_agent, self.size)
        trial = super().prepare_trial(recorded_columns)
        is_present = cursor.rows != ABSENT
        self.active = None if is_present.all() else is_present
        self.replayed_rows.append(cursor.rows[is_present])
        if self._responses is None:
            return trial
        responses = self.runner.encode_responses(self._responses, cursor.rows)
        return trial._replace(
            observed_responses=np.where(is_present, responses, 0).astype(np.int32)
        )


def replay_stimuli(
    scenario: Scenario,
    stimuli: RecordedStimuli,
    responses: pd.Series[Any] | None,
    *,
    adapt_group: Callable[[GroupSpec], GroupSpec],
    threads: int | None,
) -> pd.DataFrame:
    """The trials table of these stimuli, row for row. `adapt_group` may change each group."""
    groups: list[ReplayedGroup] = []

    def create_group(
        scenario: Scenario, spec: GroupSpec, network: NetworkSlice | None
    ) -> AgentGroup:
        groups.append(ReplayedGroup(scenario, adapt_group(spec), network, stimuli, responses))
        return groups[-1]

    simulation = Simulation(scenario, threads=threads, create_group=create_group)
    rows_by_step = []
    while simulation.is_running:
        simulation.advance_steps(1)
        rows_by_step += [group.replayed_rows.pop() for group in groups if group.replayed_rows]
    rows, trials = np.concatenate(rows_by_step), simulation.build_trial_table()
    if (rows[1:] > rows[:-1]).all():
        return trials
    return trials.take(np.argsort(rows)).reset_index(drop=True)
