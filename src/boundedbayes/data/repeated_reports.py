"""Find the reports about two hypotheses that repeat the previous one."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Floats
from boundedbayes._kernels.fitting.kalman_filter import InitialStateSource
from boundedbayes.data import Reports
from boundedbayes.data.response_scale import TOLERANCE
from boundedbayes.data.sequence_preprocessing import FilterInputs, get_filter_inputs

_MIN_RESOLUTION, _MAX_RESOLUTION = 1e-9, 0.01
_CENSORING_OFFSET = 1e-6  # in log-odds, so that a simulated repeat rounds to the end of the scale


class RepeatInputs(NamedTuple):
    """The per-row arguments of the mixture filter kernel that follow `FilterInputs`, in order."""

    previous_log_odds: Floats  # finite, or NaN within a block that has no report at all
    repeat_density: Floats  # 1 / width of an unchanged report (1 if censored); 0 if it changed


def compute_repeat_inputs(reports: Reports) -> RepeatInputs:
    """Compare each row of preprocessed `reports` with the last report or prior before it.

    A report is unchanged if the previous one lies in the interval that it stands for. On a
    continuous scale that interval has the width of the data's resolution.
    """
    frame, inputs = reports.frame, get_filter_inputs(reports)
    previous = _find_previous_log_odds(frame, inputs)
    width = inputs.bin_width
    if not reports.scales["report"].step:
        width = _compute_resolution_widths(reports)
    with np.errstate(invalid="ignore"):
        # The tolerance assigns a prior on the boundary of two intervals to exactly one of them.
        offset = previous - inputs.observed
        is_inside = abs(offset + TOLERANCE * width) <= width / 2
        is_beyond = inputs.censoring_sign * offset >= -TOLERANCE
    is_censored = inputs.censoring_sign != 0
    repeat_density = np.divide(
        np.where(is_censored, is_beyond, is_inside),
        np.where(is_censored | ~(width > 0), 1.0, width),
    )

    # An infinite prior or report is represented by its censoring limit. Measured from an imputed
    # prior, the smallest change that leaves the end of the scale would be far above 0.
    limits = np.clip(reports.scales["report"].censoring_limits, 1e-15, 1 - 1e-15)
    low, high = np.log(limits / (1 - limits))
    previous = np.nan_to_num(
        previous, neginf=low - _CENSORING_OFFSET, posinf=high + _CENSORING_OFFSET
    )
    is_restart = inputs.state_source != InitialStateSource.PREVIOUS_ROW
    is_blank = frame["report"].isna().groupby(frame["sequence"]).transform("all").to_numpy()
    return RepeatInputs(np.where(is_blank & ~is_restart, np.nan, previous), repeat_density)


def compute_resolution(values: Floats) -> float:
    """The smallest difference between distinct `values` on a continuous scale, within limits."""
    differences = np.diff(np.unique(values[np.isfinite(values)]))
    return float(max(differences.min(initial=_MAX_RESOLUTION), _MIN_RESOLUTION))


def _find_previous_log_odds(frame: pd.DataFrame, inputs: FilterInputs) -> Floats:
    """The preceding row's report, or else the row's prior, or else the last of either before it.

    A specified prior takes precedence over a preceding report, unless that is from trial 0.
    """
    previous = frame["prior_log_odds"]
    if "trial" in frame:
        has_predecessor = (frame["sequence"].diff() == 0) & ~frame["gap"]
        follows_baseline = (frame["trial"].shift() == 0) & (frame["llr"].shift() == 0)
        is_specified = inputs.state_source == InitialStateSource.TASK_PRIOR
        preceding = frame["report_log_odds"].shift()
        previous = preceding.where(has_predecessor & (follows_baseline | ~is_specified)).fillna(
            previous
        )
    is_restart = inputs.state_source != InitialStateSource.PREVIOUS_ROW
    previous = previous.mask(previous.isna() & is_restart, inputs.initial_log_odds)
    return np.asarray(previous.groupby(frame["sequence"]).ffill(), float)


def _compute_resolution_widths(reports: Reports) -> Floats:
    """The resolution of a continuous scale at each row's report, in log-odds."""
    if reports.has_exact_log_odds:
        log_odds = reports.frame["report_log_odds"].to_numpy()
        return np.full(len(log_odds), compute_resolution(log_odds))
    probabilities = reports.frame["report"].to_numpy()
    with np.errstate(divide="ignore"):
        widths = compute_resolution(probabilities) / (probabilities * (1 - probabilities))
    return np.asarray(np.minimum(widths, 1.0))
