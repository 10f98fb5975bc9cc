"""Test whether responses follow the evidence more than chance allows, whatever the model."""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.fitting.checks.replication import ParameterDraws, Replicator
from boundedbayes.fitting.checks.responses import EvidenceContrast

MAX_CRITICAL_Z = 2.576  # one-sided p = 0.005, for each of at most two tests
_MAX_Z = 30.0
_MIN_RESIDUAL_VARIANCE = 1e-12
_MIN_CLUSTER_COUNT = 4
_REPLICATE_COUNT = 5


class ChanceResult(NamedTuple):
    """The z score that is most favorable to learning, and whether responses oppose the evidence."""

    z_score: float
    is_reversed: bool


def detect_chance_responding(replicator: Replicator) -> ChanceResult | None:
    """None if the responses follow the evidence, or if the design cannot show whether they do.

    The critical z is that of BIC, √ln(n), up to `MAX_CRITICAL_Z`: with few responses, a stricter
    test would miss real learners.
    """
    response_count = replicator.design.likelihood.response_count
    critical_z = min(sqrt(log(max(response_count, 2))), MAX_CRITICAL_Z)
    z_scores = _compute_z_scores(replicator, replicator.primary.observed)
    if not z_scores or max(z_scores) > critical_z:
        return None
    is_reversed = min(z_scores) < -critical_z
    if is_reversed and _is_reversal_modeled(replicator, critical_z):
        return None
    return ChanceResult(max(z_scores), is_reversed)


def describe_chance_responding(result: ChanceResult, reversal_causes: str) -> str:
    """One line that says that no λ fits, and why that may be."""
    other_causes = "participants guessed, or the rows were shuffled against their stimuli"
    if result.is_reversed:
        finding = "go against the evidence, so the fit is no better than chance"
        causes = f"{reversal_causes}; less likely, {other_causes}"
    else:
        finding = "follow the evidence no better than chance"
        causes = f"{other_causes}; or, for some participants, {reversal_causes}"
    return (
        f"No λ fits these data: the responses {finding} (z = {result.z_score:.1f}). "
        f"Likely causes: {causes}."
    )


def _is_reversal_modeled(replicator: Replicator, critical_z: float) -> bool:
    """Whether the fitted rule itself opposes the evidence, as a negative weight does."""
    draws = ParameterDraws(replicator.design.coordinates[:, None], [])
    replicates = replicator.iterate_replicates(draws, _REPLICATE_COUNT, seed=0)
    z_scores = [min(_compute_z_scores(replicator, each[0]), default=0) for each in replicates]
    return bool(np.median(z_scores) < -critical_z)


def _compute_z_scores(replicator: Replicator, values: Array) -> list[float]:
    usable, contrasts = replicator.design.dataset.usable, replicator.primary.list_contrasts(values)
    z_scores = (_test_contrast(contrast, usable) for contrast in contrasts)
    return [z_score for z_score in z_scores if z_score is not None]


def _test_contrast(contrast: EvidenceContrast, usable: Bools) -> float | None:
    """The cluster-robust test of the slope of responses on evidence, as a z score.

    The regression has an intercept for each outcome, and a common slope on the baseline. The result
    is None if the evidence does not vary, or if there are too few clusters.
    """
    responses, evidence, baseline = (_center_columns(array[usable]) for array in contrast[:3])
    if (baseline_norm := np.vdot(baseline, baseline)) > _MIN_RESIDUAL_VARIANCE * len(baseline):
        responses -= np.vdot(baseline, responses) / baseline_norm * baseline
        evidence -= np.vdot(baseline, evidence) / baseline_norm * baseline
    _, clusters = np.unique(contrast.cluster_indices[usable], return_inverse=True)
    leverages = np.bincount(clusters, (evidence**2).sum(axis=1))
    information = leverages.sum()
    if information <= _MIN_RESIDUAL_VARIANCE * len(evidence) or len(leverages) < _MIN_CLUSTER_COUNT:
        return None
    slope = np.vdot(evidence, responses) / information
    scores = np.bincount(clusters, (evidence * (responses - slope * evidence)).sum(axis=1))
    # Dividing by 1 − leverage removes the bias of residuals in influential clusters (CR2).
    variance = (scores**2 / np.maximum(1 - leverages / information, 1e-6)).sum()
    t_statistic = slope * information / sqrt(variance + _MIN_RESIDUAL_VARIANCE)
    tail_probability = stdtr(len(leverages) - 1, -abs(t_statistic))
    return float(np.sign(t_statistic) * min(-ndtri(tail_probability), _MAX_Z))


def _center_columns(array: Floats) -> Floats:
    """`array` minus the mean of each column, with 0 in place of NaN."""
    is_known = ~np.isnan(array)
    means = array.sum(axis=0, where=is_known) / np.maximum(is_known.sum(axis=0), 1)
    centered: Floats = np.where(is_known, array - means, 0.0)
    return centered
