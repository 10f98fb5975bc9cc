"""A bounded Newton method for a batch of independent problems, and cheaper methods to start it.

The Hessian of the last iteration is kept for the confidence intervals.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes.fitting.derivatives import (
    MIN_CURVATURE,
    Bounds,
    Objective,
    compute_derivatives,
    compute_scores,
    evaluate_objective,
    get_diagonals,
    standardize_information,
)

MAX_ITERATIONS = 150
_MAX_STEP = 2.0  # along one coordinate
_LINE_SEARCH_POINT_COUNT = 12
_BACKTRACKING_FACTOR = 0.35
_SECANT_PAIR_COUNT = 8


@dataclass(frozen=True)
class OptimizationResult:
    """The final iterate of each problem. The first axis of every array is the problem."""

    coordinates: Floats
    log_likelihood: Floats
    scores: Floats  # each participant's gradient
    information: Floats  # the negative Hessian
    has_converged: Bools


class _NewtonStep(NamedTuple):
    step: Floats
    decrement: Floats  # twice the predicted gain
    min_curvature: Floats  # the smallest eigenvalue of the standardized information


def maximize_objective(
    objective: Objective,
    start: Floats,
    bounds: Bounds,
    *,
    is_smooth: bool,
    is_vectorized: bool,
    smooth_width: float = 0.01,
) -> OptimizationResult:
    """Maximize from `start`, of shape (problems, coordinates).

    If `is_smooth`, the finite differences span `smooth_width` standard errors. Otherwise they are
    wide enough to span nondifferentiable points.
    If `is_vectorized`, a batch of points, however far apart, costs about as much as one point.
    """
    # Both are in standard errors.
    difference_width, tolerance = (smooth_width, 0.01) if is_smooth else (0.5, 0.1)
    max_small_steps = 8 if is_smooth else 3
    coordinates, step_sizes = start.copy(), np.full(start.shape, difference_width / 100)
    is_active, small_step_counts = np.ones(len(start), bool), np.zeros(len(start), int)
    for _ in range(MAX_ITERATIONS if is_smooth else MAX_ITERATIONS // 4):
        values, scores, information = compute_derivatives(
            objective, coordinates, step_sizes, bounds
        )
        standard_errors = 1 / np.sqrt(abs(get_diagonals(information)) + 1e-300)
        next_step_sizes = difference_width * standard_errors.clip(1e-11, 0.1)
        is_resolved = (step_sizes < 30 * next_step_sizes).all(axis=1)
        step_sizes = next_step_sizes
        newton = _compute_newton_step(coordinates, scores.sum(axis=1), information, bounds, 0.05)

        is_close = is_active & (newton.decrement < tolerance**2)
        small_step_counts += is_close & is_resolved
        coordinates[is_close] = (coordinates + newton.step).clip(*bounds)[is_close]
        # On a ridge, the curvature along it is 0 only very near the maximum.
        is_at_maximum = newton.decrement < (tolerance * newton.min_curvature) ** 2
        is_active &= ~(is_close & is_resolved & (is_at_maximum | (small_step_counts > 3)))
        is_pending = is_active & ~is_close
        if is_pending.any():
            steps = newton.step * is_pending[:, None]
            coordinates, gains = _search_line(
                objective, coordinates, values, steps, bounds, is_vectorized
            )
            # A nonsmooth integrand makes the quadrature noisy, so there any step within a
            # standard error counts as small.
            is_small = (gains < tolerance**2 / 10) | (newton.decrement < (0 if is_smooth else 1))
            small_step_counts += is_pending & is_resolved & is_small
            is_pending &= np.isinf(gains)
        # At a nondifferentiable maximum, the line search finds no improvement.
        is_active &= ~(is_resolved & (is_pending | (small_step_counts > max_small_steps)))
        if not is_active.any():
            break
    values = evaluate_objective(objective, coordinates)
    return OptimizationResult(coordinates, values, scores, information, ~is_active)


def run_quasi_newton(
    objective: Objective, start: Floats, bounds: Bounds, *, tolerance: float
) -> OptimizationResult:
    """Maximize one problem to `tolerance` standard errors, from gradients alone.

    The information is approximate: the outer product of the participants' scores (BHHH), which
    follows the changing curvature of a plateau, with the latest BFGS updates applied to it.
    """
    coordinates, step_sizes, has_converged = start, np.full(start.shape, 1e-7), False
    secant_pairs = deque[tuple[Floats, Floats]](maxlen=_SECANT_PAIR_COUNT)
    values, scores = compute_scores(objective, coordinates, step_sizes, bounds)
    for _ in range(MAX_ITERATIONS):
        gradient, centered = scores.sum(axis=1), scores - scores.mean(axis=1, keepdims=True)
        information = centered.mT @ centered
        step_sizes = 1e-5 * ((get_diagonals(information) + 1) ** -0.5).clip(1e-6)
        for step, change in secant_pairs:
            image = information[0] @ step
            if step @ change > 0.02 * (step @ image) > 0:
                information[0] += np.outer(change, change) / (step @ change)
                information[0] -= np.outer(image, image) / (step @ image)
        newton = _compute_newton_step(coordinates, gradient, information, bounds, 0.5)
        if has_converged := bool(newton.decrement[0] < tolerance**2):
            break
        moved, gains = _search_line(objective, coordinates, values, newton.step, bounds, False)
        if np.isinf(gains[0]):
            if not secant_pairs or newton.decrement[0] < 1e-3:
                break
            secant_pairs.clear()
            continue
        values, scores = compute_scores(objective, moved, step_sizes, bounds)
        secant_pairs.append(((moved - coordinates)[0], (gradient - scores.sum(axis=1))[0]))
        coordinates = moved
    return OptimizationResult(coordinates, values, scores, information, np.array([has_converged]))


def maximize_subset(
    maximize: Callable[[Objective, Floats, Bounds], OptimizationResult],
    objective: Objective,
    start: Floats,
    bounds: Bounds,
    is_frozen: Bools,
) -> OptimizationResult:
    """Apply `maximize` to the coordinates outside `is_frozen`. The others get derivatives of 0."""
    if not is_frozen.any():
        return maximize(objective, start, bounds)
    selection = np.eye(start.shape[1])[~is_frozen[0]]
    frozen_values = np.where(is_frozen, start, 0)
    if not len(selection):
        values, zeros = objective(start[:, None]), np.zeros(start.shape)
        return OptimizationResult(
            start,
            values.sum(axis=(1, 2)),
            values * zeros,
            np.diag(zeros[0])[None],
            np.ones(1, bool),
        )
    optimum = maximize(
        lambda points: objective(points @ selection + frozen_values),
        start @ selection.T,
        Bounds(*(limits[~is_frozen[0]] for limits in bounds)),
    )
    return replace(
        optimum,
        coordinates=optimum.coordinates @ selection + frozen_values,
        scores=optimum.scores @ selection,
        information=selection.T @ optimum.information @ selection,
    )


def smooth_derivatives(
    objective: Objective, optimum: OptimizationResult, bounds: Bounds
) -> OptimizationResult:
    """Recompute one problem's derivatives over 2 standard errors along each principal axis.

    Where coordinates are correlated, a step that spans the nondifferentiable points along each of
    them is still far shorter than the ridge, whose curvature is then overestimated many times.
    """
    coordinates = optimum.coordinates
    is_interior = (coordinates[0] > bounds.low) & (coordinates[0] < bounds.high)
    interior = np.flatnonzero(is_interior & optimum.information[0].any(axis=0))
    dimension, block = len(interior), np.ix_(np.arange(1), interior, interior)
    no_bounds = Bounds(np.full(dimension, -np.inf), np.full(dimension, np.inf))

    def evaluate_offsets(axes: Floats, offsets: Floats) -> Floats:
        return objective(coordinates + offsets @ axes)

    for _ in range(4 if dimension > 1 else 0):
        eigenvalues, eigenvectors = np.linalg.eigh(optimum.information[block][0])
        if abs(eigenvalues).min() < MIN_CURVATURE:
            break
        axes = np.zeros((dimension, coordinates.shape[1]))
        axes[:, interior] = (eigenvectors / np.sqrt(abs(eigenvalues))).T
        extent = 2 * np.sort(abs(axes), axis=0)[-2:].sum(axis=0)
        if ((coordinates - extent < bounds.low) | (coordinates + extent > bounds.high)).any():
            break
        origin, step_sizes = np.zeros((1, dimension)), np.full((1, dimension), 2.0)
        rotated = compute_derivatives(
            partial(evaluate_offsets, axes), origin, step_sizes, no_bounds
        )
        inverse_axes = np.linalg.inv(axes[:, interior])
        scores, information = optimum.scores.copy(), optimum.information.copy()
        scores[..., interior] = rotated.scores @ inverse_axes.T
        information[block] = inverse_axes @ rotated.information @ inverse_axes.T
        optimum = replace(optimum, scores=scores, information=information)
    return optimum


def run_lbfgs(objective: Objective, start: Floats, bounds: Bounds) -> Floats:
    """Approximate one problem's maximum by L-BFGS, which needs far fewer points than a Hessian."""
    loss_scale = abs(objective(start[:, None]).sum()) / 10 + 1  # limits the first step

    def compute_loss_and_gradient(coordinates: Floats) -> tuple[float, Floats]:
        step_sizes = np.where(coordinates + 1e-6 > bounds.high, -1e-6, 1e-6)
        points = np.vstack([coordinates, coordinates + np.diag(step_sizes)])
        losses = -objective(points[None]).sum(axis=1)[0] / loss_scale
        return losses[0], (losses[1:] - losses[0]) / step_sizes

    limits = list(zip(bounds.low, bounds.high, strict=True))
    options: Any = {"maxcor": 30, "ftol": 1e-4 / loss_scale, "gtol": 1e-9, "maxiter": 300}
    result = minimize(compute_loss_and_gradient, start[0], jac=True, bounds=limits, options=options)
    return np.asarray(result.x)[None]


def _search_line(
    objective: Objective,
    coordinates: Floats,
    values: Floats,
    steps: Floats,
    bounds: Bounds,
    is_vectorized: bool,
) -> tuple[Floats, Floats]:
    """A better point along each of `steps` and its gain; or the same point and -inf."""
    # First the full step, with each coordinate clipped to its bounds; then shorter unclipped steps.
    bound_fraction = _compute_fraction_to_bound(coordinates, steps, bounds)[:, None]
    decay = _BACKTRACKING_FACTOR ** np.arange(_LINE_SEARCH_POINT_COUNT - 1)
    short_fractions = np.where(bound_fraction < 1, bound_fraction, _BACKTRACKING_FACTOR) * decay
    fractions = np.hstack([np.ones_like(bound_fraction), short_fractions])
    min_gains = np.where(fractions == bound_fraction, -1e-9, 1e-7)  # reaching a bound is progress
    best_coordinates, best_gains = coordinates.copy(), np.full(len(coordinates), -np.inf)
    problem_indices = np.arange(len(coordinates))
    batch_size = _LINE_SEARCH_POINT_COUNT if is_vectorized else 1
    for start in range(0, _LINE_SEARCH_POINT_COUNT, batch_size):
        batch = slice(start, start + batch_size)
        points = (coordinates[:, None] + fractions[:, batch, None] * steps[:, None]).clip(*bounds)
        gains = objective(points).sum(axis=1) - values[:, None]
        gains = np.where(gains > min_gains[:, batch], gains, -np.inf)
        best_index = problem_indices, gains.argmax(axis=1)
        new_points, new_gains = points[best_index], gains[best_index]
        is_improved = np.isinf(best_gains) & np.isfinite(new_gains)
        best_coordinates[is_improved] = new_points[is_improved]
        best_gains[is_improved] = new_gains[is_improved]
        if not (np.isinf(best_gains) & steps.any(axis=1)).any():
            break
    return best_coordinates, best_gains


def _compute_newton_step(
    coordinates: Floats, gradient: Floats, information: Floats, bounds: Bounds, damping: float
) -> _NewtonStep:
    dimension = coordinates.shape[1]
    is_at_low, is_at_high = coordinates <= bounds.low, coordinates >= bounds.high
    is_free = ~((is_at_low & (gradient <= 0)) | (is_at_high & (gradient >= 0)))
    is_free &= (abs(gradient) > 1e-7) | (get_diagonals(information) > MIN_CURVATURE)
    # The damping vanishes at the maximum, and keeps a nearly flat coordinate from dominating.
    damped = information + (damping * abs(gradient) / _MAX_STEP)[:, None] * np.eye(dimension)
    for _ in range(dimension):
        standardized, scales = standardize_information(damped, is_free)
        eigenvalues, eigenvectors = np.linalg.eigh(standardized)
        components = ((is_free * gradient / scales)[:, None] @ eigenvectors)[:, 0]
        components /= np.maximum(abs(eigenvalues), 1e-7)
        step = is_free * (eigenvectors @ components[..., None])[..., 0] / scales
        is_blocked = (is_at_low & (step < 0)) | (is_at_high & (step > 0))
        if not is_blocked.any():
            break
        is_free &= ~is_blocked
    step /= np.maximum(abs(step).max(axis=1, keepdims=True) / _MAX_STEP, 1)
    return _NewtonStep(step, (step * gradient).sum(axis=1), eigenvalues[:, 0].clip(0, 1))


def _compute_fraction_to_bound(coordinates: Floats, steps: Floats, bounds: Bounds) -> Floats:
    """The fraction of each step, up to 1, that takes a coordinate just past its bound."""
    distances = np.where(steps > 0, bounds.high - coordinates, coordinates - bounds.low)
    lengths = abs(steps)
    fractions = np.divide(distances, lengths, out=np.ones_like(steps), where=lengths > distances)
    return np.asarray(np.minimum(fractions.min(axis=1) * (1 + 1e-9), 1))
