"""The unit of work: one trial of a chunk of a group's agents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools
from boundedbayes.scenario import Scenario
from boundedbayes.scenario.columns import INDEX_COLUMNS
from boundedbayes.simulation.agent_group import AgentGroup, PreparedTrial
from boundedbayes.simulation.column_buffers import concatenate_batches
from boundedbayes.tasks.trial_runner import CategoricalColumn


@dataclass(slots=True)
class ChunkTrial:
    """It is kept after it has run, as the record of what was shown."""

    group: AgentGroup
    rows: slice
    size: int
    step: int
    trial: PreparedTrial
    is_present: Bools | None = None  # who gets a row, set as the trial starts; None for all
    is_finished: bool = False

    @property
    def row_count(self) -> int:
        return self.size if self.is_present is None else int(self.is_present.sum())

    def get_stimulus_columns(self) -> dict[str, Array | CategoricalColumn]:
        kept = slice(None) if self.is_present is None else self.is_present
        first_agent = self.group.spec.first_agent + self.rows.start
        columns: dict[str, Array | CategoricalColumn] = {
            "agent": np.arange(first_agent, first_agent + self.size, dtype=np.int32),
            "block": np.broadcast_to(np.int32(self.trial.block), self.size),
            "trial": np.broadcast_to(np.int32(self.trial.trial), self.size),
            **self.trial.stimuli.get_columns(self.rows),
        }
        return {
            name: column._replace(codes=column.codes[kept])
            if isinstance(column, CategoricalColumn)
            else column[kept]
            for name, column in columns.items()
        }


def build_stimulus_table(scenario: Scenario, chunks: Sequence[ChunkTrial]) -> pd.DataFrame:
    """The stimuli of these chunks. All chunks of one run give the same columns."""
    names = [name for arm in scenario.list_arms() for name in arm.task.list_stimulus_columns()]
    return concatenate_batches(
        map(ChunkTrial.get_stimulus_columns, chunks),
        [chunk.row_count for chunk in chunks],
        dict.fromkeys([*INDEX_COLUMNS, *names]),
    )


def split_by_row_count(chunks: Sequence[ChunkTrial], max_rows: int) -> Iterator[list[ChunkTrial]]:
    """Consecutive chunks, with `max_rows` rows at most in each list."""
    batch: list[ChunkTrial] = []
    row_count = 0
    for chunk in chunks:
        if row_count + chunk.size > max_rows:
            yield batch
            batch, row_count = [], 0
        batch.append(chunk)
        row_count += chunk.size
    yield batch
