"""Give each agent its value of a parameter."""

from collections.abc import Callable, Mapping
from math import exp
from typing import Any

import numpy as np
lazy from scipy import stats

from boundedbayes._core.array_types import Floats, Keys
from boundedbayes._core.errors import InputError, wrap_user_errors
from boundedbayes._core.random_streams import (
    derive_stream,
    draw_log_normals,
    draw_normals,
    draw_uniforms,
)
from boundedbayes.config.distributions import Parameter, Quantity, list_covariates
from boundedbayes.config.parameter_spec import MAX_LOG_VALUE, ParameterSpec
from boundedbayes.config.splines import compute_spline_basis


@np.errstate(over="ignore", invalid="ignore")  # values that are not finite are refused below
def sample_parameter(
    spec: ParameterSpec, quantity: Quantity, keys: Keys, covariates: Mapping[str, Floats]
) -> Floats:
    """One value per key. The random part depends on the key and name alone, so it is lifelong."""
    parameter = Parameter.from_quantity(quantity)
    for covariate in list_covariates(parameter):
        if np.isnan(covariates[covariate]).any():
            raise InputError(
                f"`{spec.name}` depends on {covariate}, which some agents do not have."
            )
    values = _sample_without_spread(spec, parameter, keys, covariates)
    spec.validate_agent_values(values)
    if parameter.deviations or (parameter.log_linear and parameter.log_linear.spreads):
        deviations = _sum_further_deviations(spec.name, parameter, keys, covariates)
        values = spec.invert_link(spec.apply_link(values) + deviations)
    stream = derive_stream("spread", spec.name)
    if parameter.spread and spec.link == "log":
        median, values = values, draw_log_normals(keys, stream, parameter.spread)
        values *= median
        values.clip(spec.lower, min(spec.upper, exp(MAX_LOG_VALUE)), out=values)
    elif parameter.spread:
        linear = draw_normals(keys, stream)
        linear *= parameter.spread
        linear += spec.apply_link(values)
        values = spec.invert_link(linear)
    return np.broadcast_to(values, len(keys))


def _sum_further_deviations(
    name: str, parameter: Parameter, keys: Keys, covariates: Mapping[str, Floats]
) -> Any:
    """Each agent's random slopes times their covariates, plus `deviations`, on the link scale."""
    total = sum(
        spread * draw_normals(keys, derive_stream("deviation", name, label))
        for label, spread in parameter.deviations.items()
    )
    if curve := parameter.log_linear:
        for covariate, spread in curve.spreads.items():
            slopes = spread * draw_normals(keys, derive_stream("random_slope", name, covariate))
            total = total + slopes * curve.compute_slope_basis(covariate, covariates)
    return total


def _sample_without_spread(
    spec: ParameterSpec, parameter: Parameter, keys: Keys, covariates: Mapping[str, Floats]
) -> Floats:
    if parameter.value is not None:
        return np.array(float(parameter.value))
    if parameter.by_age:
        ages, values = zip(*sorted(parameter.by_age.items()), strict=True)
        return np.asarray(np.interp(covariates["age"], ages, values))
    if knots := parameter.knot_values:
        basis = compute_spline_basis(list(knots), covariates["age"])
        return spec.invert_link((basis * spec.apply_link(list(knots.values()))).sum(axis=1))
    if parameter.log_linear:
        return spec.invert_link(parameter.log_linear.compute_linear_predictor(covariates))
    if parameter.column:
        return covariates[parameter.column]
    if parameter.function:
        return _apply_function(spec.name, parameter.function, covariates["age"])
    quantiles = draw_uniforms(keys, derive_stream("parameter", spec.name))
    if parameter.uniform:
        low, high = parameter.uniform
        return low + (high - low) * quantiles
    if parameter.choice:
        indices = (quantiles * len(parameter.choice)).astype(int)
        return np.asarray(np.take(parameter.choice, indices))
    return _sample_truncated(spec, parameter, quantiles)


def _apply_function(name: str, function: Callable[[float], float], ages: Floats) -> Floats:
    distinct_ages, inverse = np.unique(ages, return_inverse=True)
    with wrap_user_errors(f"The function for `{name}`"):
        return np.array([float(function(age)) for age in distinct_ages.tolist()])[inverse]


def _sample_truncated(spec: ParameterSpec, parameter: Parameter, quantiles: Floats) -> Floats:
    (form,) = parameter.forms
    first, second = map(float, getattr(parameter, form))
    constructors: dict[str, Callable[[], Any]] = {
        "normal": lambda: stats.norm(first, second),
        "lognormal": lambda: stats.lognorm(second, scale=np.exp(min(first, MAX_LOG_VALUE))),
        "beta": lambda: stats.beta(first, second),
        "gamma": lambda: stats.gamma(first, scale=second),
    }
    distribution = constructors[form]()
    low, high = distribution.cdf([spec.lower, spec.upper])
    if not high - low > 0.01:
        raise InputError(
            f"Over 99% of the {form} distribution of `{spec.name}` lies outside its range, "
            f"{spec.lower:g} to {spec.upper:g}."
        )
    values = distribution.ppf(low + (high - low) * quantiles)
    return np.asarray(np.clip(values, spec.lower, spec.upper))
