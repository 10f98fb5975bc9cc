"""The default treatment of the ends of a response scale in a least-squares regression.

Excluding rows by their prior, a regressor, does not bias the estimates. Excluding them by their
report does: on a 3-point scale it leaves only reports of 0.5.
"""

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes.data import Reports, ResponseScale
from boundedbayes.data.belief_columns import compute_log_odds


def find_censored_priors(reports: Reports) -> Bools:
    """A mask of the rows of the frame whose prior is only known to be beyond a limit."""
    frame = reports.frame
    if reports.has_exact_log_odds:
        return np.isinf(frame["prior_log_odds"].to_numpy())
    prior, previous_report = frame["prior"].to_numpy(), frame["report"].shift().to_numpy()
    is_continuation = np.diff(frame["sequence"].to_numpy(), prepend=-1) == 0
    is_previous_report = is_continuation & (prior == previous_report) & ("trial" in frame)
    return np.where(
        is_previous_report,
        reports.scales["report"].find_censored(prior),
        reports.scales.get("prior", ResponseScale()).find_censored(prior),
    )


def impute_end_reports(log_odds: Floats, is_included: Bools, scale: ResponseScale) -> list[str]:
    """Replace infinite `log_odds` in place by the midpoint of the end's interval. Returns notes."""
    if not scale.step or not (is_end := np.isinf(log_odds) & is_included).any():
        return []
    lower, upper = scale.compute_intervals(np.array([0.0, 1.0]))
    low, high = midpoints = (lower + upper) / 2
    log_odds[is_end] = compute_log_odds(midpoints)[(log_odds[is_end] > 0).astype(int)]
    return [
        f"{is_end.sum():,} reports of exactly 0 or 1 count as {low:.4g} or {high:.4g}, the "
        "midpoint of the interval that rounds to them."
    ]
