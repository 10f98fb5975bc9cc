"""The fitted curves over age, with their bands and a test of any change with age."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.age_covariates import fit_age_function
from boundedbayes.fitting.linear_predictors import LinearPredictor
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.predictor_groups import PredictorGroup, group_predictors
from boundedbayes.fitting.summary_tables import format_parameter_label
from boundedbayes.scenario import Scenario

AGE_TEST_COLUMNS = ["f", "df", "p"]
_CURVE_POINT_COUNT = 101


class AgeCurve(NamedTuple):
    """A predictor whose segments are a grid over the ages in the data."""

    label: str
    ages: Floats
    predictor: LinearPredictor


class _FittedCurve(NamedTuple):
    """A curve on the scale on which its terms add, and its Jacobian in the coordinates."""

    label: str
    predictor: LinearPredictor
    ages: Floats
    link_values: Floats
    jacobian: Floats  # (ages, coordinates)
    indices: list[int]  # of the coordinates of its free coefficients


def create_age_curves(likelihood: MarginalLikelihood) -> list[AgeCurve]:
    """Each curve over age that has a free number.

    A covariate that is a function of age follows age. Any other is held at its mean.
    """
    return [
        _create_age_curve(likelihood.scenario, group)
        for group in group_predictors(likelihood.strata)
        if group.predictor.transforms and "age" in group.covariate_names
    ]


def tabulate_age_curves(solution: MaximumLikelihoodEstimate) -> pd.DataFrame:
    """Each fitted curve over the ages in the data, with a 95% band from the delta method."""
    tables = [_tabulate_curve(solution, curve) for curve in _list_curves(solution)]
    if not tables:
        return pd.DataFrame(columns=["curve", "parameter", "age", "estimate", "low", "high"])
    return pd.concat(tables, ignore_index=True)


def tabulate_age_tests(solution: MaximumLikelihoodEstimate) -> pd.DataFrame:
    """For each fitted curve, Wald's F test of the hypothesis that it is constant over age."""
    intervals, rows = solution.intervals, {}
    for curve in _list_curves(solution):
        changes = curve.link_values - curve.link_values.mean()
        jacobian = (curve.jacobian - curve.jacobian.mean(axis=0))[:, curve.indices]
        basis, singular_values, _ = np.linalg.svd(jacobian, full_matrices=False)
        basis = basis[:, singular_values > 1e-6 * abs(curve.jacobian).max()]
        if not (rank := basis.shape[1]):
            continue
        if intervals.is_at_bound[0, curve.indices].any():
            # The covariance omits a coordinate at its bound. A single slope has its own test.
            p_values = intervals.p_values[0, curve.indices][abs(jacobian).max(axis=0) > 1e-6]
            rows[curve.label] = (np.nan, rank, p_values[0] if len(p_values) == 1 else np.nan)
            continue
        contrasts, gradients = basis.T @ changes, basis.T @ jacobian
        covariance = intervals.covariance[0][np.ix_(curve.indices, curve.indices)]
        statistic = contrasts @ np.linalg.pinv(gradients @ covariance @ gradients.T) @ contrasts
        if np.isfinite(degrees_of_freedom := intervals.degrees_of_freedom):
            p_value = fdtrc(rank, degrees_of_freedom, statistic / rank)
        else:
            p_value = chdtrc(rank, statistic)
        rows[curve.label] = (statistic / rank, rank, p_value)
    index = pd.Index(list(rows), name="curve", dtype=str)
    return pd.DataFrame(list(rows.values()), index, columns=AGE_TEST_COLUMNS)


def _list_curves(solution: MaximumLikelihoodEstimate) -> list[_FittedCurve]:
    """The curves with a free number, except those that are at a bound at every age."""
    likelihood, coordinates = solution.likelihood, solution.optimum.coordinates[0]
    keys, curves = list(likelihood.transforms), []
    for label, ages, predictor in create_age_curves(likelihood):
        indices = [keys.index(key) for key in predictor.get_design_columns(len(ages))]
        if solution.intervals.is_inactive[0, indices].any():
            continue
        # A long step is exact for a linear curve, and avoids cancellation at a distant origin.
        step_size = 1.0 if predictor.is_on_link_scale else 1e-6
        steps = np.diag(step_size * np.isin(np.arange(len(keys)), indices))
        points = np.vstack([coordinates, coordinates + steps])
        values = predictor.compute_link_value(likelihood.decode_points(points[None]))
        values = np.broadcast_to(values, (len(ages), len(points)))
        jacobian = (values[:, 1:] - values[:, :1]) / step_size
        curves.append(_FittedCurve(label, predictor, ages, values[:, 0], jacobian, indices))
    return curves


def _create_age_curve(scenario: Scenario, group: PredictorGroup) -> AgeCurve:
    observed_ages = group.get_covariate("age")
    ages = np.linspace(observed_ages.min(), observed_ages.max(), _CURVE_POINT_COUNT)
    covariates = {"age": ages}
    for name in set(group.covariate_names) - {"age"}:
        values = group.get_covariate(name)
        # A participant's repeated segments are no evidence of a function.
        _, rows = np.unique([group.participant_indices, observed_ages, values], True, axis=1)
        function = fit_age_function(observed_ages[rows], values[rows])
        covariates[name] = function(ages) if function else np.full(len(ages), values.mean())
    fitted = group.predictor
    predictor = LinearPredictor(fitted.spec, fitted.key, fitted.quantity, covariates)
    return AgeCurve(format_parameter_label(scenario, fitted.key), ages, predictor)


def _tabulate_curve(solution: MaximumLikelihoodEstimate, curve: _FittedCurve) -> pd.DataFrame:
    intervals, spec = solution.intervals, curve.predictor.spec
    variances = ((curve.jacobian @ intervals.covariance[0]) * curve.jacobian).sum(axis=1)
    half_width = intervals.quantile * np.sqrt(variances.clip(0))
    if np.isnan(intervals.low[0, curve.indices]).any():  # a slope is at its bound
        half_width = np.nan
    return pd.DataFrame(
        {
            "curve": curve.label,
            "parameter": spec.name,
            "age": curve.ages,
            "estimate": spec.invert_link(curve.link_values),
            "low": spec.invert_link(curve.link_values - half_width),
            "high": spec.invert_link(curve.link_values + half_width),
        }
    )
