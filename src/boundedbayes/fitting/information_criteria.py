"""AIC and BIC as sums over participants, from which their differences get standard errors."""

from math import log
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.refitting import score_participants
from boundedbayes.fitting.summary_tables import find_dependent_participants


class CriterionTerms(NamedTuple):
    """The term of each participant with data. A joint fit's penalty is divided equally."""

    log_likelihood: Floats
    aic: Floats
    bic: Floats


def compute_criterion_terms(solution: MaximumLikelihoodEstimate) -> CriterionTerms:
    likelihood, values = solution.likelihood, score_participants(solution).log_likelihoods
    if solution.is_per_participant:
        masks = (find_dependent_participants(likelihood, key) for key in likelihood.transforms)
        counts = sum(masks, np.zeros(likelihood.participant_count))[likelihood.has_data]
        penalties = counts * np.log(likelihood.row_counts[likelihood.has_data])
    else:
        counts = np.full(len(values), len(likelihood.transforms) / len(values))
        penalties = np.full(len(values), compute_bic_penalty(solution) / len(values))
    return CriterionTerms(values, 2 * (counts - values), penalties - 2 * values)


def compute_bic_penalty(solution: MaximumLikelihoodEstimate) -> float:
    """The penalty of a joint fit, with each parameter's own effective sample size.

    The information about a parameter that has a random effect grows with the participants, and
    about any other with the responses.
    """
    likelihood = solution.likelihood
    random_keys = {
        key
        for predictor in likelihood.predictors
        for key in predictor.transforms
        if predictor.has_random_effect and likelihood.has_participant_effects
    }
    fixed_count = len(likelihood.transforms) - len(random_keys)
    participant_count = np.count_nonzero(likelihood.has_data)
    return len(random_keys) * log(participant_count) + fixed_count * log(likelihood.response_count)
