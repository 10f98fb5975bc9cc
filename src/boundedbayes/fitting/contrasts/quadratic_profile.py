"""The profile likelihood of a contrast, with a log-likelihood that is quadratic in the coordinates.

The interval is the contrast's range over the confidence ellipsoid, and the test statistic is the
Mahalanobis distance to the nearest point at which the contrast has its null value. Neither depends
on how the hypothesis is written, and both equal Student's t if it is linear in the coordinates.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.interpolate import PchipInterpolator
lazy from scipy.optimize import minimize

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.contrasts.expression import Expression

MAX_SCORE = 1e4
_HALF_GRID_SIZE = 128
_DIRECTION_COUNT = 128
_DIFFERENCE_STEP = 1e-5
_MAX_SCALED_VALUE = 1e100


class Marginal(NamedTuple):
    """A parameter's `values` at the `create_score_grid` of its `limits`."""

    limits: tuple[float, float]
    values: Floats

    def create_interpolator(self) -> Callable[[Floats], Floats]:
        scores, indices = np.unique(create_score_grid(*self.limits), return_index=True)
        values = self.values[indices]
        if len(scores) == 1:
            return lambda new_scores: np.full(len(new_scores), values[0])
        if values.min() <= 0:
            interpolator = PchipInterpolator(scores, values)
            return lambda new_scores: interpolator(new_scores).clip(values.min(), values.max())
        log_interpolator = PchipInterpolator(scores, np.log(values))
        return lambda new_scores: np.exp(log_interpolator(new_scores))


def create_score_grid(low: float, high: float) -> Floats:
    """Distances from the estimate in standard errors, from `low` through 0 to `high`."""
    sides = np.linspace(0, np.arcsinh([low, high]), _HALF_GRID_SIZE + 1)
    return np.sinh(np.concatenate([sides[:0:-1, 0], sides[:, 1]]))


class QuadraticProfile:
    """A point is a vector of whitened coordinates, whose norm is its Mahalanobis distance."""

    def __init__(
        self, expression: Expression, marginals: Mapping[str, Marginal], correlation: Floats
    ) -> None:
        self._expression, dimension = expression, len(marginals)
        self._interpolators = {key: m.create_interpolator() for key, m in marginals.items()}
        self._low, self._high = np.transpose([m.limits for m in marginals.values()])
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        self._factor = (eigenvectors * np.sqrt(eigenvalues.clip(1e-12))) @ eigenvectors.T
        self._origin = np.zeros(dimension)
        self.estimate = float(self._compute_values(expression, self._origin[None])[0])
        gradient = self._compute_gradient(self._origin, self._compute_contrast)
        self.standard_error = float(np.linalg.norm(np.nan_to_num(gradient, posinf=0, neginf=0)))
        # The directions only provide starting points, so the result has no Monte Carlo error.
        directions = np.random.default_rng(0).normal(size=(_DIRECTION_COUNT // 2, dimension))
        directions = np.vstack([directions, np.eye(dimension), self._factor])
        if self.standard_error:
            directions = np.vstack([directions, np.nan_to_num(gradient, posinf=0, neginf=0)])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        self._directions = np.vstack([directions, -directions])

    def compute_interval(self, radius: float) -> tuple[float, float]:
        """The least and greatest value within the distance `radius` of the estimates."""
        points = self._create_points(radius * np.array([0, 0.25, 0.5, 1]))
        for denominator in self._expression.denominators:
            low, high = self._find_range(denominator, points, radius)
            if low < 0 < high:
                return -np.inf, np.inf
        return self._find_range(self._expression, points, radius)

    def compute_distance(self, null_value: float) -> float:
        """The distance to the nearest point with `null_value`, or NaN if there is none."""
        if self.estimate == null_value:
            return 0.0
        sign = np.sign(self.estimate - null_value)
        points = self._create_points(np.geomspace(1e-3, MAX_SCORE, 40))
        points = points[sign * (self._compute_contrast(points) - null_value) <= 0]
        if not len(points):
            return np.nan
        start = points[np.linalg.norm(points, axis=1).argmin()]
        distance = float(np.linalg.norm(start))
        scale = min(abs(self.estimate - null_value), self.standard_error or 1.0)

        def compute_excess(points: Floats) -> Floats:
            return _compress_values(sign * (null_value - self._compute_contrast(points)) / scale)

        point = self._minimize_function(
            lambda points: (points**2).sum(axis=1) / distance**2, compute_excess, start
        )
        is_feasible = compute_excess(point[None])[0] > -1e-5
        return min(distance, float(np.linalg.norm(point))) if is_feasible else distance

    def _find_range(
        self, expression: Expression, points: Floats, radius: float
    ) -> tuple[float, float]:
        values = np.broadcast_to(self._compute_values(expression, points), len(points))
        if np.isnan(values).all():
            return np.nan, np.nan
        quantiles = np.quantile(values[~np.isnan(values)], [0.1, 0.5, 0.9], method="lower")
        low, center, high = map(float, quantiles)
        scale = high - low if np.isfinite([low, high]).all() and high > low else 1.0
        center = center if np.isfinite(center) else 0.0

        def find_extreme(sign: int) -> float:
            index = int(np.nanargmax(sign * values))
            if np.isinf(values[index]) or not expression.keys:
                return float(values[index])
            point = self._minimize_function(
                lambda points: _compress_values(
                    sign * (center - self._compute_values(expression, points)) / scale
                ),
                lambda points: 1 - (points**2).sum(axis=1) / radius**2,
                points[index],
            )
            point *= radius / max(float(np.linalg.norm(point)), radius)
            value = self._compute_values(expression, point[None])[0]
            return float(sign * np.fmax(sign * value, sign * values[index]))

        low, high = find_extreme(-1), find_extreme(1)
        # Where a logarithm's argument changes sign within the ellipsoid, it has no finite limit.
        return (-np.inf, np.inf) if np.isnan(values).any() else (low, high)

    def _create_points(self, radii: Floats) -> Floats:
        """A point within the bounds for each direction and radius, at most that radius away."""
        scores = (radii[:, None, None] * self._directions @ self._factor).clip(
            self._low, self._high
        )
        points = scores @ np.linalg.inv(self._factor)
        norms = np.linalg.norm(points, axis=2, keepdims=True)
        points *= np.minimum(radii[:, None, None] / np.maximum(norms, 1e-300), 1)
        return np.asarray(points.reshape(-1, len(self._origin)))

    def _minimize_function(
        self,
        objective: Callable[[Floats], Floats],
        constraint: Callable[[Floats], Floats],
        start: Floats,
    ) -> Floats:
        """A local minimum within the bounds at which `constraint` is not negative."""
        matrix = np.vstack([self._factor, -self._factor])
        limits = np.concatenate([self._low, -self._high])
        constraints: Any = [
            {"type": "ineq", "fun": lambda z: matrix @ z - limits, "jac": lambda _: matrix},
            {
                "type": "ineq",
                "fun": lambda z: constraint(z[None]),
                "jac": lambda z: self._compute_gradient(z, constraint),
            },
        ]
        settings: dict[str, Any] = {
            "method": "SLSQP",
            "jac": lambda z: self._compute_gradient(z, objective),
            "constraints": constraints,
            "options": {"ftol": 1e-9, "maxiter": 50},
        }

        def compute_objective(point: Floats) -> float:
            return float(objective(point[None])[0])

        result = minimize(compute_objective, start, **settings)
        return np.asarray(result.x if np.isfinite(result.x).all() else start)

    def _compute_gradient(self, point: Floats, function: Callable[[Floats], Floats]) -> Floats:
        steps = _DIFFERENCE_STEP * np.eye(len(point))
        forward, backward = function(point + np.vstack([steps, -steps])).reshape(2, -1)
        with np.errstate(invalid="ignore"):
            return np.asarray((forward - backward) / (2 * _DIFFERENCE_STEP))

    def _compute_contrast(self, points: Floats) -> Floats:
        return self._compute_values(self._expression, points)

    def _compute_values(self, expression: Expression, points: Floats) -> Floats:
        scores = (points @ self._factor).clip(self._low, self._high).T
        items = zip(self._interpolators.items(), scores, strict=True)
        return expression.compute_values({key: decode(row) for (key, decode), row in items})


def _compress_values(values: Floats) -> Floats:
    """An increasing, finite transform, which keeps the optimizer stable near a pole."""
    return np.arcsinh(np.nan_to_num(values).clip(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE))
