"""Write a chunk's rows of the trials table: what it computes, and its position in the design."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes.scenario import Scenario
from boundedbayes.scenario.columns import DESIGN_COLUMNS, PARTICIPANT_COLUMN
from boundedbayes.simulation.agent_group import AgentGroup
from boundedbayes.simulation.chunks import ChunkTrial
from boundedbayes.simulation.column_buffers import CategoryEncoder, build_frame

MAX_CHUNK_SIZE = 1 << 17
_ROW_OFFSETS = np.arange(MAX_CHUNK_SIZE, dtype=np.int32)


class TrialWriter:
    """The recorded `columns` of a scenario, and the `encoders` of those that hold text."""

    def __init__(self, scenario: Scenario, groups: Sequence[AgentGroup]) -> None:
        self.columns = scenario.list_recorded_columns()
        design_names = {*DESIGN_COLUMNS, PARTICIPANT_COLUMN.name}
        self._design_columns = [name for name in self.columns if name in design_names]
        self.computed_columns = frozenset(self.columns.keys() - design_names)
        sizes = {cohort.cohort: cohort.agent_count for cohort in scenario.population}
        self._cohort_offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        tasks = [arm.task for arm in scenario.list_arms()]
        blocks = [block for task in tasks for block in task.resolve_blocks()]
        blocks += [block for group in groups for block in group.spec.blocks]
        self.encoders = {
            "cohort": CategoryEncoder(cohort.cohort for cohort in scenario.population),
            "block_type": CategoryEncoder(block.name for block in blocks if block.name),
        }
        if scenario.conditions:
            self.encoders["condition"] = CategoryEncoder(scenario.conditions)
        for task in tasks:
            for column, names in task.list_category_names().items():
                self.encoders.setdefault(column, CategoryEncoder()).encode_names(names)
        for group in groups:
            self.register_categories(group)

    def register_categories(self, group: AgentGroup) -> None:
        """Give codes to the names in a group's present block."""
        for column, names in group.runner.get_category_names().items():
            encoder = self.encoders.setdefault(column, CategoryEncoder())
            if list(names) != encoder.names[: len(names)]:
                encoder.encode_names(names)

    def write_chunk(self, chunk: ChunkTrial, table: dict[str, Array], first_row: int) -> None:
        """Run a chunk's trial, into `table` from `first_row` on."""
        group, table_rows = chunk.group, slice(first_row, first_row + chunk.size)
        if group.active is not None:
            chunk.is_present = group.active[chunk.rows].copy()
        outputs = {name: table[name][table_rows] for name in self.computed_columns}
        group.run_chunk(chunk.rows, chunk.trial, outputs)
        for name, categories in group.runner.get_category_names().items():
            if name in self.computed_columns:
                self.encoders[name].translate_codes(outputs[name], categories)
        first_agent = group.spec.first_agent + chunk.rows.start
        np.add(_ROW_OFFSETS[: chunk.size], first_agent, out=table["agent"][table_rows])
        for name in self._design_columns[1:]:
            table[name][table_rows] = self._get_design_values(name, chunk)

    def build_frame(self, table: dict[str, Array], row_count: int) -> pd.DataFrame:
        columns = {name: values[:row_count] for name, values in table.items()}
        return build_frame(columns, self.encoders)

    def _get_design_values(self, name: str, chunk: ChunkTrial) -> Array | float:
        group = chunk.group
        match name:
            case "block":
                return chunk.trial.block
            case "trial":
                return chunk.trial.trial
            case "cohort":
                return group.spec.encode_cohorts(self.encoders[name], chunk.rows)
            case "age":
                ages = group.parameters.covariates.get(name)
                return np.nan if ages is None else ages[chunk.rows]
            case "wave":
                return group.wave
            case "participant":
                return group.spec.agents.number_members(self._cohort_offsets, chunk.rows)
        label = group.spec.arm.condition if name == "condition" else group.block_spec.name
        return -1 if label is None else self.encoders[name].codes[label]
