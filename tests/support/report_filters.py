"""The likelihood of one block of reports about two hypotheses, by integration on a grid."""

import numpy as np
from scipy.special import logit, ndtr, ndtri, softmax

_SPACING = 0.05
_GRID = _SPACING * np.arange(-320, 321)  # of the belief's log-odds
_QUANTILES = (np.arange(16)[:, None] + 0.5) / 16
_NODES = np.linspace(-6, 6, 61)[:, None]
_NODE_WEIGHTS = softmax(-(_NODES[:, 0] ** 2) / 2)


def _compute_density(residuals, deviation):
    return np.exp(-0.5 * (residuals / deviation) ** 2) / (deviation * np.sqrt(2 * np.pi))


def integrate_log_likelihood(
    llr,
    reports,
    prior,
    *,
    step,
    alpha,
    update_noise,
    report_noise,
    perseveration=0,
    perseveration_decay=0,
    outlier_rate=0,
    outlier_scale=5,
    evidence_noise=0,
):
    """`reports` are probabilities, rounded to `step` unless it is None. Both noises are positive.

    The result is a sum of log probabilities, and of log densities for exact reports that changed.
    """
    beliefs, margin = logit(prior) + _GRID, step / 2 if step else 1e-9

    def compute_report_likelihood(report, previous, deviation):
        anchor = logit(np.clip(previous, margin, 1 - margin))

        def compute_repeat_probability(intended):
            return perseveration * np.exp(-perseveration_decay * (intended - anchor) ** 2)

        repeated = _NODE_WEIGHTS @ compute_repeat_probability(beliefs + deviation * _NODES)
        if not step:
            density = _compute_density(logit(report) - beliefs, deviation)
            changed = density * (1 - compute_repeat_probability(logit(report)))
            return repeated if report == previous else changed
        bounds = logit(np.clip([[report - margin], [report + margin]], 0, 1))
        low, high = ndtr((bounds - beliefs) / deviation)
        intended = beliefs + deviation * ndtri(low + _QUANTILES * (high - low)).clip(-40, 40)
        changed = (high - low) * (1 - compute_repeat_probability(intended).mean(axis=0))
        return changed + (report == previous) * repeated

    masses, previous, total = (_GRID == 0).astype(float), prior, 0.0
    for evidence, report in zip(llr, reports, strict=True):
        steps, updated = alpha * evidence * np.exp(evidence_noise * _NODES), 0
        for probability, scale in [(1 - outlier_rate, 1), (outlier_rate, outlier_scale)]:
            kernel = (
                _SPACING * _NODE_WEIGHTS @ _compute_density(_GRID - steps, scale * update_noise)
            )
            likelihood = compute_report_likelihood(report, previous, scale * report_noise)
            updated = updated + probability * np.convolve(masses, kernel, "same") * likelihood
        masses, previous, total = updated / updated.sum(), report, total + np.log(updated.sum())
    return total
