"""Detect a covariate that is a function of age, such as its square, and evaluate it at any age."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Polynomial

from boundedbayes._core.array_types import Floats

# Both are fractions of the covariate's SD.
_POLYNOMIAL_TOLERANCE = 0.005
_INTERPOLATION_TOLERANCE = 0.03


def fit_age_function(ages: Floats, values: Floats) -> Callable[[Floats], Floats] | None:
    """The function that maps `ages` to `values`, or None if the data show no such function."""
    distinct_ages, indices = np.unique(ages, return_inverse=True)
    means, sd = np.bincount(indices, values) / np.bincount(indices), values.std()
    if not sd or abs(values - means[indices]).max() > 10 * _POLYNOMIAL_TOLERANCE * sd:
        return None
    is_replicated = 2 * len(distinct_ages) <= len(ages)
    # Without replicated ages, any values fit a polynomial with as many coefficients.
    for degree in range(1, min(4, len(distinct_ages) - (0 if is_replicated else 2))):
        polynomial = Polynomial.fit(ages, values, degree)
        if (values - polynomial(ages)).std() < _POLYNOMIAL_TOLERANCE * sd:
            return lambda new_ages: np.asarray(polynomial(new_ages))
    if is_replicated or _is_interpolable(distinct_ages, means / sd):
        return lambda new_ages: np.interp(new_ages, distinct_ages, means)
    return None


def _is_interpolable(ages: Floats, standardized: Floats) -> bool:
    """Whether each value follows from its neighbors in age, except at a few steps or kinks."""
    if len(ages) < 10:
        return False
    fractions = (ages[1:-1] - ages[:-2]) / (ages[2:] - ages[:-2])
    interpolated = (1 - fractions) * standardized[:-2] + fractions * standardized[2:]
    errors = abs(standardized[1:-1] - interpolated)
    return bool(np.median(errors) < _INTERPOLATION_TOLERANCE and np.mean(errors**2) < 0.15)
