"""Operations on a trial's log-likelihood that several rules share."""

import numpy as np

from boundedbayes._core.array_types import Bools, Floats

_TIE_TOLERANCE = 1e-9  # in log-likelihood, for rounding error in sums of counts


def find_favored_hypotheses(log_likelihood: Floats) -> Bools:
    """The mask of each agent's hypotheses of maximum likelihood, given that its maximum is 0."""
    return log_likelihood > -_TIE_TOLERANCE


def temper_log_likelihood(log_likelihood: Floats, exponent: Floats) -> Floats:
    """Multiply in place by each agent's `exponent`. A value of -inf is kept, whatever its sign."""
    is_possible = log_likelihood > -np.inf
    return np.multiply(log_likelihood, exponent[:, None], out=log_likelihood, where=is_possible)
