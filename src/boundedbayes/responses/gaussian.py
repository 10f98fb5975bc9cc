"""Responses on a continuous scale, which may be rounded or censored."""

from math import log, tau
from typing import NamedTuple

import numpy as np
lazy from scipy.special import log_ndtr

from boundedbayes._core.array_types import Floats

MIN_VARIANCE = 1e-10
"""Added to the variance of a response, which keeps its density finite without noise."""
_ROUNDING_BLUR = 0.01  # the minimum SD of a rounded response's noise, in interval widths


class ResponseInterval(NamedTuple):
    """Where each response lies. Equal bounds are an exact value; an infinite bound is censored."""

    lower: Floats
    upper: Floats


class ConditionedNormal(NamedTuple):
    """A response's log density, and what it implies for a variable x that is jointly normal.

    If c is the covariance of x with the unrounded response, the mean of x increases by
    c·`mean_factor`, and its variance decreases by c²·`variance_factor`.
    """

    log_density: Floats
    mean_factor: Floats
    variance_factor: Floats


def compute_interval_log_probability(
    mean: Floats, deviation: Floats, responses: ResponseInterval
) -> Floats:
    """Under a normal distribution: the log density of a value, or the log mass of an interval."""
    scale = np.sqrt(deviation**2 + MIN_VARIANCE)
    lower, upper = (responses.lower - mean) / scale, (responses.upper - mean) / scale
    log_probability = -0.5 * lower**2 - np.log(scale) - 0.5 * log(tau)
    if (is_interval := responses.lower != responses.upper).any():
        lower, upper = lower[is_interval], upper[is_interval]
        # Reflect into the lower tail, where the distribution function keeps its digits.
        is_reflected = lower > -upper
        log_outer = log_ndtr(np.where(is_reflected, -lower, upper))
        log_inner = log_ndtr(np.where(is_reflected, -upper, lower))
        ratio = np.minimum(log_inner - log_outer, -1e-300)
        log_probability[is_interval] = log_outer + np.log(-np.expm1(ratio))
    return np.asarray(log_probability)


def condition_on_interval(
    mean: Floats, variance: Floats, responses: ResponseInterval
) -> ConditionedNormal:
    """Condition a normal distribution on each response, whose bounds may be equal or infinite.

    The probability of a finite interval is divided by its width, so that rounded and exact
    responses have the same units.
    """
    width = responses.upper - responses.lower
    width = np.where(width < np.inf, width, 0.0)
    deviation = np.sqrt(variance + (_ROUNDING_BLUR * width) ** 2)
    log_mass = compute_interval_log_probability(mean, deviation, responses)
    scale = np.sqrt(deviation**2 + MIN_VARIANCE)
    shift, shrinkage = _compute_moments(responses, mean, scale, log_mass)
    log_density = log_mass - np.log(np.where(width > 0, width, 1.0))
    return ConditionedNormal(log_density, shift / scale, shrinkage / scale**2)


def _compute_moments(
    responses: ResponseInterval, mean: Floats, scale: Floats, log_mass: Floats
) -> tuple[Floats, Floats]:
    """The mean of each standardised response given its interval, and 1 minus its variance."""
    lower, upper = ((bound - mean) / scale for bound in responses)
    is_exact = responses.lower == responses.upper
    if is_exact.all():
        return lower, np.ones(len(lower))
    with np.errstate(all="ignore"):  # an infinite bound has no density
        at_lower, at_upper = (np.exp(-(z**2 + log(tau)) / 2 - log_mass) for z in (lower, upper))
        shift = np.nan_to_num(at_lower - at_upper).clip(lower, upper)
        edges = np.nan_to_num(upper * at_upper) - np.nan_to_num(lower * at_lower)
        shrinkage = np.nan_to_num(shift**2 + edges, nan=1.0).clip(0, 1)

    nearest = np.zeros(len(lower)).clip(lower, upper)
    is_far = is_exact | (np.abs(nearest) > 1e3)  # where the terms above cancel
    return np.where(is_far, nearest, shift), np.where(is_far, 1.0, shrinkage)
