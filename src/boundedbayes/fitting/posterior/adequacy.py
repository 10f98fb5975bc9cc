"""Warnings about a converged posterior: what the prior determines, and what pooling hides."""

import numpy as np

from boundedbayes.fitting.posterior.sampler import PosteriorSample

_MIN_RETAINED_VARIANCE = 0.5  # of the prior's, along a direction that the data say little about
_MIN_LOADING = 0.25
_MIN_CLUSTER_COUNT = 8
_MAX_SD_RATIO = 1.5


def list_prior_dominated_labels(sample: PosteriorSample) -> list[str]:
    """The parameters in a direction along which the posterior is nearly as wide as the prior."""
    if sample.density.is_per_participant:
        return []
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.scores[0].T)))
    loadings = (axes[:, variances > _MIN_RETAINED_VARIANCE] ** 2).sum(axis=1)
    return [sample.density.prior.labels[index] for index in np.flatnonzero(loadings > _MIN_LOADING)]


def list_posterior_warnings(sample: PosteriorSample) -> list[str]:
    warnings = []
    if labels := list_prior_dominated_labels(sample):
        subject = "it" if len(labels) == 1 else "them, alone or in combination"
        warnings.append(
            f"These data have little information about {', '.join(labels)}: the prior determines "
            f"{subject}. Check that the conclusions hold under other `priors`."
        )
    if labels := _list_overconfident_labels(sample):
        warnings.append(
            f"Participants differ more than this model allows, so the intervals of "
            f"{', '.join(labels)} are too narrow. Add a `spread`."
        )
    return warnings


def _list_overconfident_labels(sample: PosteriorSample) -> list[str]:
    """The parameters whose SD over resampled participants is well above their posterior SD.

    The former is the infinitesimal jackknife's: a participant's influence on a posterior mean is
    the posterior covariance of the parameter with that participant's log-likelihood.
    """
    likelihood = sample.density.likelihood
    if sample.density.is_per_participant or likelihood.is_anonymous:
        return []
    if np.count_nonzero(likelihood.has_data) < _MIN_CLUSTER_COUNT:
        return []
    deviations = sample.scores[0] - sample.scores[0].mean(axis=0)
    influences = sample.log_likelihood[likelihood.has_data] @ deviations / len(deviations)
    jackknife_sds = np.sqrt(len(influences) * influences.var(axis=0))
    is_too_narrow = jackknife_sds > _MAX_SD_RATIO * deviations.std(axis=0)
    return [sample.density.prior.labels[index] for index in np.flatnonzero(is_too_narrow)]
