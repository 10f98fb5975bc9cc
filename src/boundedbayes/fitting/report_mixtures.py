"""Condition a mixture of normal beliefs on a report. The kernel's twin is mixture_steps.pxd."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.responses.choice import PERSEVERATION
from boundedbayes.responses.gaussian import MIN_VARIANCE, ResponseInterval, condition_on_interval
from boundedbayes.responses.probability_report import MAX_PERSEVERATION, PERSEVERATION_DECAY

_MIN_WEIGHT = 1e-250  # absorbs cancellation between terms


class WeightedNormal(NamedTuple):
    """A normal distribution of each agent's log-odds, with the weight `sign`·exp(`log_weight`)."""

    log_weight: Floats
    mean: Floats
    variance: Floats
    sign: float = 1.0


class IntendedReport(NamedTuple):
    """The moments of the log-odds that an agent intends to report."""

    mean: Floats
    variance: Floats
    covariance: Floats  # with the belief


class RecordedReports(NamedTuple):
    """One report per agent. The last two fields are those of `RepeatInputs`."""

    is_scored: Bools
    intervals: ResponseInterval
    previous_log_odds: Floats
    repeat_density: Floats


def condition_on_reports(
    belief: WeightedNormal,
    intended: IntendedReport,
    reports: RecordedReports,
    parameters: ParameterValues,
) -> list[WeightedNormal]:
    """Terms whose sum is `belief` times the likelihood of each scored report."""
    unrepeated = _condition_on_intervals(belief, intended, reports)
    if (probability := parameters.get_specified(PERSEVERATION)) is None:
        return [unrepeated]
    # Multiplying by the probability of a repeat is like observing the previous report with noise.
    decay = parameters.get_values(PERSEVERATION_DECAY)
    shrinkage = 1 / (1 + 2 * decay * (intended.variance + MIN_VARIANCE))
    distance = intended.mean - reports.previous_log_odds
    with np.errstate(divide="ignore"):
        log_probability = np.log(np.minimum(probability, MAX_PERSEVERATION) * reports.is_scored)
        log_repeat_density = np.log(reports.repeat_density)
    precision = 2 * decay * shrinkage
    repeated = WeightedNormal(
        belief.log_weight + log_probability + (np.log(shrinkage) - precision * distance**2) / 2,
        belief.mean - precision * intended.covariance * distance,
        belief.variance - precision * intended.covariance**2,
    )
    unchanged = repeated._replace(log_weight=repeated.log_weight + log_repeat_density)
    if parameters.get_specified(PERSEVERATION_DECAY) is None:
        log_weight = unrepeated.log_weight + np.log1p(-np.exp(log_probability))
        return [unrepeated._replace(log_weight=log_weight), unchanged]
    intended = IntendedReport(
        reports.previous_log_odds + shrinkage * distance,
        shrinkage * (intended.variance + MIN_VARIANCE) - MIN_VARIANCE,
        shrinkage * intended.covariance,
    )
    intended = intended._replace(variance=np.maximum(intended.variance, 0.0))
    suppressed = _condition_on_intervals(repeated, intended, reports)._replace(sign=-1.0)
    return [unrepeated, suppressed, unchanged]


def merge_terms(
    terms: Sequence[WeightedNormal], slot_indices: Sequence[Array], slot_count: int
) -> tuple[list[WeightedNormal], Floats]:
    """Each slot's terms as one normal with a normalized weight, and the log of the total weight."""
    if len(terms) == 1:
        (term,) = terms
        return [term._replace(log_weight=np.zeros(len(term.mean)))], term.log_weight
    log_weights, means, variances, signs = map(np.array, zip(*terms, strict=True))
    maximum = log_weights.max(axis=0)
    weights = signs[:, None] * np.exp(log_weights - maximum)
    slots, total = [], np.maximum(weights.sum(axis=0), _MIN_WEIGHT)
    for slot in range(slot_count):
        selected = weights * (np.array(slot_indices) == slot)
        slot_weight = np.maximum(selected.sum(axis=0), _MIN_WEIGHT if slot == 0 else 0.0)
        selected /= np.where(slot_weight > _MIN_WEIGHT, slot_weight, np.inf)
        mean = (selected * means).sum(axis=0)
        variance = (selected * (variances + (means - mean) ** 2)).sum(axis=0)
        with np.errstate(divide="ignore"):
            slots.append(WeightedNormal(np.log(slot_weight / total), mean, variance.clip(0)))
    return slots, np.log(total) + maximum


def _condition_on_intervals(
    belief: WeightedNormal, intended: IntendedReport, reports: RecordedReports
) -> WeightedNormal:
    conditioned = condition_on_interval(intended.mean, intended.variance, reports.intervals)
    covariance = np.where(reports.is_scored, intended.covariance, 0.0)
    return WeightedNormal(
        belief.log_weight + np.where(reports.is_scored, conditioned.log_density, 0.0),
        belief.mean + covariance * conditioned.mean_factor,
        np.maximum(belief.variance - covariance**2 * conditioned.variance_factor, 0.0),
    )
