"""The posterior density of the prior's scores."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.posterior.importance import EffectProposal, Variates, WeightedEffects
from boundedbayes.fitting.posterior.priors import JointPrior


class Evaluation(NamedTuple):
    """Each participant's log-likelihood as (participants, points), and its weighted nodes."""

    log_likelihood: Floats
    effects: WeightedEffects | None


@dataclass(frozen=True)
class PosteriorDensity:
    """One problem or, if `is_per_participant`, an independent one for each participant.

    `scores` are (problems, points, free parameters). Without an `effect_proposal` the likelihood is
    exact; with one, it is estimated from `variates`.
    """

    likelihood: MarginalLikelihood
    prior: JointPrior
    is_per_participant: bool
    effect_proposal: EffectProposal | None = None

    @property
    def problem_count(self) -> int:
        return self.likelihood.participant_count if self.is_per_participant else 1

    @property
    def effect_shape(self) -> tuple[int, int]:
        """(random effects, participants)."""
        return len(self.likelihood.random_effects), self.likelihood.participant_count

    def evaluate_likelihood(self, scores: Floats, variates: Variates | None) -> Evaluation:
        return self.evaluate_points(self.prior.compute_points(scores), variates)

    def evaluate_points(self, points: Floats, variates: Variates | None) -> Evaluation:
        """`points` are in the likelihood's coordinates."""
        if self.effect_proposal is None or variates is None:
            marginalize = self.likelihood.is_anonymous
            log_likelihood = self.likelihood.compute_log_likelihood(points, marginalize=marginalize)
            return Evaluation(log_likelihood, None)
        effects = self.effect_proposal.weigh_effects(self.likelihood, points, variates)
        return Evaluation(effects.compute_log_likelihood(), effects)

    def compute_log_density(self, scores: Floats, log_likelihood: Floats) -> Floats:
        """As (problems, points), up to a constant."""
        totals = log_likelihood if self.is_per_participant else log_likelihood.sum(axis=0)
        return np.asarray(totals - 0.5 * (scores * scores).sum(axis=-1))

    def adapt_effect_proposal(self, scores: Floats, rng: np.random.Generator) -> Self:
        """A copy whose importance sampling suits `scores`, of shape (1, free parameters)."""
        if not self.likelihood.has_participant_effects:
            return self
        proposal = self.effect_proposal or EffectProposal.create_flat(*self.effect_shape)
        point = self.prior.compute_points(scores[:, None])
        return replace(self, effect_proposal=proposal.adapt_nodes(self.likelihood, point, rng))
