"""What each agent did on its latest trial."""

from math import nan
from typing import Any

import numpy as np

from boundedbayes._core.array_types import Array
from boundedbayes.simulation.engine import Simulation


class LastTrialCache(dict[str, list[Any]]):
    """Recorded columns with a value per agent. Each is gathered when first read after a step."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._last_rows = np.full(simulation.agent_count, -1)
        self._row_count = 0

    def read_new_rows(self) -> Array:
        """Take in the rows added since the last call, and return their agents."""
        start, self._row_count = self._row_count, self._simulation.completed_rows
        agents = self._simulation.table["agent"][start : self._row_count]
        np.maximum.at(self._last_rows, agents, np.arange(start, self._row_count))
        self.clear()
        return agents

    def __missing__(self, column: str) -> list[Any]:
        values, has_no_trial = self._simulation.table[column][self._last_rows], self._last_rows < 0
        if (encoder := self._simulation.writer.encoders.get(column)) is not None:
            values = np.array([*encoder.names, None], object)[np.where(has_no_trial, -1, values)]
        elif has_no_trial.any():
            values = np.where(has_no_trial, nan, values.astype(object))
        self[column] = values.tolist()
        return self[column]
