"""Gradients and Hessians by finite differences, for a batch of independent problems.

The kernels evaluate 64 parameter vectors in little more time than one, so all derivatives come
from one call on a stencil.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats

type Objective = Callable[[Floats], Floats]
"""Maps (problems, points, coordinates) to log-likelihoods as (problems, participants, points)."""

MIN_CURVATURE = 1e-4  # a smaller curvature counts as 0: its standard error would exceed 100


class Bounds(NamedTuple):
    """The limits of each coordinate."""

    low: Floats
    high: Floats


class Derivatives(NamedTuple):
    """The first axis of every array is the problem."""

    log_likelihood: Floats
    scores: Floats  # each participant's gradient
    information: Floats  # the negative Hessian


def evaluate_objective(objective: Objective, coordinates: Floats) -> Floats:
    """Each problem's total log-likelihood at `coordinates`, of shape (problems, coordinates)."""
    return np.asarray(objective(coordinates[:, None]).sum(axis=1)[:, 0])


def get_diagonals(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=1, axis2=2)


def compute_derivatives(
    objective: Objective, coordinates: Floats, step_sizes: Floats, bounds: Bounds
) -> Derivatives:
    """Central differences. Near a bound, the stencil moves inward and the gradient is corrected."""
    dimension = coordinates.shape[1]
    center = coordinates.clip(bounds.low + step_sizes, bounds.high - step_sizes)
    points = (center[:, None] + _create_stencil(dimension) * step_sizes[:, None]).clip(*bounds)
    center_index = 0
    if (center != coordinates).any():
        points, center_index = np.concatenate([coordinates[:, None], points], axis=1), 1
    values = objective(points)
    differences = values[..., center_index + 1 :] - values[..., center_index, None]
    forward, backward = differences[..., :dimension], differences[..., dimension : 2 * dimension]
    second_differences = (forward + backward).sum(axis=1)
    pair_differences = differences[..., 2 * dimension :].sum(axis=1)
    pair_differences = pair_differences.reshape(len(coordinates), 2, -1).sum(axis=1)
    rows, columns = _get_pair_indices(dimension)
    hessian = second_differences[:, None] * np.eye(dimension)
    hessian[:, rows, columns] = hessian[:, columns, rows] = (
        pair_differences - second_differences[:, rows] - second_differences[:, columns]
    ) / 2
    hessian /= step_sizes[:, None] * step_sizes[..., None]
    correction = (hessian @ (coordinates - center)[..., None])[..., 0] / values.shape[1]
    scores = (forward - backward) / (2 * step_sizes[:, None]) + correction[:, None]
    return Derivatives(values[..., 0].sum(axis=1), scores, -hessian)


def compute_scores(
    objective: Objective, coordinates: Floats, step_sizes: Floats, bounds: Bounds
) -> tuple[Floats, Floats]:
    """The log-likelihood and each participant's gradient, by one-sided differences."""
    steps = np.where(coordinates + step_sizes > bounds.high, -step_sizes, step_sizes)
    offsets = np.eye(coordinates.shape[1] + 1)[:, 1:] * steps[:, None]
    values = objective(coordinates[:, None] + offsets)
    return values[..., 0].sum(axis=1), (values[..., 1:] - values[..., :1]) / steps[:, None]


def standardize_information(information: Floats, is_active: Bools) -> tuple[Floats, Floats]:
    """The information scaled to a unit diagonal, and the scale of each coordinate.

    Where `is_active` is False, the row and the column are those of the identity matrix.
    """
    scales = np.sqrt(np.maximum(abs(get_diagonals(information)), MIN_CURVATURE))
    standardized = information / (scales[:, None] * scales[..., None])
    is_active_pair = is_active[:, None] & is_active[..., None]
    return np.where(is_active_pair, standardized, np.eye(is_active.shape[1])), scales


@cache
def _get_pair_indices(dimension: int) -> tuple[Array, ...]:
    return np.triu_indices(dimension, 1)


@cache
def _create_stencil(dimension: int) -> Floats:
    """The center, a step forward and backward along each coordinate, and along each pair."""
    identity = np.eye(dimension)
    rows, columns = _get_pair_indices(dimension)
    pairs = identity[rows] + identity[columns]
    return np.vstack([np.zeros(dimension), identity, -identity, pairs, -pairs])
