"""A population model that records the per-step statistics that the dashboard draws."""

from threading import RLock
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes.plotting.run_plots import MEASURE_LABELS
from boundedbayes.plotting.style import get_colors
from boundedbayes.population import PopulationModel
from boundedbayes.simulation.agent_group import AgentGroup
from boundedbayes.webapp.controls import DashboardSettings

_REQUIRED_COLUMNS = {"belief", "max_probability", "correct", "confidence"}


class Measure(NamedTuple):
    """How to display one plotted quantity, whose minimum is 0."""

    label: str
    maximum: float
    decimal_places: int


class LiveModel(PopulationModel):
    """A model of the scenario that the current slider values define.

    Attributes
    ----------
    series_names
        A name for each cohort in each condition.
    series_indices
        Each agent's index into `series_names` and `series_colors`.
    step_means
        For each completed step, the means indexed by measure and series.
    last_row_indices
        Each agent's latest row in the trials table, or -1 before its first trial.
    lock
        Held during a step, since Play steps in one thread while the page may render in another.
    """

    def __init__(self, settings: DashboardSettings) -> None:
        scenario = settings.build_scenario()
        if scenario.record is not None:
            requested_columns = {
                *_REQUIRED_COLUMNS,
                scenario.task.true_hypothesis_column,
                *scenario.record,
            }
            columns = tuple(
                name for name in scenario.list_recordable_columns() if name in requested_columns
            )
            scenario = scenario.model_copy(update={"record": columns})
        super().__init__(scenario)
        group_specs = [group.spec for group in self.simulation.groups]
        series_keys = [
            (cohort.cohort, spec.arm.condition) for spec in group_specs for cohort in spec.cohorts
        ]
        index_by_key = {key: index for index, key in enumerate(dict.fromkeys(series_keys))}
        self.series_names = [", ".join(filter(None, key)) for key in index_by_key]
        self.series_colors = get_colors(len(self.series_names))
        self.series_indices = np.repeat(
            [index_by_key[key] for key in series_keys],
            [len(span) for spec in group_specs for span in spec.agents.cohort_rows],
        )
        self._is_binary = "llr" in scenario.list_recordable_columns()
        noun = scenario.task.hypothesis_noun
        label = (
            f"Belief in the true {noun}" if self._is_binary else MEASURE_LABELS["max_probability"]
        )
        self.measures = [
            Measure(label, maximum=1, decimal_places=3),
            Measure(MEASURE_LABELS["correct"], maximum=1, decimal_places=3),
            Measure(MEASURE_LABELS["confidence"], maximum=100, decimal_places=1),
        ]
        self.step_means: list[Floats] = []
        self.last_row_indices = np.full(self.simulation.agent_count, -1)
        self.error_message = ""
        self.lock = RLock()

    def step(self) -> None:
        with self.lock:
            start_row, step_count = self.simulation.completed_rows, self.simulation.completed_steps
            try:
                super().step()
            except InputError as error:
                self.error_message = self.error_message or str(error)
                self.running = False
            if self.simulation.completed_steps > step_count:
                self._record_step(start_row, self.simulation.completed_rows)

    def advance_to_match(self, other: LiveModel) -> None:
        """Run to the step that `other` has reached, or to the end if it has finished."""
        with other.lock:
            while self.running and (
                not other.running or len(self.step_means) < len(other.step_means)
            ):
                self.step()

    def find_group(self, agent_id: int) -> AgentGroup:
        groups = self.simulation.groups
        return next(group for group in groups if agent_id < group.spec.first_agent + group.size)

    def list_top_hypotheses(self, agent_id: int, count: int) -> list[tuple[str, float]]:
        """As `LearnerAgent.hypotheses`, without instantiating the Mesa agents."""
        group = self.find_group(agent_id)
        return group.runner.belief_state.list_top_hypotheses(
            agent_id - group.spec.first_agent, count
        )

    def get_true_hypothesis(self, agent_id: int) -> str | None:
        """The true bag or concept on the agent's latest trial, or None before its first."""
        simulation, row = self.simulation, self.last_row_indices[agent_id]
        column = simulation.scenario.task.true_hypothesis_column
        return (
            simulation.writer.encoders[column].names[simulation.table[column][row]]
            if row >= 0
            else None
        )

    def _record_step(self, start_row: int, stop_row: int) -> None:
        simulation, series_count = self.simulation, len(self.series_names)
        columns = {name: values[start_row:stop_row] for name, values in simulation.table.items()}
        agent_ids = columns["agent"]
        self.last_row_indices[agent_ids] = np.arange(start_row, stop_row)
        belief = columns["max_probability"]
        if self._is_binary:
            truth_column = simulation.scenario.task.true_hypothesis_column
            truth_codes = simulation.writer.encoders[truth_column].codes
            first_hypothesis_codes = np.repeat(
                [
                    truth_codes[group.runner.get_category_names()[truth_column][0]]
                    for group in simulation.groups
                ],
                [group.size for group in simulation.groups],
            )
            is_first_true = columns[truth_column] == first_hypothesis_codes[agent_ids]
            belief = np.where(is_first_true, columns["belief"], 1 - columns["belief"])
        series_indices = self.series_indices[agent_ids]
        row_counts = np.bincount(series_indices, minlength=series_count)
        sums = [
            np.bincount(series_indices, values, series_count)
            for values in (belief, columns["correct"], columns["confidence"])
        ]
        self.step_means.append(np.array(sums) / np.where(row_counts, row_counts, np.nan))
