"""Finite beliefs under a rule that makes the whole update itself."""

from dataclasses import replace

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes.inference.base import TrialContext
from boundedbayes.inference.finite.base import (
    UPDATE_NOISE,
    FiniteBeliefState,
    FiniteEvidence,
    FiniteModel,
)
from boundedbayes.rules import FORGETTING, UpdateRule


class DenseBeliefState(FiniteBeliefState):
    """Holds each agent's normalised log probability of every hypothesis.

    Arrays are column-major, since NumPy reduces over a short contiguous axis several times slower.
    """

    def __init__(self, model: FiniteModel, agent_count: int, rule: UpdateRule) -> None:
        super().__init__(model, agent_count)
        self.chunk_size = max(self.chunk_size // 8, 64)  # NumPy's temporaries must stay in cache
        self._log_belief = np.tile(_normalize_log_weights(model.log_prior[None]).T, agent_count).T
        self._log_prior = np.broadcast_to(model.log_prior, self._log_belief.shape)
        # The belief behind the latest choice, and the distribution of that choice.
        is_distorted = rule.has_response_beliefs() or rule.chooses_from_previous_choice
        self._log_predictive = self._log_belief.copy("K") if is_distorted else self._log_belief
        self._choices = np.exp(self._log_belief) if rule.chooses_from_previous_choice else None
        # The belief behind the latest report, which is not conditional on a choice.
        self._log_report = (
            self._log_predictive if self._choices is None else self._log_belief.copy()
        )

    def get_log_odds(self, agent_count: int) -> Floats:
        return np.asarray(self._log_belief[:agent_count, 0] - self._log_belief[:agent_count, 1])

    def set_log_odds(self, log_odds: Floats, *, is_prior: bool) -> None:
        log_belief = _normalize_log_weights(np.array([log_odds, np.zeros_like(log_odds)]).T)
        self._log_belief[: len(log_odds)] = log_belief
        if is_prior:
            self._log_prior = log_belief
            if self._choices is not None:
                self._choices[: len(log_odds)] = np.exp(log_belief)

    def record_choices(self, agents: Array, choices: Floats) -> None:
        assert self._choices is not None
        self._choices[agents] = choices

    def advance_trial(self, context: TrialContext, evidence: FiniteEvidence) -> None:
        if context.neighbor_evidence is not None:
            self._advance_in_network_order(context, evidence)
            return
        outputs, stored = context.outputs, self._log_belief[context.rows]
        log_likelihood = self.model.compute_log_likelihood(evidence)
        previous = stored
        if (forgetting := context.parameters.get_specified(FORGETTING)) is not None:
            previous = _decay_belief(stored, self._log_prior[context.rows], forgetting)
        updated = _normalize_log_weights(context.rule.update_beliefs(previous, log_likelihood))
        if "kl" in outputs:
            outputs["kl"][:] = _compute_divergence(updated, previous)
        if (noise := context.draw_noise(UPDATE_NOISE)) is not None:
            updated[:, 0] += noise
            updated = _normalize_log_weights(updated)
        _store_active(stored, updated, context)
        if "alpha" in outputs:
            outputs["alpha"][:] = np.nan
        if "belief" in outputs:
            np.exp(stored[:, 0], out=outputs["belief"])
        log_response = _compute_response_beliefs(stored, log_likelihood, context)
        for name, terms in [("log_odds", log_response), ("llr", log_likelihood)]:
            if name in outputs:
                np.subtract(terms[:, 0], terms[:, 1], out=outputs[name])
        if self._choices is not None:
            _store_active(self._log_report[context.rows], log_response, context)
            self._continue_choices(self._choices[context.rows], log_likelihood, context)
        else:
            self._sample_choices(log_response, context)

    def compute_predictive(self, rows: slice) -> Floats:
        return np.asarray(np.exp(self._log_predictive[rows]), order="C")

    def compute_beliefs(self, rows: slice) -> Floats:
        return np.asarray(np.exp(self._log_belief[rows]), order="C")

    def compute_report_beliefs(self, rows: slice) -> Floats:
        return np.asarray(np.exp(self._log_report[rows]), order="C")

    def _sample_choices(self, log_predictive: Floats, context: TrialContext) -> None:
        if self._log_predictive is not self._log_belief:
            _store_active(self._log_predictive[context.rows], log_predictive, context)
        if context.outputs.keys() != {"log_odds"}:  # a fit to reports needs no choice
            context.choice_model.sample_responses(self.compute_predictive(context.rows), context)

    def _continue_choices(
        self, choices: Floats, log_likelihood: Floats, context: TrialContext
    ) -> None:
        """Choose by updating the previous `choices`, and replace them with the new ones."""
        if context.outputs.keys() == {"log_odds"}:
            return
        with np.errstate(divide="ignore"):
            updated = context.rule.update_beliefs(np.log(choices), log_likelihood)
        updated = _normalize_log_weights(updated)
        outputs = {"response": np.empty(len(choices), np.int32)} | context.outputs
        self._sample_choices(
            _compute_response_beliefs(updated, log_likelihood, context),
            replace(context, outputs=outputs),
        )
        is_chosen = outputs["response"][:, None] == np.arange(choices.shape[1])
        has_choice = is_chosen.any(axis=1, keepdims=True)
        _store_active(choices, np.where(has_choice, is_chosen, np.exp(updated)), context)


def _store_active(stored: Floats, values: Floats, context: TrialContext) -> None:
    np.copyto(stored, values, where=context.active is None or context.active[:, None])


def _compute_response_beliefs(
    log_belief: Floats, log_likelihood: Floats, context: TrialContext
) -> Floats:
    if not context.rule.rule.has_response_beliefs():
        return log_belief
    return _normalize_log_weights(context.rule.compute_response_beliefs(log_belief, log_likelihood))


def _decay_belief(log_belief: Floats, log_prior: Floats, forgetting: Floats) -> Floats:
    """Decay towards the prior. A hypothesis that was ruled out stays so."""
    with np.errstate(invalid="ignore"):
        decayed = log_prior + (1 - forgetting[:, None]) * (log_belief - log_prior)
    is_finite = np.isfinite(log_belief) & np.isfinite(log_prior)
    return _normalize_log_weights(np.where(is_finite, decayed, log_belief))


def _normalize_log_weights(log_weights: Floats) -> Floats:
    shifted = log_weights - log_weights.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return np.asarray(shifted)


def _compute_divergence(log_belief: Floats, log_previous: Floats) -> Floats:
    """KL(belief ‖ previous), in nats."""
    belief = np.exp(log_belief)
    log_ratio = np.subtract(log_belief, log_previous, out=np.zeros_like(belief), where=belief > 0)
    return np.asarray(np.maximum((belief * log_ratio).sum(axis=1), 0))
