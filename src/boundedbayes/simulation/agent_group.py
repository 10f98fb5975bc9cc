"""Agents of one kind of learner, condition and block order, going through trials together."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats, Ints
from boundedbayes._core.errors import InputError
from boundedbayes.config.base import ScenarioValidationError
from boundedbayes.config.column_spec import add_dependencies
from boundedbayes.inference.base import TRUST, TrialContext
from boundedbayes.learners.social_messages import NetworkSlice
from boundedbayes.responses.base import NO_RESPONSE
from boundedbayes.responses.choice import PERSEVERATION, PREDICTIVE_COLUMN, RESPONSE_COLUMN
from boundedbayes.responses.confidence import CONFIDENCE_COLUMN, STOP_AT, ConfidenceRating
from boundedbayes.responses.measures import RUNNING_MEANS, compute_certainty
from boundedbayes.scenario import Scenario
from boundedbayes.scenario.columns import COMMON_COLUMNS
from boundedbayes.scenario.design import Event
from boundedbayes.scenario.validation import validate_parameter
from boundedbayes.simulation.event_selection import (
    compute_selector_masks,
    create_agent_parameters,
    draw_retention_mask,
)
from boundedbayes.simulation.partitioning import GroupSpec
from boundedbayes.tasks import Block
from boundedbayes.tasks.recorded_stimuli import ReplayCursor
from boundedbayes.tasks.trial_runner import RunnerSetup, TrialStimuli

_CONFIDENCE_MODEL = ConfidenceRating()


class PreparedTrial(NamedTuple):
    """One trial of a whole group, ready for its chunks to run."""

    block: int
    trial: int
    stimuli: TrialStimuli
    observed_responses: Ints | None = None


class AgentGroup:
    """The state of a group's agents. `prepare_trial` is serial, and `run_chunk` runs in threads."""

    def __init__(
        self,
        scenario: Scenario,
        spec: GroupSpec,
        network: NetworkSlice | None,
        replay: ReplayCursor | None = None,
    ) -> None:
        self.scenario, self.spec, self.network = scenario, spec, network
        self.size, cohort, task = len(spec.agents), spec.cohort, spec.arm.task
        self.parameters = create_agent_parameters(scenario, spec)
        self._choice_model, self._measure = cohort.choice_model, cohort.measure
        self._column_specs = {
            column.name: column for column in (*COMMON_COLUMNS, *task.list_columns())
        }
        self._column_specs["confidence"] = CONFIDENCE_COLUMN._replace(
            dependency=cohort.measure_column
        )
        self._requirements: dict[frozenset[str], frozenset[str]] = {}
        self._block_count = len(spec.blocks) * len(scenario.wave_years)
        self.step_count = len(scenario.wave_years) * spec.trials_per_wave
        arm_events = [
            (index, event)
            for index, event in enumerate(scenario.events)
            if event.applies_to_condition(spec.arm.condition)
        ]
        self._events: dict[tuple[int, int], list[tuple[int, Event]]] = {}
        for index, event in arm_events:
            if any(map(event.applies_to_cohort, spec.cohorts)):
                self._events.setdefault((event.block, event.trial), []).append((index, event))
        self._may_perseverate = any(
            PERSEVERATION.name in event.parameter_names for _, event in arm_events
        )
        changes = [event.task_changes for _, event in arm_events]
        self.runner = task.create_trial_runner(
            RunnerSetup(cohort, spec.agents, self.parameters, network, changes, replay)
        )
        self._is_enrolled: Bools | None = None  # None, here and below, stands for every agent
        self.active: Bools | None = None
        self.block = self.trial = self.wave = self._listed_block_count = 0
        if scenario.wave_years[0]:
            self.parameters.advance_ages(scenario.wave_years[0])
        self._begin_block()

    @property
    def is_finished(self) -> bool:
        """Whether the last block is over, or every agent has left it."""
        if self.block != self._block_count:
            return False
        return self._is_block_over or not (self.active is None or self.active.any())

    @property
    def next_trial(self) -> tuple[int, int]:
        """The block and trial that come next."""
        return (self.block + 1, 1) if self._is_block_over else (self.block, self.trial + 1)

    def count_independent_trials(self, limit: int) -> int:
        """How many trials, from the one just prepared, a chunk can run without the other chunks.

        A range ends before the next block, event or exchange of responses.
        """
        may_finish_early = self.active is not None and self.block == self._block_count
        if self.network or may_finish_early or not self.runner.belief_state.supports_trial_ranges:
            return 1
        count = min(limit, self.block_spec.trial_count - self.trial + 1)
        offsets = range(1, count) if self._events else ()
        return next((i for i in offsets if (self.block, self.trial + i) in self._events), count)

    def prepare_trial(self, recorded_columns: frozenset[str]) -> PreparedTrial:
        """Move on to the next trial, and to the next block if this one is over."""
        if self._is_block_over:
            self._begin_block()
        self.trial += 1
        for index, event in self._events.get((self.block, self.trial), ()):
            self._apply_event(index, event)
        self._select_columns(recorded_columns)
        if self.network and self.network.first_node == 0:
            self.network.buffer.begin_trial(self.trial)
        stimuli = self.runner.begin_trial(self.trial, self._required_columns)
        return PreparedTrial(self.block, self.trial, stimuli)

    def run_chunk(self, rows: slice, trial: PreparedTrial, outputs: dict[str, Array]) -> None:
        """Take some agents through a trial, and fill `outputs`, to which scratch is added."""
        keys = self.spec.agents.get_keys(rows)
        for name in self._required_columns.difference(outputs):
            is_predictive = name == PREDICTIVE_COLUMN.name
            shape = (len(keys), self.runner.outcome_count) if is_predictive else len(keys)
            outputs[name] = np.empty(shape, self._column_specs[name].dtype)
        rule, observed = self.parameters.bind_rule(rows), trial.observed_responses
        context = TrialContext(
            self._stream_block,
            trial.trial,
            keys,
            rule.parameters,
            outputs,
            None if self.active is None else self.active[rows],
            None if observed is None else observed[rows],
            None if self._previous_responses is None else self._previous_responses[rows],
            rows=rows,
            rule=rule,
            choice_model=self._choice_model,
        )
        if self.network is not None:
            trust = rule.parameters.get_values(TRUST)
            context.neighbor_evidence = self.network.create_evidence(rows, trust, context.active)
        try:
            self._write_derived_columns(context, self.runner.run_chunk(context, trial.stimuli))
        except InputError as error:
            cohorts = dict.fromkeys(repr(self.spec.cohorts[i].cohort) for i in (0, -1))
            location = f"Cohort {' to '.join(cohorts)}, block {trial.block}, trial {trial.trial}"
            raise InputError(f"{location}: {error}") from error.__cause__

    def deactivate_agent(self, row: int) -> None:
        """Take an agent out of the rest of this block."""
        self._track_activity()[row] = False

    def withdraw_agent(self, row: int) -> None:
        """Take an agent out of the rest of the run."""
        if self._is_enrolled is None:
            self._is_enrolled = np.ones(self.size, bool)
        self._is_enrolled[row] = False
        self.deactivate_agent(row)

    def set_parameter(
        self, name: str, selected: Bools | int, values: Floats, factor: float = np.nan
    ) -> None:
        """Change a parameter from the next update on, if these learners can use the values."""
        if not values.size:
            return
        cohort = self.spec.get_cohort(selected if isinstance(selected, int) else 0)
        extremes, has_network = (float(values.min()), float(values.max())), bool(self.network)
        try:
            cohort.require_parameter(name).validate_agent_values(values)
            validate_parameter(self.spec.arm.task, cohort, name, extremes, has_network=has_network)
        except ScenarioValidationError as error:
            raise InputError(str(error)) from None
        self.parameters.set_values(name, selected, values, factor)

    @property
    def _is_block_over(self) -> bool:
        return self.trial == self.block_spec.trials

    def _begin_block(self) -> None:
        wave_index, position = divmod(self.block, len(self.spec.blocks))
        self.block, self.trial = self.block + 1, 0
        self.block_spec: Block = self.spec.blocks[position]
        if position == 0 and wave_index > 0:
            self._begin_later_wave(wave_index)
        self.wave = wave_index + 1
        self.active = None if self._is_enrolled is None else self._is_enrolled.copy()
        self.parameters.begin_block(self.block_spec.set)
        self._running_sums: dict[str, Array] = {}
        self._previous_responses: Ints | None = None
        # Random streams are keyed by this number, so interludes leave the other blocks unchanged.
        if self.block_spec.is_interlude:
            self._stream_block = -self._listed_block_count
        else:
            self._stream_block = self._listed_block_count = self._listed_block_count + 1
        self.runner.begin_block(self.block_spec, self._stream_block)

    def _begin_later_wave(self, wave_index: int) -> None:
        assert self.scenario.waves is not None
        self.parameters.advance_ages(self.scenario.waves.years[wave_index])
        stays = draw_retention_mask(self.scenario.waves, self.spec, wave_index)
        self._is_enrolled = stays if self._is_enrolled is None else stays & self._is_enrolled

    def _select_columns(self, columns: frozenset[str]) -> None:
        """Decide what this trial must compute to record these columns."""
        if isinstance(self._measure, str) and self._measure in RUNNING_MEANS:
            columns |= {self._measure}  # a mean cannot start mid-block, should it be needed then
        if self.parameters.is_specified(STOP_AT.name):
            columns |= {CONFIDENCE_COLUMN.name}
            self._track_activity()
        perseverates = self._may_perseverate or self.parameters.is_specified(PERSEVERATION.name)
        if perseverates and self._previous_responses is None:
            self._previous_responses = np.full(self.size, NO_RESPONSE, np.int32)
        if perseverates or self.network is not None:
            columns |= {RESPONSE_COLUMN.name}
        if columns not in self._requirements:
            self._requirements[columns] = add_dependencies(columns, self._column_specs)
        self._required_columns = self._requirements[columns]
        for mean_name, name in RUNNING_MEANS.items() if self.trial == 1 else ():
            if mean_name in self._required_columns:
                is_count = self._column_specs[name].dtype is np.bool_
                dtype = np.min_scalar_type(self.block_spec.trial_count) if is_count else float
                self._running_sums[mean_name] = np.zeros(self.size, dtype)

    def _write_derived_columns(self, context: TrialContext, truth: Array) -> None:
        outputs = context.outputs
        if context.previous_responses is not None:
            context.previous_responses[:] = outputs["response"]
        if "truth" in outputs:
            outputs["truth"][:] = truth
        if "correct" in outputs:
            np.equal(truth, outputs["response"], out=outputs["correct"])
        for mean_name, sums in self._running_sums.items():
            sums[context.rows] += outputs[RUNNING_MEANS[mean_name]]
            np.divide(sums[context.rows], context.trial, out=outputs[mean_name])
        if "confidence" in outputs:
            certainty = compute_certainty(self._measure, outputs, self.runner.outcome_count)
            _CONFIDENCE_MODEL.sample_responses(certainty, context)
            threshold = context.parameters.get_specified(STOP_AT)
            if context.active is not None and threshold is not None:
                context.active[outputs["confidence"] >= threshold] = False

    def _track_activity(self) -> Bools:
        if self.active is None:
            self.active = np.ones(self.size, bool)
        return self.active

    def _apply_event(self, index: int, event: Event) -> None:
        parameters = self.parameters
        masks = compute_selector_masks(event, index, self.spec, parameters.covariates.get("age"))
        selected = reduce(np.logical_and, masks.values())
        for name, quantity in (event.set.specified_parameters if event.set else {}).items():
            self.set_parameter(name, selected, parameters.sample_values(name, quantity)[selected])
        for name, factor in event.multiply.items():
            with np.errstate(over="ignore"):  # `set_parameter` refuses infinity
                values = factor * parameters.get_values(name)[selected]
                self.set_parameter(name, selected, values, factor)
        if changes := event.task_changes:
            self.runner.apply_event(changes, event.trial, selected)
