"""The parameter values nearest to a scenario's at which contrasts have their null values."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes.fitting.contrasts.expression import Expression
from boundedbayes.fitting.contrasts.terms import Specification
from boundedbayes.fitting.linear_predictors import LinearPredictor, list_required_covariates
from boundedbayes.fitting.parameter_keys import parse_parameter_key
from boundedbayes.scenario import Scenario

_MAX_ITERATIONS = 300
_STEP_FRACTION = 0.5
_MAX_GROWTH = 1e4
_TOLERANCE = 1e-7
_DIFFERENCE_STEP = 1e-7


def solve_null_values(
    expressions: Mapping[str, Expression],
    scenario: Scenario,
    sources: Sequence[tuple[Specification, pd.DataFrame]],
) -> dict[str, float]:
    """New values of the free parameters of `expressions`, and of their curves' intercepts.

    `sources` pairs each specification that they depend on with a sample of its agents. The values
    minimize the sum of the agents' squared changes, so two groups meet at their weighted mean, and
    a curve that loses its slope keeps its value at the mean age.
    """
    keys = [key for expression in expressions.values() for key in expression.keys]
    keys += [f"{specification.key}.log_linear.intercept" for specification, _ in sources]
    keys = [key for key in dict.fromkeys(keys) if key in scenario.free]
    start = np.array([float(scenario.free[key]) for key in keys])
    lower, upper = np.transpose([_get_bounds(scenario, key) for key in keys])
    factor = np.linalg.cholesky(np.linalg.inv(_compute_gram_matrix(keys, sources)))

    def compute_residuals(points: Floats) -> Floats:
        values = dict(zip(keys, points.T, strict=True))
        return np.array([x.compute_values(values) - x.null_value for x in expressions.values()])

    point = start
    for _ in range(_MAX_ITERATIONS):
        residuals = compute_residuals(
            point + _DIFFERENCE_STEP * np.eye(len(keys) + 1, len(keys), -1)
        )
        if not np.isfinite(residuals).all():
            break
        jacobian = (residuals[:, 1:] - residuals[:, :1]) / _DIFFERENCE_STEP
        # The nearest point to `start` that satisfies the linearized constraints.
        target = jacobian @ (point - start) - residuals[:, 0]
        solution = start + factor @ np.linalg.lstsq(jacobian @ factor, target, rcond=1e-6)[0]
        point = point + _STEP_FRACTION * (solution.clip(lower, upper) - point)
        if abs(residuals[:, 0]).max() < 1e-13:
            break
    point = point.round(10) + 0.0  # the addition replaces -0.0
    is_divergent = abs(point).max() > _MAX_GROWTH * max(abs(start).max(), 1)
    for text, residual in zip(expressions, compute_residuals(point[None])[:, 0], strict=True):
        if is_divergent or not abs(residual) < _TOLERANCE:
            raise InputError(
                f"No values near the scenario's make {text!r} equal "
                f"{expressions[text].null_value:g}, so there are no studies without the effect. "
                "Write it as a difference, or pass `null=False` (--no-null)."
            )
    return dict(zip(keys, point.tolist(), strict=True))


def _get_bounds(scenario: Scenario, key: str) -> tuple[float, float]:
    parameter = parse_parameter_key(scenario, key)
    if parameter and parameter.is_natural_scale:
        return parameter.spec.lower, parameter.spec.upper
    return 0.0 if parameter and parameter.is_spread else -np.inf, np.inf


def _compute_gram_matrix(
    keys: list[str], sources: Sequence[tuple[Specification, pd.DataFrame]]
) -> Floats:
    """The inner products of the parameters' design columns; the identity for other parameters."""
    gram = np.eye(len(keys))
    for (key, spec, quantity, _), sample in sources:
        covariates = {x: sample[x].to_numpy(float) for x in list_required_covariates(quantity)}
        columns = LinearPredictor(spec, key, quantity, covariates).get_design_columns(len(sample))
        if indices := [index for index, name in enumerate(keys) if name in columns]:
            design = np.array([columns[keys[index]] for index in indices])
            gram[np.ix_(indices, indices)] = design @ design.T + 1e-6 * np.eye(len(indices))
    return gram
