"""Markov chains that advance together, so that one call of the likelihood evaluates them all.

With random effects the sampler is pseudo-marginal: each participant's importance sampling variates
are part of the state. Steps alternate between the scores, with the variates held, and the variates,
which each participant accepts or rejects alone. The scores' stationary distribution is the exact
posterior, whatever the number of nodes.
"""

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes.fitting.posterior.density import Evaluation, PosteriorDensity
from boundedbayes.fitting.posterior.importance import Variates, draw_variates
from boundedbayes.fitting.posterior.proposals import ScoreProposal

CHAIN_COUNT = 8
SCORE_STEPS_PER_ITERATION = 2
_TARGET_ACCEPTANCE_RATE = 0.3
_MAX_LOG_STEP_SIZE = 0.3
_SHORT_STEP_PROBABILITY = 0.3


class Chains:
    """`scores` is (problems, chains, free parameters), and `evaluation` is the likelihood there."""

    def __init__(
        self, density: PosteriorDensity, proposal: ScoreProposal, rng: np.random.Generator
    ) -> None:
        self.density, self.proposal, self._rng = density, proposal, rng
        self.scores = proposal.draw_dispersed_scores(rng, CHAIN_COUNT)
        self._log_step_sizes = np.full((density.problem_count, 1), -0.5)
        self._variates = self._draw_variates()
        self.evaluation = density.evaluate_likelihood(self.scores, self._variates)

    def replace_density(self, density: PosteriorDensity) -> None:
        self.density = density
        self.evaluation = density.evaluate_likelihood(self.scores, self._variates)

    def advance_chains(self, *, adaptation_rate: float = 0.0) -> None:
        """One iteration. A positive `adaptation_rate` tunes the step size, and is for warm-up."""
        self._update_variates()
        for _ in range(SCORE_STEPS_PER_ITERATION):
            acceptance_rates = self._update_scores().mean(axis=1, keepdims=True)
            self._log_step_sizes += adaptation_rate * (acceptance_rates - _TARGET_ACCEPTANCE_RATE)
            self._log_step_sizes = np.minimum(self._log_step_sizes, _MAX_LOG_STEP_SIZE)

    def draw_effects(self) -> Floats:
        """A draw of the standardized random effects, as (effects, participants, chains)."""
        if (effects := self.evaluation.effects) is None:
            return np.zeros((0, self.density.likelihood.participant_count, CHAIN_COUNT))
        cdfs = effects.compute_probabilities().cumsum(axis=-1)[..., :-1]
        indices = (cdfs < self._rng.random((*cdfs.shape[:2], 1))).sum(axis=-1, keepdims=True)
        return np.take_along_axis(effects.nodes, indices[None], axis=-1)[..., 0]

    def _draw_variates(self) -> Variates | None:
        if self.density.effect_proposal is None:
            return None
        effect_count, participant_count = self.density.effect_shape
        # A prime gives a lattice with (prime − 1)/2 distinct axes. 7 nodes for each chain fit in
        # the kernels' 64 lanes, and 23 in three times as many.
        node_count = 7 if effect_count <= 3 else 23
        return draw_variates(self._rng, (effect_count, participant_count, CHAIN_COUNT), node_count)

    def _update_scores(self) -> Bools:
        # Short steps release a chain from a tail in which the proposal is poor.
        uniforms = self._rng.random(self.scores.shape[:2])
        reductions = 2 * np.maximum(1 - uniforms / _SHORT_STEP_PROBABILITY, 0)
        log_step_sizes = self._log_step_sizes - reductions
        step_sizes = np.exp(log_step_sizes.clip(max=0))
        scores, log_ratio = self.proposal.propose_scores(self._rng, self.scores, step_sizes)
        candidate = self.density.evaluate_likelihood(scores, self._variates)
        log_ratio += self.density.compute_log_density(scores, candidate.log_likelihood)
        log_ratio -= self.density.compute_log_density(self.scores, self.evaluation.log_likelihood)
        is_accepted = self._accept_candidate(candidate, log_ratio)
        np.copyto(self.scores, scores, where=is_accepted[..., None])
        return is_accepted

    def _update_variates(self) -> None:
        variates = self._draw_variates()
        if variates is None or self._variates is None:
            return
        candidate = self.density.evaluate_likelihood(self.scores, variates)
        log_ratio = candidate.log_likelihood - self.evaluation.log_likelihood
        is_accepted = self._accept_candidate(candidate, log_ratio)
        for current, proposed in zip(self._variates, variates, strict=True):
            np.copyto(current, proposed, where=is_accepted[..., None])

    def _accept_candidate(self, candidate: Evaluation, log_ratio: Floats) -> Bools:
        """`log_ratio` is (1 or participants, chains). Returns the mask of accepted candidates."""
        is_accepted: Bools = log_ratio > -self._rng.standard_exponential(log_ratio.shape)
        np.copyto(self.evaluation.log_likelihood, candidate.log_likelihood, where=is_accepted)
        if self.evaluation.effects and candidate.effects:
            for current, proposed in zip(self.evaluation.effects, candidate.effects, strict=True):
                np.copyto(current, proposed, where=is_accepted[..., None])
        return is_accepted
