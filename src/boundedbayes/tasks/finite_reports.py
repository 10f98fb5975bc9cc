"""Simulate the probability reports of a task with a finite list of hypotheses."""

from dataclasses import replace
from functools import cached_property
from threading import Lock

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.common.logistic import write_logistic
from boundedbayes.config.column_spec import REPORT_COLUMN_PREFIX, list_report_columns
from boundedbayes.inference.base import BeliefState, TrialContext
from boundedbayes.inference.finite.base import (
    UPDATE_NOISE,
    FiniteBeliefState,
    FiniteEvidence,
    FiniteModel,
)
from boundedbayes.responses.choice import PERSEVERATION
from boundedbayes.responses.distribution_report import DistributionReport
from boundedbayes.responses.probability_report import (
    REPORT_GAIN,
    REPORT_LOG_ODDS_COLUMN,
    REPORT_NOISE,
    ProbabilityReport,
)
from boundedbayes.responses.report_noise import EVIDENCE_NOISE, OUTLIER_RATE, draw_outliers

_TWO_HYPOTHESIS_MODEL, _DISTRIBUTION_MODEL = ProbabilityReport(), DistributionReport()
_DISTORTING_NAMES = (REPORT_NOISE.name, REPORT_GAIN.name, PERSEVERATION.name)
_allocation_lock = Lock()


def scale_log_likelihood(evidence: FiniteEvidence, weights: Floats) -> FiniteEvidence:
    """`evidence`, with each agent's log-likelihood multiplied by its positive weight."""
    log_likelihood = None if evidence.log_likelihood is None else weights * evidence.log_likelihood
    return FiniteEvidence(weights * np.asarray(evidence.counts), log_likelihood)


class ReportSimulator:
    """Takes a belief state through one block, and holds the state of its agents' reports.

    It applies `evidence_noise` and outliers, which act on the update as well as on the report.

    Parameters
    ----------
    model, agent_count
        Those of the belief state.
    previous_reports
        What each agent reported before the block's first trial, by default the prior: log-odds if
        the outputs have ``report_log_odds``, and otherwise (agents, hypotheses). It is updated in
        place.
    """

    def __init__(
        self, model: FiniteModel, agent_count: int, previous_reports: Floats | None = None
    ) -> None:
        self._model, self._agent_count = model, agent_count
        self._previous_reports = previous_reports

    def advance_trial(
        self, state: BeliefState[FiniteEvidence], context: TrialContext, evidence: FiniteEvidence
    ) -> None:
        """Call `state.advance_trial`, and fill the columns of reports in `context.outputs` too."""
        outputs = context.outputs
        if context.parameters.get_specified(OUTLIER_RATE) is not None:
            parameters = draw_outliers(context, (UPDATE_NOISE, REPORT_NOISE))
            context = replace(context, parameters=parameters)
        if has_log_odds := REPORT_LOG_ODDS_COLUMN.name in outputs:
            outputs["log_odds"] = outputs["report_log_odds"]  # the report is computed in place
        self._update_beliefs(state, context, evidence)
        columns = [
            name
            for name in outputs
            if name.startswith(REPORT_COLUMN_PREFIX) and name != REPORT_LOG_ODDS_COLUMN.name
        ]
        if has_log_odds:
            self._write_log_odds_reports(context, columns)
        elif columns or ("report" in outputs and _differs_from_belief(context)):
            assert isinstance(state, FiniteBeliefState)
            self._write_distributions(state.compute_report_beliefs(context.rows), context, columns)
        elif "report" in outputs:
            outputs["report"][:] = outputs["belief"]

    def _update_beliefs(
        self, state: BeliefState[FiniteEvidence], context: TrialContext, evidence: FiniteEvidence
    ) -> None:
        if (log_weight := context.draw_noise(EVIDENCE_NOISE)) is None:
            state.advance_trial(context, evidence)
            return
        weight = np.exp(log_weight)
        state.advance_trial(context, scale_log_likelihood(evidence, weight))
        if "llr" in context.outputs:  # the column records the evidence as it was presented
            first, second = self._model.compute_log_likelihood(evidence).T
            context.outputs["llr"] += (1 - weight) * np.nan_to_num(
                first - second, posinf=0, neginf=0
            )

    def _write_log_odds_reports(self, context: TrialContext, columns: list[str]) -> None:
        outputs, previous = context.outputs, None
        if "prior_log_odds" in outputs or _may_perseverate(context):
            first, second = self._model.log_prior
            previous = self._select_previous_reports(context, first - second)
            outputs.setdefault("prior_log_odds", np.empty(len(previous)))[:] = previous
        log_odds = outputs["report_log_odds"]
        _TWO_HYPOTHESIS_MODEL.sample_responses(log_odds, context)
        if previous is not None:
            previous[:] = log_odds
        if "prior" in outputs:
            write_logistic(outputs["prior_log_odds"], outputs["prior"])
        if columns:
            reports = np.empty((2, len(log_odds)))
            write_logistic(log_odds, reports[0])
            write_logistic(-log_odds, reports[1])
            self._write_named_columns(reports.T, outputs, columns)

    def _write_distributions(
        self, belief: Floats, context: TrialContext, columns: list[str]
    ) -> None:
        arrays = {"reports": (reports := np.empty_like(belief))}
        if may_perseverate := _may_perseverate(context):
            arrays["previous_reports"] = self._select_previous_reports(context, self._model.prior)
        _DISTRIBUTION_MODEL.sample_responses(belief, replace(context, outputs=arrays))
        if may_perseverate:
            arrays["previous_reports"][:] = reports
        if "report" in context.outputs:
            context.outputs["report"][:] = reports[:, 0]
        self._write_named_columns(reports, context.outputs, columns)

    def _write_named_columns(
        self, reports: Floats, outputs: dict[str, Array], columns: list[str]
    ) -> None:
        """A hypothesis that only other blocks have gets NaN."""
        for column in columns:
            index = self._column_indices.get(column)
            outputs[column][:] = np.nan if index is None else reports[:, index]

    def _select_previous_reports(self, context: TrialContext, prior: Floats | float) -> Floats:
        """A view for the context's agents. If tracking begins mid-block, it is NaN at first."""
        if self._previous_reports is None:
            with _allocation_lock:
                if self._previous_reports is None:
                    shape = (self._agent_count, *np.shape(prior))
                    self._previous_reports = np.full(shape, prior if context.trial == 1 else np.nan)
        return self._previous_reports[context.rows]

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(list_report_columns(self._model.names))}


def _may_perseverate(context: TrialContext) -> bool:
    """Whether `perseveration` is specified, or a later event may specify it."""
    is_specified = context.parameters.get_specified(PERSEVERATION) is not None
    return is_specified or context.previous_responses is not None


def _differs_from_belief(context: TrialContext) -> bool:
    return (
        any(name in context.parameters.specified for name in _DISTORTING_NAMES)
        or _may_perseverate(context)
        or context.rule.rule.has_response_beliefs()
    )
