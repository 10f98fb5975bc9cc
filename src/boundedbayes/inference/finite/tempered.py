"""Finite beliefs under any rule that gives exponents, updated by one fused kernel."""

from threading import Lock

import numpy as np
from numpy.typing import DTypeLike

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes._kernels.common.social_messages import NeighborEvidence
from boundedbayes._kernels.finite.finite_update import FiniteUpdate
from boundedbayes._kernels.finite.log_weights import LogWeightTerms
from boundedbayes.inference.base import TrialContext
from boundedbayes.inference.finite.base import (
    UPDATE_NOISE,
    FiniteBeliefState,
    FiniteEvidence,
    FiniteModel,
    create_impossible_evidence_error,
)
from boundedbayes.rules.bound_rule import Tempering

_UNIT_LOG_PRIOR = np.array([0.0, -1.0])
_allocation_lock = Lock()


class TemperedBeliefState(FiniteBeliefState):
    """Holds α-weighted counts of observations, so its size does not grow with the hypotheses.

    A weight on the prior, and a log weight per hypothesis, are added when first needed. A
    Bayesian's weights are whole numbers, which a small `count_dtype` can hold.
    """

    def __init__(self, model: FiniteModel, agent_count: int, count_dtype: DTypeLike = float):
        super().__init__(model, agent_count)
        table = model.category_log_likelihoods
        self._category_weights = np.zeros((len(table), agent_count), count_dtype)
        self._terms = LogWeightTerms(model.log_prior, table)
        self._prior_weight: Floats | None = None
        self._dense_log_weights: Floats | None = None

    def advance_trial(self, context: TrialContext, evidence: FiniteEvidence) -> None:
        if context.neighbor_evidence is not None and not context.choice_model.samples_in_kernel:
            self._advance_in_network_order(context, evidence)
            return

        def update_and_sample(sampler: ResponseSampler) -> None:
            self.update_beliefs(
                context.rows,
                evidence,
                context.rule.tempering.freeze_inactive(context.active),
                context.outputs,
                sampler,
                context.draw_noise(UPDATE_NOISE),
                context.neighbor_evidence,
            )

        context.choice_model.sample_from_source(update_and_sample, context, len(self.model.names))

    def update_beliefs(
        self,
        rows: slice,
        evidence: FiniteEvidence,
        tempering: Tempering,
        outputs: dict[str, Array],
        sampler: ResponseSampler,
        log_odds_noise: Floats | None = None,
        neighbor_evidence: NeighborEvidence | None = None,
    ) -> None:
        """Run the kernel on these agents. See `FiniteUpdate` for the arguments."""
        if tempering.beta is not None and self._prior_weight is None:
            self._allocate_prior_weight()
        dense_inputs = (evidence.log_likelihood, log_odds_noise, neighbor_evidence)
        if self._dense_log_weights is None and any(each is not None for each in dense_inputs):
            self._allocate_dense_log_weights()
        stored_weights = self._category_weights[:, rows]
        weights = stored_weights.astype(float, copy=False)
        prior_weight, dense_log_weights = self._prior_weight, self._dense_log_weights
        update = FiniteUpdate(
            self._terms,
            weights,
            evidence.counts,
            tempering.alpha_or_budget,
            sampler,
            outputs,
            is_budgeted=tempering.is_budgeted,
            prior_weight=None if prior_weight is None else prior_weight[rows],
            dense_log_weights=None if dense_log_weights is None else dense_log_weights[:, rows],
            log_likelihood=evidence.log_likelihood,
            beta=tempering.beta,
            forgetting=tempering.forgetting,
            log_odds_noise=log_odds_noise,
            neighbor_evidence=neighbor_evidence,
        )
        if update.update_beliefs() >= 0:
            raise create_impossible_evidence_error()
        if weights is not stored_weights:
            stored_weights[:] = weights

    def compute_predictive(self, rows: slice) -> Floats:
        agent_count = len(range(self.agent_count)[rows])
        predictive = np.empty((agent_count, len(self.model.names)))
        sampler = ResponseSampler(np.zeros(agent_count, np.uint64), 0, {"predictive": predictive})
        self._read_beliefs(rows, agent_count, {}, sampler)
        return predictive

    def get_log_odds(self, agent_count: int) -> Floats:
        outputs: dict[str, Array] = {"log_odds": np.empty(agent_count)}
        sampler = ResponseSampler(np.zeros(agent_count, np.uint64), 0, {})
        self._read_beliefs(slice(0, agent_count), agent_count, outputs, sampler)
        return outputs["log_odds"]

    def set_log_odds(self, log_odds: Floats, *, is_prior: bool) -> None:
        rows = slice(0, len(log_odds))
        self._allocate_prior_weight()
        self._allocate_dense_log_weights()
        assert self._prior_weight is not None
        assert self._dense_log_weights is not None
        if is_prior:  # a prior with log-odds 1, so that each agent's weight is its own log-odds
            self._terms = LogWeightTerms(_UNIT_LOG_PRIOR, self.model.category_log_likelihoods)
            self._prior_weight[rows] = log_odds
        self._category_weights[:, rows] = self._dense_log_weights[:, rows] = 0
        self._dense_log_weights[0, rows] = log_odds - self.get_log_odds(len(log_odds))

    def _read_beliefs(
        self, rows: slice, agent_count: int, outputs: dict[str, Array], sampler: ResponseSampler
    ) -> None:
        """Fill `outputs` and call `sampler`, by an update with no evidence."""
        evidence = FiniteEvidence(np.zeros((len(self._category_weights), agent_count)))
        tempering = Tempering.create_bayesian(agent_count)
        self.update_beliefs(rows, evidence, tempering, outputs, sampler)

    def _allocate_prior_weight(self) -> None:
        with _allocation_lock:
            if self._prior_weight is None:
                self._prior_weight = np.ones(self.agent_count)

    def _allocate_dense_log_weights(self) -> None:
        with _allocation_lock:
            if self._dense_log_weights is None:
                self._dense_log_weights = np.zeros((len(self.model.names), self.agent_count))
