"""The probability of a confidence rating given its response, from histograms of certainty.

A rating and its response share a latent belief, so each replicate is weighted by its probability
of that response. Lapses and perseveration change this probability only through how the intended
output differs from the response. The histograms are kept by that *mismatch class*, so these
parameters, like the rating's bias and noise, need no new simulation.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.fitting.concept.simulated.grid import SegmentWeights
from boundedbayes.fitting.concept.simulated.recorded_trials import RatedTrials
from boundedbayes.fitting.likelihood import LearnerValues, get_batch_shape
from boundedbayes.responses.confidence import ConfidenceRating
from boundedbayes.responses.gaussian import ResponseInterval

BIN_COUNT = 51
_MAX_MISMATCHES = 2  # more mismatches among the "yes" or the "no" items are weighted as this many
_BIN_CERTAINTIES = np.linspace(0, 1, BIN_COUNT)
_CONFIDENCE_MODEL = ConfidenceRating()


def count_mismatch_classes(*, has_feedback: bool) -> int:
    return (_MAX_MISMATCHES + 1) ** 2 if has_feedback else 2


def compute_class_weights(intended: Floats, responses: Ints, *, has_feedback: bool) -> Floats:
    """Each replicate's probability of each mismatch class, as (classes, responses, replicates).

    Class 0 is the response itself. Under `predict`, class 1 is any other output.
    """
    if not has_feedback:
        matches = intended.T[responses]
        return np.array([matches, np.maximum(1 - matches, 0)])
    outputs = np.arange(intended.shape[1])
    yes_mismatches = np.bitwise_count(responses[:, None] & ~outputs).clip(max=_MAX_MISMATCHES)
    no_mismatches = np.bitwise_count(~responses[:, None] & outputs).clip(max=_MAX_MISMATCHES)
    classes = yes_mismatches + (_MAX_MISMATCHES + 1) * no_mismatches
    class_indices = np.arange(count_mismatch_classes(has_feedback=True))
    return np.asarray((classes == class_indices[:, None, None]).astype(float) @ intended.T)


def sum_certainty_histograms(certainties: Floats, class_weights: Floats) -> Floats:
    """Bin `certainties`, of shape (responses, replicates), as (responses, classes, bins).

    Each is split between its two nearest bins, which preserves its mean.
    """
    positions = certainties.clip(0, 1) * (BIN_COUNT - 1)
    lower_bins = np.minimum(positions.astype(np.intp), BIN_COUNT - 2)
    upper_shares = (positions - lower_bins).ravel()
    indices = (lower_bins + BIN_COUNT * np.arange(len(certainties))[:, None]).ravel()
    size = len(certainties) * BIN_COUNT
    histograms = [
        np.bincount(indices, weights * (1 - upper_shares), size)
        + np.bincount(indices + 1, weights * upper_shares, size)
        for weights in class_weights.reshape(len(class_weights), -1)
    ]
    return np.reshape(histograms, (len(class_weights), -1, BIN_COUNT)).swapaxes(0, 1)


def compute_class_likelihoods(
    rated: RatedTrials, if_intended: Floats, if_not_intended: Floats, *, has_feedback: bool
) -> Floats:
    """The probability of each response in each class, as (trials, classes, points).

    The arguments are the probabilities of a row's event if it was and was not intended.
    """
    if not has_feedback:
        return np.stack([if_intended, if_not_intended], axis=1)
    class_indices = np.arange(count_mismatch_classes(has_feedback=True))[:, None]
    no_mismatches, yes_mismatches = np.divmod(class_indices, _MAX_MISMATCHES + 1)
    yes_counts = np.bitwise_count(rated.responses).astype(int)[:, None, None]
    no_counts = rated.item_counts[:, None, None] - yes_counts
    kept_yes, added_yes = if_intended[:, None], if_not_intended[:, None]
    return np.asarray(
        kept_yes ** np.maximum(yes_counts - yes_mismatches, 0)
        * added_yes**yes_mismatches
        * (1 - added_yes) ** np.maximum(no_counts - no_mismatches, 0)
        * (1 - kept_yes) ** no_mismatches
    )


def score_ratings(
    rated: RatedTrials,
    trial_offsets: Array,
    histograms: Array,
    segment_weights: Iterable[SegmentWeights],
    *,
    class_likelihoods: Floats,
    prior_mass: Floats,
    values: LearnerValues,
) -> Floats:
    """The log probability of each rating given its response, as (trials, points).

    Segment ``s`` has the trials ``trial_offsets[s]:trial_offsets[s + 1]`` of `rated`. Each trial's
    `prior_mass` is spread evenly over the bins, so that no rating is impossible.
    """
    terms = np.empty((len(rated.lower), get_batch_shape(values)[1]))
    segments = zip(pairwise(trial_offsets), segment_weights, strict=True)
    for segment, ((start, stop), weights) in enumerate(segments):
        if start == stop:
            continue
        trials = slice(start, stop)
        by_class = weights.interpolate_entries(histograms, rated.query_indices[trials])
        mass = np.einsum("tcbp,tcp->tbp", by_class, class_likelihoods[trials])
        mass += prior_mass[trials, None, None] / BIN_COUNT
        names = [name for name in ConfidenceRating.list_parameter_names() if name in values]
        densities = _compute_bin_densities(
            ResponseInterval(rated.lower[trials], rated.upper[trials]),
            {name: values[name][segment] for name in names},
        )
        probabilities = np.einsum("tbp,tbp->tp", mass, densities) / mass.sum(axis=1)
        terms[trials] = np.log(probabilities + 1e-300)
    return terms


def _compute_bin_densities(ratings: ResponseInterval, values: dict[str, Floats]) -> Floats:
    """The density or mass of each rating at each bin's certainty, as (ratings, bins, points)."""
    settings, inverse = np.unique(list(values.values()), axis=1, return_inverse=True)
    shape = (len(ratings.lower), BIN_COUNT, settings.shape[1])

    def flatten_array(array: Floats) -> Floats:
        return np.broadcast_to(array, shape).ravel()

    certainties = flatten_array(_BIN_CERTAINTIES[:, None])
    specified = dict(zip(values, map(flatten_array, settings), strict=True))
    log_densities = _CONFIDENCE_MODEL.compute_log_probability(
        certainties,
        ResponseInterval(*(flatten_array(bound[:, None, None]) for bound in ratings)),
        ParameterValues(len(certainties), specified),
    )
    return np.asarray(np.exp(log_densities).reshape(shape)[..., inverse.ravel()])
