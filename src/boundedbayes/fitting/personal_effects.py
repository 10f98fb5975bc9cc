"""Each participant's random effects and parameter values under a hierarchical estimate."""

import numpy as np
from scipy.special import logsumexp, softmax

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.integration import QuadratureRule, compute_tempered_weights
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.parameter_proposal import create_parameter_proposal

_MEDIAN_NODE_COUNTS = {1: 256, 2: 48**2}  # by the number of random effects
_SAMPLED_NODE_COUNT = 1024  # for more random effects
_POPULATION_DRAW_COUNT = 128
_MAX_ADAPTATION_COUNT = 2
_MIN_EFFECTIVE_DRAW_COUNT = 24
_EFFECT_DRAW_COUNT = 16  # per participant and draw of the population's parameters


def draw_random_effects(
    solution: MaximumLikelihoodEstimate, count: int, rng: np.random.Generator, *, conditional: bool
) -> list[Floats]:
    """`count` draws of each of the likelihood's `random_effects`, as (participants, 1, draws).

    They are from each participant's posterior at the estimates if `conditional`, and otherwise from
    the population. The result can be passed as the `nodes` of `compute_learner_values`.
    """
    likelihood = solution.likelihood
    shape = (likelihood.participant_count, 1, count)
    if not (conditional and likelihood.has_participant_effects):
        return [rng.standard_normal(shape) for _ in likelihood.random_effects]
    return _select_nodes(_compute_posterior_rule(solution), rng.random(shape))


def compute_effect_medians(solution: MaximumLikelihoodEstimate) -> list[Floats]:
    """The posterior medians of each random effect at the estimates, as (participants,)."""
    nodes, log_weights = _compute_posterior_rule(solution)
    weights = softmax(log_weights[:, 0], axis=-1)
    return [_compute_quantiles(z[:, 0], weights, [0.5])[:, 0] for z in nodes]


def compute_first_visit_values(
    likelihood: MarginalLikelihood, points: Floats, nodes: list[Floats] | None
) -> dict[str, Floats]:
    """Each fitted parameter in each participant's first stratum, as (participants, points × nodes).

    It is NaN for a participant in none of whose strata the parameter has a free number.
    """
    free_values, table = likelihood.decode_points(points), dict[str, Floats]()
    for stratum in reversed(likelihood.strata):
        values = likelihood.compute_learner_values(stratum, free_values, points.shape[1], nodes)
        segments = stratum.first_segment_indices
        for name, predictor in stratum.predictors.items():
            if predictor.transforms:
                if name not in table:
                    shape = (likelihood.participant_count, values[name].shape[1])
                    table[name] = np.full(shape, np.nan)
                table[name][stratum.participant_indices[segments]] = values[name][segments]
    return table


def compute_personal_intervals(solution: MaximumLikelihoodEstimate) -> dict[str, Floats]:
    """The 95% interval of each parameter that has a random effect, as (participants, 2).

    The posterior of the random effects is averaged over that of the population's parameters.
    """
    proposal, replicates = create_parameter_proposal(solution), np.arange(_POPULATION_DRAW_COUNT)
    # The draws of all replicates together stratify each participant's posterior.
    offsets = (replicates * (5**0.5 - 1) / 2 + 0.5) % 1
    uniforms = (np.arange(_EFFECT_DRAW_COUNT) + offsets[:, None]) / _EFFECT_DRAW_COUNT
    likelihood = solution.likelihood.limit_node_count(
        solution.likelihood.integrator.default_node_count
    )
    for _ in range(_MAX_ADAPTATION_COUNT):
        draws = proposal.draw_points(_POPULATION_DRAW_COUNT)
        likelihood = likelihood.fix_integration_region(draws.center)
        log_weights, effect_chunks, start = draws.log_weights.copy(), [], 0
        for rule in likelihood.iterate_posterior_rules(draws.points, replicates):
            chunk = slice(start, start := start + rule.log_weights.shape[1])
            log_weights[chunk] += logsumexp(rule.log_weights[likelihood.has_data], axis=-1).sum(
                axis=0
            )
            effect_chunks.append(_select_nodes(rule, uniforms[chunk]))
        weights = compute_tempered_weights(log_weights[None], _MIN_EFFECTIVE_DRAW_COUNT)[0]
        if likelihood.is_expensive or np.allclose(weights, softmax(log_weights)):
            break
        proposal = proposal.match_moments(draws.variates, weights)
    nodes = list(np.concatenate(effect_chunks, axis=2))
    names = {predictor.name for predictor in likelihood.predictors if predictor.has_random_effect}
    node_weights = weights.repeat(_EFFECT_DRAW_COUNT) / _EFFECT_DRAW_COUNT
    return {
        name: _compute_quantiles(
            values, np.broadcast_to(node_weights, values.shape), [0.025, 0.975]
        )
        for name, values in compute_first_visit_values(likelihood, draws.points, nodes).items()
        if name in names
    }


def _compute_posterior_rule(solution: MaximumLikelihoodEstimate) -> QuadratureRule:
    likelihood = solution.likelihood
    node_count = _MEDIAN_NODE_COUNTS.get(len(likelihood.random_effects), _SAMPLED_NODE_COUNT)
    points = solution.optimum.coordinates[:, None]
    (rule,) = likelihood.iterate_posterior_rules(points, node_count=node_count)
    return rule


def _select_nodes(rule: QuadratureRule, uniforms: Floats) -> list[Floats]:
    """The nodes at which the cumulative weights reach `uniforms`: (participants, points, draws)."""
    cumulative = softmax(rule.log_weights, axis=-1).cumsum(axis=-1)
    # Offsetting each row by its index allows one search over all of them.
    row_indices = np.arange(cumulative[..., 0].size).reshape(*cumulative.shape[:2], 1)
    indices = np.searchsorted((cumulative + 2 * row_indices).ravel(), uniforms + 2 * row_indices)
    indices = np.minimum(indices, (row_indices + 1) * cumulative.shape[2] - 1)
    return [z.ravel()[indices] for z in rule.nodes]


def _compute_quantiles(values: Floats, weights: Floats, probabilities: list[float]) -> Floats:
    """Interpolated quantiles of each row of weighted `values`, as (rows, probabilities)."""
    quantiles = np.empty((len(values), len(probabilities)))
    for row, row_values, row_weights in zip(quantiles, values, weights, strict=True):
        distinct_values, indices = np.unique(row_values, return_inverse=True)
        masses = np.bincount(indices, row_weights)
        row[:] = np.interp(probabilities, masses.cumsum() - masses / 2, distinct_values)
    return quantiles
