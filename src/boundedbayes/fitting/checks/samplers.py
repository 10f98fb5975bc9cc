"""Draw each kind of response from a belief state, through the simulator's response models."""

from abc import ABC, abstractmethod
from typing import override

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._core.random_streams import derive_stream, draw_normals
from boundedbayes._kernels.fitting.kalman_filter import InitialStateSource
from boundedbayes.config.column_spec import list_report_columns
from boundedbayes.data import Reports
from boundedbayes.data.hypothesis_reports import PREVIOUS_ROW_COLUMN, HypothesisReports
from boundedbayes.data.sequence_preprocessing import get_filter_inputs
from boundedbayes.fitting.strata import Stratum
from boundedbayes.inference.base import TrialContext
from boundedbayes.inference.finite.base import FiniteBeliefState
from boundedbayes.responses.base import NO_RESPONSE
from boundedbayes.responses.choice import PREDICTIVE_COLUMN
from boundedbayes.responses.confidence import MAX_RATING, ConfidenceRating
from boundedbayes.responses.measures import RUNNING_MEANS, compute_certainty
from boundedbayes.responses.probability_report import REPORT_GAIN, REPORT_NOISE
from boundedbayes.tasks.finite_reports import ReportSimulator
from boundedbayes.tasks.finite_sequences import FiniteSequenceBatch
from boundedbayes.tasks.sequence_runner import SequenceRunner


class ReplicateSampler(ABC):
    """One kind of response of a runner's agents, over the trials of their sequences.

    On each trial `context` covers the first agents, whose sequences have not ended.
    """

    def __init__(self, stratum: Stratum, runner: SequenceRunner) -> None:
        self._stratum, self._runner = stratum, runner

    @abstractmethod
    def prepare_trial(self, context: TrialContext, rows: Array, outcome_count: int) -> None:
        """Add the required `context.outputs`. `rows` are the agents' rows of the stratum."""

    def advance_beliefs(self, context: TrialContext) -> None:
        """Run the trial. It is called on the first sampler only."""
        self._runner.run_trial(context)

    @abstractmethod
    def sample_responses(self, context: TrialContext) -> Array:
        """Each agent's response, after `advance_beliefs`."""


class ChoiceSampler(ReplicateSampler):
    """The index of the outcome that the learner's choice model selects."""

    _previous_responses: Ints | None = None

    @override
    def prepare_trial(self, context: TrialContext, rows: Array, outcome_count: int) -> None:
        if self._previous_responses is None:
            self._previous_responses = np.full(len(rows), NO_RESPONSE, np.int32)
        context.previous_responses = self._previous_responses[: len(rows)]
        context.outputs["response"] = np.empty(len(rows), np.int32)

    @override
    def sample_responses(self, context: TrialContext) -> Array:
        self._previous_responses = context.outputs["response"]
        return context.outputs["response"]


class RatingSampler(ReplicateSampler):
    """The confidence in a `ChoiceSampler`'s response, from 0 to 1."""

    _running_sums: Floats | None = None

    @override
    def prepare_trial(self, context: TrialContext, rows: Array, outcome_count: int) -> None:
        column, self._outcome_count = self._stratum.cohort.measure_column, outcome_count
        shape = (len(rows), outcome_count) if column == PREDICTIVE_COLUMN.name else len(rows)
        context.outputs[RUNNING_MEANS.get(column, column)] = np.empty(shape)
        context.outputs["confidence"] = np.empty(len(rows))

    @override
    def sample_responses(self, context: TrialContext) -> Array:
        cohort, outputs = self._stratum.cohort, context.outputs
        if (column := cohort.measure_column) in RUNNING_MEANS:
            terms, sums = outputs[RUNNING_MEANS[column]], self._running_sums
            self._running_sums = terms if sums is None else sums[: len(terms)] + terms
            outputs[column] = self._running_sums / context.trial
        certainty = compute_certainty(cohort.measure, outputs, self._outcome_count)
        ConfidenceRating().sample_responses(certainty, context)
        return outputs["confidence"] / MAX_RATING


class ReportSampler(ReplicateSampler):
    """The reported log-odds of two hypotheses.

    A belief that starts from a recorded report, or from a censored prior, is drawn from the normal
    distribution that the likelihood gives it.
    """

    def __init__(self, stratum: Stratum, runner: SequenceRunner) -> None:
        super().__init__(stratum, runner)
        batch, state, dataset = runner.batch, runner.belief_state, stratum.dataset
        assert isinstance(batch, FiniteSequenceBatch)
        assert isinstance(state, FiniteBeliefState)
        assert isinstance(dataset, Reports)
        self._state, self._inputs = state, get_filter_inputs(dataset)
        self._recorded_previous = dataset.repeat_inputs.previous_log_odds
        self._previous_reports = np.zeros(state.agent_count)
        self._simulator = ReportSimulator(batch.space, state.agent_count, self._previous_reports)

    @override
    def prepare_trial(self, context: TrialContext, rows: Array, outcome_count: int) -> None:
        context.outputs["report_log_odds"] = np.empty(len(rows))
        sources, state = self._inputs.state_source[rows], self._state
        if (follows_on := sources == InitialStateSource.PREVIOUS_ROW).all():
            return
        np.copyto(
            self._previous_reports[context.rows], self._recorded_previous[rows], where=~follows_on
        )
        is_report, parameters = sources != InitialStateSource.TASK_PRIOR, context.parameters
        gain = np.where(is_report, parameters.get_values(REPORT_GAIN), 1.0)
        mean = self._inputs.initial_log_odds[rows] / gain
        variance = self._inputs.initial_variance[rows]
        variance = variance + is_report * parameters.get_values(REPORT_NOISE) ** 2
        normals = draw_normals(context.keys, derive_stream("starting belief", context.trial))
        if context.trial == 1:
            state.set_log_odds(mean, is_prior=True)
        starts = mean + np.sqrt(variance) / gain * normals
        log_odds = np.where(follows_on, state.get_log_odds(len(rows)), starts)
        state.set_log_odds(log_odds, is_prior=False)

    @override
    def advance_beliefs(self, context: TrialContext) -> None:
        self._simulator.advance_trial(self._state, context, self._runner.evidence)

    @override
    def sample_responses(self, context: TrialContext) -> Array:
        return context.outputs["report_log_odds"]


class DistributionSampler(ReplicateSampler):
    """The reported probability of every hypothesis in the data set: 0 if the block lacks it."""

    def __init__(self, stratum: Stratum, runner: SequenceRunner) -> None:
        super().__init__(stratum, runner)
        batch, state, dataset = runner.batch, runner.belief_state, stratum.dataset
        assert isinstance(batch, FiniteSequenceBatch)
        assert isinstance(state, FiniteBeliefState)
        assert isinstance(dataset, HypothesisReports)
        self._dataset, self._indices = dataset, dataset.reports.find_indices(batch.space.names)
        self._columns = list_report_columns(dataset.reports.names)
        self._previous_reports = np.tile(batch.space.prior, (state.agent_count, 1))
        self._simulator = ReportSimulator(batch.space, state.agent_count, self._previous_reports)

    @override
    def prepare_trial(self, context: TrialContext, rows: Array, outcome_count: int) -> None:
        context.outputs |= {name: np.empty(len(rows)) for name in self._columns}
        if context.trial == 1:  # a report from trial 0 can be repeated
            previous_rows = self._dataset.frame[PREVIOUS_ROW_COLUMN].to_numpy()[rows]
            reports = self._dataset.reports.compute_shares(previous_rows)[:, self._indices]
            np.copyto(self._previous_reports, reports, where=previous_rows[:, None] >= 0)

    @override
    def advance_beliefs(self, context: TrialContext) -> None:
        self._simulator.advance_trial(self._runner.belief_state, context, self._runner.evidence)

    @override
    def sample_responses(self, context: TrialContext) -> Array:
        reports = np.column_stack([context.outputs[name] for name in self._columns])
        return np.asarray(np.nan_to_num(reports))
