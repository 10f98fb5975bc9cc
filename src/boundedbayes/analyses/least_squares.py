"""Least squares and two-stage least squares, with standard errors clustered by participant.

statsmodels gives the same numbers, but it would add 1.2 s of imports to the `regress` command, and
takes three times as long per group (0.43 against 0.13 ms at 60 rows).
"""

from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Floats

MIN_GRAM_DETERMINANT = 1e-10  # of the normalized regressors; below it they are collinear


class LinearFit(NamedTuple):
    """Coefficients and their covariance, which is NaN without residual degrees of freedom."""

    coefficients: Floats
    covariance: Floats

    @property
    def standard_errors(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))


def find_cluster_starts(participant_indices: Array) -> Array:
    """The first row of each participant, in rows that are sorted by participant."""
    return np.flatnonzero(np.diff(participant_indices, prepend=-1))


def has_full_rank(gram: Floats) -> bool:
    """Whether the regressors with the matrix of inner products `gram` are linearly independent."""
    norms = np.sqrt(np.diag(gram))
    return bool(
        norms.all() and np.linalg.det(gram / np.outer(norms, norms)) >= MIN_GRAM_DETERMINANT
    )


def fit_linear_model(
    design: Floats, outcome: Floats, cluster_starts: Array, projected_design: Floats | None = None
) -> LinearFit | None:
    """Regress `outcome` on the rows of `design`. Returns None if they are collinear.

    For two-stage least squares, `projected_design` is the projection of `design` on the
    instruments. With a single cluster, the covariance treats observations as independent.
    """
    projected = design if projected_design is None else projected_design
    degrees_of_freedom, cluster_count = len(outcome) - len(design), len(cluster_starts)
    if degrees_of_freedom < 0 or not has_full_rank(gram := projected @ projected.T):
        return None
    inverse_gram = np.linalg.inv(gram)
    coefficients = inverse_gram @ (projected @ outcome)
    residuals = outcome - coefficients @ design
    if not degrees_of_freedom:
        return LinearFit(coefficients, np.full_like(gram, np.nan))
    if cluster_count == 1:
        return LinearFit(coefficients, inverse_gram * (residuals @ residuals) / degrees_of_freedom)
    # The cluster-robust sandwich estimator, with the CR1 small-sample correction.
    influence = inverse_gram @ np.add.reduceat(projected * residuals, cluster_starts, axis=1)
    correction = cluster_count / (cluster_count - 1) * (len(outcome) - 1) / degrees_of_freedom
    return LinearFit(coefficients, influence @ influence.T * correction)
