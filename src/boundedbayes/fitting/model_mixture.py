"""Each participant's evidence for each model, in a population that may mix the models.

A model that is fitted to everyone absorbs the participants who follow other models: its noise and
spread grow, and it then loses even the participants who follow it. So the models are first fitted
as a mixture, by EM, which divides the participants into latent classes. Every model is then
refitted to every class, because a flexible model can occupy the class of a simpler one, and two
classes can follow one rule with different noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.information_criteria import compute_bic_penalty, compute_criterion_terms
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.refitting import ParticipantScores, refit_model, score_participants

_MAX_ITERATIONS = 25
_MIN_GAIN = 0.2  # in the mixture's log-likelihood
_REFIT_TOLERANCE = 0.2  # in standard errors
_MIN_CLASS_SIZE = 2  # participants
_MIN_WEIGHT = 1e-4

type _Components = dict[int, ParticipantScores]  # by the index of the model


def compute_log_evidence(solutions: Sequence[MaximumLikelihoodEstimate]) -> Floats:
    """As (participants, models): the marginal log-likelihood, less a penalty for complexity."""
    if solutions[0].is_per_participant:
        return np.column_stack([-compute_criterion_terms(each).bic / 2 for each in solutions])
    search = _MixtureSearch(solutions, [score_participants(each) for each in solutions])
    penalties = np.array([compute_bic_penalty(solution) / 2 for solution in solutions])
    weights, log_likelihoods = search.fit_classes(penalties)
    # Each model's half BIC in each class, and its penalty beyond that of the class's best model.
    losses = penalties - np.einsum("ic,icm->cm", weights, log_likelihoods)
    excess_penalties = (penalties - penalties[losses.argmin(axis=1), None]).clip(min=0)
    log_shares = np.log(weights.sum(axis=0))[:, None] - (losses - losses.min(axis=1)[:, None])
    terms = log_softmax(log_shares, axis=0) + log_likelihoods - excess_penalties
    return np.asarray(logsumexp(terms, axis=1))


@dataclass(frozen=True)
class _MixtureSearch:
    solutions: Sequence[MaximumLikelihoodEstimate]
    joint_scores: list[ParticipantScores]  # of the fits to everyone

    def fit_classes(self, penalties: Floats) -> tuple[Floats, Floats]:
        """Responsibilities as (participants, classes), and (participants, classes, models) fits."""
        joint_values = np.column_stack([scores.log_likelihoods for scores in self.joint_scores])
        best_index = int((joint_values.sum(axis=0) - penalties).argmax())
        components = self._select_components(best_index)
        if len(components) == 1:
            rivals = (self._select_rival(best_index, index) for index in range(len(penalties)))
            columns = np.column_stack([scores.log_likelihoods for scores in rivals])
            return np.ones((len(columns), 1)), columns[:, None]
        _, responsibilities = _fit_proportions(components)
        refits = [
            [
                self._refit_model(index, weights, components[index] if index == owner else scores)
                for index, scores in enumerate(self.joint_scores)
            ]
            for owner, weights in zip(components, responsibilities.T, strict=True)
        ]
        values = [[scores.log_likelihoods for scores in row] for row in refits]
        return responsibilities, np.moveaxis(np.array(values), -1, 0)

    def _select_rival(self, best_index: int, index: int) -> ParticipantScores:
        """With one class: the estimates at which a model adds most to the best model.

        A class that BIC rejects may still exist, and its members fit worse under inflated noise.
        """
        best, own = self.joint_scores[best_index], self.joint_scores[index]
        copied = self._copy_shared_estimates(best_index, index)
        own_value, copied_value = (
            _fit_proportions(dict(enumerate([best, scores])))[0] for scores in (own, copied)
        )
        return copied if copied_value > own_value + _MIN_GAIN else own

    def _select_components(self, best_index: int) -> _Components:
        """The mixture of lowest BIC, by backward elimination. It may have one component."""
        single = {best_index: self.joint_scores[best_index]}
        participant_count = len(single[best_index].log_likelihoods)
        if len(self.solutions) == 1 or participant_count < 3 * _MIN_CLASS_SIZE:
            return single
        components = self._run_em(self._initialize_components(best_index))
        for index in sorted(components, key=self._count_parameters, reverse=True):
            if index in components and len(components) > 2:
                reduced = self._run_em(_omit_component(components, index))
                components = min(reduced, components, key=self._compute_bic)
        return min(single, components, key=self._compute_bic)

    def _initialize_components(self, best_index: int) -> _Components:
        """Refit each model to the third of the participants who favour it most over the best.

        The best model is then refitted to the rest, or it would keep explaining everyone.
        """
        components, best = {}, self.joint_scores[best_index]
        for index in range(len(self.solutions)):
            if index != best_index:
                scores = self._copy_shared_estimates(best_index, index)
                advantages = scores.log_likelihoods - best.log_likelihoods
                weights = (advantages >= np.quantile(advantages, 2 / 3)).astype(float)
                components[index] = self._refit_model(index, weights, scores)
        rivals = np.max([scores.log_likelihoods for scores in components.values()], axis=0)
        weights = expit(best.log_likelihoods - rivals).clip(_MIN_WEIGHT)
        return components | {best_index: self._refit_model(best_index, weights, best)}

    def _copy_shared_estimates(self, source_index: int, index: int) -> ParticipantScores:
        """A model's scores with the nuisance parameters of another, which are less inflated."""
        source, solution = self.solutions[source_index], self.solutions[index]
        estimates = source.likelihood.decode_points(source.optimum.coordinates[0])
        coordinates = solution.optimum.coordinates.copy()
        for position, (key, transform) in enumerate(solution.likelihood.transforms.items()):
            if key in estimates:
                coordinate = transform.encode(estimates[key])
                coordinates[0, position] = np.clip(coordinate, transform.low, transform.high)
        return score_participants(solution, coordinates)

    def _run_em(self, components: _Components) -> _Components:
        previous = -np.inf
        for iteration in range(_MAX_ITERATIONS):
            kept = _remove_empty_components(components)
            kept = self._prune_components(kept) if iteration else kept
            if len(kept) == 1:
                return {index: self.joint_scores[index] for index in kept}
            log_likelihood, responsibilities = _fit_proportions(kept)
            if len(kept) == len(components) and log_likelihood < previous + _MIN_GAIN:
                break
            previous = log_likelihood
            components = {
                index: self._refit_model(index, weights, kept[index])
                for index, weights in zip(kept, responsibilities.T, strict=True)
            }
        return components

    def _prune_components(self, components: _Components) -> _Components:
        """Remove components for as long as BIC falls even without a refit of the others."""
        while len(components) > 1:
            reductions = (_omit_component(components, index) for index in components)
            best = min(components, *reductions, key=self._compute_bic)
            if best is components:
                break
            components = best
        return components

    def _refit_model(
        self, index: int, weights: Floats, start: ParticipantScores
    ) -> ParticipantScores:
        weights = np.where(weights > _MIN_WEIGHT * weights.max(), weights, 0.0)
        return refit_model(
            self.solutions[index], weights, start.coordinates, tolerance=_REFIT_TOLERANCE
        )

    def _count_parameters(self, index: int) -> int:
        """Of a component, its mixing proportion included."""
        return len(self.solutions[index].likelihood.transforms) + 1

    def _compute_bic(self, components: _Components) -> float:
        """With the participants as the sample size, since each belongs to one class."""
        log_likelihood, responsibilities = _fit_proportions(components)
        parameter_count = sum(map(self._count_parameters, components))
        return parameter_count * log(len(responsibilities)) - 2 * log_likelihood


def _omit_component(components: _Components, omitted_index: int) -> _Components:
    return {index: scores for index, scores in components.items() if index != omitted_index}


def _remove_empty_components(components: _Components) -> _Components:
    sizes = dict(zip(components, _fit_proportions(components)[1].sum(axis=0), strict=True))
    min_size = min(_MIN_CLASS_SIZE, max(sizes.values()))
    return {index: scores for index, scores in components.items() if sizes[index] >= min_size}


def _fit_proportions(components: _Components) -> tuple[float, Floats]:
    """The log-likelihood at the best mixing proportions, and the responsibilities there."""
    values = np.column_stack([scores.log_likelihoods for scores in components.values()])
    ratios = softmax(values, axis=1)
    proportions = np.full(len(components), 1 / len(components))
    for _ in range(1000):
        previous = proportions
        proportions = previous * (ratios.T @ (1 / (ratios @ previous))) / len(ratios)
        if abs(proportions - previous).max() < 1e-5:
            break
    densities = ratios @ proportions
    log_likelihood = (logsumexp(values, axis=1) + np.log(densities)).sum()
    return float(log_likelihood), ratios * proportions / densities[:, None]
