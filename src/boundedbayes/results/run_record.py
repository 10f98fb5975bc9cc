"""A simulated run as data to fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import pandas as pd

from boundedbayes._core.errors import InputError
from boundedbayes.scenario import Scenario
from boundedbayes.scenario.columns import DESIGN_COLUMNS, PARTICIPANT_COLUMN
from boundedbayes.storage.incomplete import reject_incomplete_result
from boundedbayes.tasks import Task


class _Run(Protocol):
    @property
    def scenario(self) -> Scenario: ...

    @property
    def trials(self) -> pd.DataFrame: ...

    @property
    def agents(self) -> pd.DataFrame: ...

    @property
    def stimuli(self) -> pd.DataFrame: ...


@dataclass(frozen=True)
class ResultRecord:
    """A `RunRecord` of a `Result`, with the `covariates` that its agents table has."""

    run: _Run
    covariates: frozenset[str]
    has_waves: bool
    allow_incomplete: bool = False

    def __post_init__(self) -> None:
        if not self.allow_incomplete:
            reject_incomplete_result(self.run)

    @cached_property
    def trials(self) -> pd.DataFrame:
        return self._join_agent_columns(self.run.trials, self.covariates)

    @property
    def stimuli(self) -> pd.DataFrame:
        return self.run.stimuli

    def tabulate_design(self) -> pd.DataFrame:
        table = self.run.trials.filter(list(DESIGN_COLUMNS))
        # With waves, the agents table has only the first wave's ages.
        if self.has_waves and not {"wave", "age"} <= set(table):
            raise InputError("The run did not keep `wave` and `age`. Add them to `record`.")
        table = self._join_agent_columns(table, self.covariates.union(DESIGN_COLUMNS, ["order"]))
        return table.assign(agent=self.run.trials.get(PARTICIPANT_COLUMN.name, table["agent"]))

    def list_tasks(self) -> list[Task[Any]]:
        return [arm.task for arm in self.run.scenario.list_arms()]

    def _join_agent_columns(self, table: pd.DataFrame, names: frozenset[str]) -> pd.DataFrame:
        if not (missing := names.difference(table)):
            return table
        agents = self.run.agents.set_index("agent")
        joined = table.join(agents[[name for name in agents if name in missing]], on="agent")
        joined.attrs = table.attrs
        return joined
