"""Whether a fit's values are estimates, and how they are presented if not."""

import numpy as np
import pandas as pd

from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate

OK, NOT_CONVERGED, NOT_IDENTIFIED = "ok", "not converged", "not identified"
_MAX_FAILURE_SHARE = 0.05  # of separate fits; fewer hardly move the median over participants


def count_failures(solution: MaximumLikelihoodEstimate) -> int:
    """The number of searches that did not converge: one per participant, or one in all."""
    has_failed = ~solution.optimum.has_converged
    if solution.is_per_participant:
        has_failed &= solution.likelihood.has_data
    return int(has_failed.sum())


def has_converged(solution: MaximumLikelihoodEstimate) -> bool:
    search_count = solution.likelihood.has_data.sum() if solution.is_per_participant else 1
    return bool(count_failures(solution) <= _MAX_FAILURE_SHARE * search_count)


def describe_failure(solution: MaximumLikelihoodEstimate) -> str:
    scope = f" for {count_failures(solution):,} participants" if solution.is_per_participant else ""
    return (
        f"NOT CONVERGED. The search did not converge{scope}, so there are no estimates: the values "
        "below are where it stopped. Give some parameters a value, remove a `spread`, or start "
        "elsewhere, as in `lam: {free: 2}`."
    )


def describe_unidentified(estimates: pd.DataFrame) -> str:
    labels = ", ".join(estimates.index[estimates["status"] == NOT_IDENTIFIED])
    return f"NOT IDENTIFIED. These data do not determine {labels}, so there are no estimates."


def add_status(
    estimates: pd.DataFrame, solution: MaximumLikelihoodEstimate, is_converged: bool
) -> pd.DataFrame:
    """`estimates`, with the ``status`` of each free parameter."""
    status = np.full(len(estimates), OK if is_converged else NOT_CONVERGED, object)
    if len(estimates):
        status[solution.intervals.is_unidentified.all(axis=0)] = NOT_IDENTIFIED
    return estimates.assign(status=pd.array(status, dtype="str"))


def format_final_values(estimates: pd.DataFrame, *, is_at_chance: bool) -> pd.DataFrame:
    """The table for display in place of the estimates: it has no standard error, interval or p."""
    status = estimates.get("status", pd.Series(NOT_CONVERGED, estimates.index))
    other_status = "no λ fits" if is_at_chance else "not an estimate"
    return pd.DataFrame(
        {"final value": estimates["estimate"], "status": status.replace(OK, other_status)}
    )
