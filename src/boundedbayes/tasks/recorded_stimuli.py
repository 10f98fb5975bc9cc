"""Stimuli that come from a table, and not from random numbers."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from boundedbayes._core.array_types import Array

ABSENT = -1


class RecordedStimuli:
    """A stimuli table, in which rows are found by block, trial and agent."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        block, trial, agent = (table[name].to_numpy() for name in ("block", "trial", "agent"))
        self._trial_limit, self._agent_limit = int(trial.max()) + 1, int(agent.max()) + 1
        keys = (block.astype(np.int64) * self._trial_limit + trial) * self._agent_limit + agent
        self._order = np.argsort(keys, kind="stable")
        self._sorted_keys = keys[self._order]
        self._decoded: dict[Hashable, Any] = {}

    def find_rows(self, block: int, trial: int, first_agent: int, count: int) -> Array:
        """The row of each of `count` agents from `first_agent` on, or ABSENT."""
        rows = np.full(count, ABSENT)
        if trial < self._trial_limit and first_agent < self._agent_limit:
            start = (block * self._trial_limit + trial) * self._agent_limit + first_agent
            stop = start + min(count, self._agent_limit - first_agent)
            matches = slice(*np.searchsorted(self._sorted_keys, [start, stop]))
            rows[self._sorted_keys[matches] - start] = self._order[matches]
        return rows

    def decode_table[T, A: Hashable](
        self, decoder: Callable[[pd.DataFrame, A], T], argument: A
    ) -> T:
        """``decoder(table, argument)``, computed once for all groups and replays."""
        if (decoder, argument) not in self._decoded:
            self._decoded[decoder, argument] = decoder(self.table, argument)
        decoded: T = self._decoded[decoder, argument]
        return decoded


@dataclass
class ReplayCursor:
    """One group's position in recorded stimuli: each agent's row for this trial, or ABSENT."""

    stimuli: RecordedStimuli
    rows: Array
