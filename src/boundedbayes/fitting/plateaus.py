"""Handle the plateaus of a likelihood on a link scale, in the coordinates of a `SearchSpace`.

As a parameter nears the end of its range, the gradient vanishes. A search can then stop short of a
higher maximum elsewhere, or approach the bound without reaching it.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes.fitting.derivatives import MIN_CURVATURE, Objective, evaluate_objective
from boundedbayes.fitting.optimizer import OptimizationResult
from boundedbayes.fitting.search_space import Curve, SearchSpace

_WEAK_STANDARD_ERROR = 0.5  # on the link scale; a curve with a larger one may be on a plateau
_MIN_RESTART_GAIN = 0.1
_PROBE_SLOPES = (-3, -1, 1, 3)  # per SD of the covariate
_PROBE_QUANTILES = (0.05, 0.5, 0.95)  # of the covariate, at which a probe has a typical value


class BoundaryPoint(NamedTuple):
    """A point with curves moved to their bounds, in arrays of shape (1, coordinates)."""

    coordinates: Floats
    is_frozen: Bools  # further searches hold these coordinates fixed
    is_inactive: Bools  # these have no estimate, as in a curve whose level is at a bound


def find_restart(
    objective: Objective, optimum: OptimizationResult, space: SearchSpace
) -> Floats | None:
    """A better point than `optimum` from a grid over each weakly determined curve, if any."""
    center, probes = optimum.coordinates[0], []
    for curve in _list_weak_curves(optimum, space):
        if len(curve.levels) == 1:
            probes += _list_probes(center, curve, space.start_grids[curve.levels[0]])
    if not probes:
        return None
    points = np.array([center, *probes]).clip(*space.bounds)
    best_point = points[1:][objective(points[None]).sum(axis=1)[0, 1:].argmax()][None]
    gain = evaluate_objective(objective, best_point) - optimum.log_likelihood
    return best_point if gain[0] > _MIN_RESTART_GAIN else None


def move_curves_to_bounds(
    objective: Objective, optimum: OptimizationResult, space: SearchSpace, tolerance: float
) -> BoundaryPoint:
    """Move each curve to a bound if that lowers the log-likelihood by less than `tolerance`.

    The whole curve is tried at either end of its range, and then each slope at its limit.
    """
    coordinates, bounds = optimum.coordinates[0], space.bounds
    is_frozen, is_inactive = np.zeros((2, len(coordinates)), bool)
    min_value = optimum.log_likelihood[0] - tolerance

    def is_acceptable(candidate: Floats) -> bool:
        return bool(evaluate_objective(objective, candidate[None])[0] > min_value)

    for curve in _list_weak_curves(optimum, space):
        dependents = [*curve.coefficients, *curve.spreads]
        candidate = coordinates.copy()
        candidate[dependents] = 0
        for limits in bounds if curve.levels else ():
            candidate[curve.levels] = limits[curve.levels]
            if is_acceptable(candidate):
                coordinates, is_inactive[dependents] = candidate, True
                is_frozen[curve.levels + dependents] = True
                break
        else:
            for index in curve.coefficients:
                if abs(coordinates[index]) < 1:
                    continue
                limit = (bounds.low if coordinates[index] < 0 else bounds.high)[index]
                candidate = move_coefficient(coordinates, optimum, curve, index, limit).clip(
                    *bounds
                )
                if is_acceptable(candidate):
                    coordinates, is_frozen[index] = candidate, True
    return BoundaryPoint(coordinates[None], is_frozen[None], is_inactive[None])


def move_coefficient(
    coordinates: Floats, optimum: OptimizationResult, curve: Curve, index: int, value: float
) -> Floats:
    """Set one coefficient, and keep the curve's value where the data determine it best."""
    moved, information = coordinates.copy(), optimum.information[0]
    moved[index] = value
    for level in curve.levels:
        pivot = information[level, index] / max(information[level, level], 1e-300)
        covariate = curve.covariates[curve.coefficients.index(index)]
        moved[level] -= np.clip(pivot, covariate.min(), covariate.max()) * (
            value - coordinates[index]
        )
    return moved


def _list_weak_curves(optimum: OptimizationResult, space: SearchSpace) -> list[Curve]:
    curves = []
    for curve in space.curves:
        indices = [*curve.levels, *curve.coefficients]
        if curve.has_plateaus and indices and (len(indices) > 1 or curve.spreads):
            curvatures = np.linalg.eigvalsh(optimum.information[0][np.ix_(indices, indices)])
            if max(curvatures[0], MIN_CURVATURE) ** -0.5 > _WEAK_STANDARD_ERROR:
                curves.append(curve)
    return curves


def _list_probes(center: Floats, curve: Curve, level_grid: Floats) -> list[Floats]:
    constant, probes = center.copy(), []
    constant[curve.coefficients] = 0
    for level in level_grid[:6]:
        constant[curve.levels] = level
        probes.append(constant.copy())
    for index, covariate in zip(curve.coefficients, curve.covariates, strict=True):
        pivots = np.quantile(covariate, _PROBE_QUANTILES)
        for slope, pivot, level in product(_PROBE_SLOPES, pivots, level_grid[:2]):
            probe = constant.copy()
            probe[index], probe[curve.levels] = slope, level - slope * pivot
            probes.append(probe)
    return probes
