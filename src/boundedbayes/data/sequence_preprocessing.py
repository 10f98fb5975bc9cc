"""Determine the initial belief, censoring and rounding of each row of reports or choices.

The result is the dataset with one added column per field of `FilterInputs`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, log_ndtr

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes._core.errors import InputError
from boundedbayes._core.frames import create_frame
from boundedbayes._kernels.fitting.kalman_filter import InitialStateSource
from boundedbayes.data import Choices, Dataset, Reports, RowUsage
from boundedbayes.data.belief_columns import compute_log_odds
from boundedbayes.data.repeated_priors import PRIOR_TOLERANCE
from boundedbayes.data.response_scale import TOLERANCE, ResponseScale

IS_PREDICTABLE_COLUMN = "_is_predictable"  # whether the model's belief at the row is defined
_MIN_MARGIN = 1e-15  # keeps the log-odds of a censoring limit finite

type TaskLogOdds = float | Floats | None
"""The task prior: one for all rows, one per row of the frame, or None if it is unknown."""


class FilterInputs(NamedTuple):
    """The per-row arguments of the Kalman filter kernel, in order."""

    state_source: Array  # an `InitialStateSource`
    initial_log_odds: Floats
    initial_variance: Floats
    llr: Floats
    observed: Floats  # the reported log-odds or the choice; NaN in an unusable row
    censoring_sign: Array  # +1 or −1 at an end of the scale, otherwise 0
    bin_width: Floats  # of a rounded report, in log-odds


class _RowMasks(NamedTuple):
    is_sequence_start: Bools
    is_baseline: Bools  # trial 0, before any evidence
    is_first_evidence: Bools
    is_after_gap: Bools

    @property
    def has_predecessor(self) -> Bools:
        return ~self.is_sequence_start & ~self.is_after_gap


def get_filter_inputs(dataset: Dataset) -> FilterInputs:
    return FilterInputs(*(get_filter_input(dataset, name) for name in FilterInputs._fields))


def get_filter_input(dataset: Dataset, name: str) -> Array:
    """One field of `FilterInputs`."""
    return dataset.frame[f"_{name}"].to_numpy()


def preprocess_reports(reports: Reports, task_log_odds: TaskLogOdds, ends: float | None) -> Reports:
    """`task_log_odds` is the task prior. Reports within `ends` of 0 or 1 are censored."""
    frame, masks, notes = reports.frame, _classify_rows(reports.frame), list(reports.notes)
    llr, report = frame["llr"].to_numpy(), frame["report"].to_numpy()
    report_log_odds = frame["report_log_odds"].to_numpy()
    initial, is_specified = _find_initial_log_odds(reports, masks, task_log_odds, notes)

    # After missing evidence the belief is undefined, until a report or a specified prior resets it.
    follows_missing_llr = masks.has_predecessor & np.isnan(_shift_rows(llr))
    is_break = masks.is_first_evidence | masks.is_after_gap | follows_missing_llr
    is_defined = _find_last_true_index(~np.isnan(initial)) >= _find_last_true_index(is_break)
    is_restart = is_defined & (is_break | ~_shift_rows(is_defined))
    state_source = np.select(
        [is_specified, is_restart & masks.is_first_evidence, is_restart],
        [
            InitialStateSource.TASK_PRIOR,
            InitialStateSource.PRIOR_REPORT,
            InitialStateSource.LATER_REPORT,
        ],
        InitialStateSource.PREVIOUS_ROW,
    )
    is_certain = _find_certain_rows(llr, is_specified | masks.is_sequence_start)
    usage, usable = RowUsage.from_frame(reports.table, reports.frame).exclude_rows(
        {
            "before any evidence (trial 0)": masks.is_baseline,
            "with no report": np.isnan(report),
            "with no llr": np.isnan(llr),
            "with no prior and no earlier report to go on from": ~is_defined,
            "at or after evidence that rules out a bag": is_certain,
        }
    )
    inputs = FilterInputs(
        state_source=state_source,
        initial_log_odds=np.where(state_source == InitialStateSource.PREVIOUS_ROW, np.nan, initial),
        initial_variance=np.zeros(len(frame)),
        llr=np.where(np.isinf(llr), 0.0, llr),
        observed=report_log_odds.copy(),
        censoring_sign=np.zeros(len(frame), np.int8),
        bin_width=np.zeros(len(frame)),
    )
    scales = {name: scale.censor_margin(ends) for name, scale in reports.scales.items()}
    notes += _apply_censoring(inputs, usable, scales)
    if scales["report"].step:
        _apply_rounding(inputs, report, report_log_odds, scales["report"])
    reports = replace(reports, scales=scales)
    inputs.observed[~usable] = np.nan
    is_predictable = is_defined & ~masks.is_baseline & np.isfinite(llr) & ~is_certain
    return _attach_filter_inputs(reports, inputs, is_predictable, usable, usage, notes)


def preprocess_choices(choices: Choices, task_log_odds: TaskLogOdds) -> Choices:
    frame, masks, notes = choices.frame, _classify_rows(choices.frame), list(choices.notes)
    llr, response = frame["llr"].to_numpy(), frame["response"].to_numpy()
    is_reset, is_continuation = masks.is_first_evidence, ~masks.is_sequence_start
    if "prior" in frame:
        prior = frame["prior"].to_numpy()
        previous_prior = _shift_rows(prior)
        has_changed = is_continuation & (abs(prior - previous_prior) > PRIOR_TOLERANCE)
        # In a table with reports, a changing prior is the previous report. Otherwise each row with
        # a prior is an independent problem.
        if has_changed.any() and "report" not in choices.table:
            is_reset = is_reset | ~np.isnan(prior)
        prior = np.where(np.isnan(prior) & is_continuation, previous_prior, prior)
        initial = compute_log_odds(prior)
    else:
        initial = np.full(len(frame), _require_task_prior(task_log_odds, choices, notes))
    has_new_prior = is_reset & ~masks.is_first_evidence & ~np.isnan(initial)
    is_break = (
        np.isnan(llr) | (masks.is_after_gap & ~has_new_prior) | (is_reset & np.isnan(initial))
    )
    is_defined = _find_last_true_index(is_break) < _find_last_true_index(is_reset)
    is_defined &= ~masks.is_baseline
    increments = np.where(is_reset, llr + np.where(np.isinf(llr), 0, initial), llr)
    is_impossible = _find_certain_rows(np.where(increments > 0, increments, 0), is_reset)
    is_impossible &= _find_certain_rows(np.where(increments < 0, increments, 0), is_reset)
    is_impossible |= is_reset & np.isinf(llr) & (llr == -initial)
    usage, usable = RowUsage.from_frame(choices.table, choices.frame).exclude_rows(
        {
            "before any evidence (trial 0)": masks.is_baseline,
            "with no response": np.isnan(response),
            "with the prior or some of the block's evidence unknown": ~is_defined,
            "at or after evidence that rules out both bags": is_impossible,
        }
    )
    zeros = np.zeros(len(frame))
    inputs = FilterInputs(
        state_source=np.where(
            is_reset, InitialStateSource.TASK_PRIOR, InitialStateSource.PREVIOUS_ROW
        ),
        initial_log_odds=initial,
        initial_variance=zeros,
        # A certain prior is equivalent to decisive evidence.
        llr=np.where(is_impossible, 0.0, np.where(np.isinf(increments), increments, llr)),
        observed=np.where(usable, response, np.nan),
        censoring_sign=np.zeros(len(frame), np.int8),
        bin_width=zeros,
    )
    return _attach_filter_inputs(choices, inputs, is_defined & ~is_impossible, usable, usage, notes)


def replace_reports(reports: Reports, log_odds: Floats) -> Reports:
    """Preprocessed `reports` with other values in the usable rows, and the same priors."""
    scale, probabilities = reports.scales["report"], expit(log_odds)
    inputs = FilterInputs(*(column.copy() for column in get_filter_inputs(reports)))
    inputs.censoring_sign[:], inputs.observed[:] = _censor_log_odds(log_odds, scale)
    inputs.bin_width[:], inputs.observed[~reports.usable] = 0, np.nan
    if scale.step:
        _apply_rounding(inputs, probabilities, np.full(len(log_odds), np.nan), scale)
    frame = reports.frame.assign(
        report=probabilities,
        report_log_odds=log_odds,
        _observed=inputs.observed,
        _censoring_sign=inputs.censoring_sign,
        _bin_width=inputs.bin_width,
    )
    return replace(reports, frame=frame)


def replace_choices(choices: Choices, is_first: Bools) -> Choices:
    """Preprocessed `choices` with other responses in the usable rows."""
    responses = np.where(choices.usable, is_first, np.nan)
    return replace(choices, frame=choices.frame.assign(response=responses, _observed=responses))


def _classify_rows(frame: pd.DataFrame) -> _RowMasks:
    if "trial" not in frame:
        all_rows = np.ones(len(frame), bool)
        return _RowMasks(all_rows, ~all_rows, all_rows, ~all_rows)
    is_sequence_start = np.diff(frame["sequence"].to_numpy(), prepend=-1) != 0
    is_baseline = (frame["trial"].to_numpy() == 0) & (frame["llr"].to_numpy() == 0)
    is_first_evidence = ~is_baseline & (is_sequence_start | _shift_rows(is_baseline))
    return _RowMasks(is_sequence_start, is_baseline, is_first_evidence, frame["gap"].to_numpy())


def _find_initial_log_odds(
    reports: Reports, masks: _RowMasks, task_log_odds: TaskLogOdds, notes: list[str]
) -> tuple[Floats, Bools]:
    """Each row's log-odds before its evidence, and whether that is a specified prior."""
    frame, has_predecessor = reports.frame, masks.has_predecessor
    prior, initial = frame["prior"].to_numpy(), frame["prior_log_odds"].to_numpy()
    previous_report = np.where(has_predecessor, _shift_rows(frame["report"].to_numpy()), np.nan)
    is_different = abs(prior - previous_report) > PRIOR_TOLERANCE
    is_comparable, has_prior = ~np.isnan(prior - previous_report), ~np.isnan(prior)

    def repeats_previous_report(row_mask: Bools) -> bool:
        """Whether at least 90% of the priors in `row_mask` equal the previous report."""
        compared = row_mask & is_comparable
        return bool(is_different[compared].sum() <= 0.1 * compared.sum())

    is_after_baseline = masks.is_first_evidence & has_predecessor
    has_baseline_prior = is_after_baseline & _shift_rows(has_prior)
    is_specified = has_prior.copy()
    if repeats_previous_report(~masks.is_first_evidence):
        is_specified &= is_different | (masks.is_sequence_start & ~masks.is_after_gap)
    if not repeats_previous_report(is_after_baseline):
        is_specified |= is_after_baseline & has_prior
    initial = np.where(has_baseline_prior & ~is_specified, _shift_rows(initial), initial)
    is_specified |= has_baseline_prior
    previous_log_odds = _shift_rows(frame["report_log_odds"].to_numpy())
    initial = np.where(np.isnan(initial) & has_predecessor, previous_log_odds, initial)
    lacks_prior = masks.is_first_evidence & ~masks.is_after_gap & np.isnan(initial)
    if not reports.has_prior_column and lacks_prior.any():
        initial = np.where(lacks_prior, _require_task_prior(task_log_odds, reports, notes), initial)
        is_specified |= lacks_prior
    return initial, is_specified


def _apply_censoring(
    inputs: FilterInputs, usable: Bools, scales: Mapping[str, ResponseScale]
) -> list[str]:
    """Censor the values of `inputs` that are at an end of their scale, in place. Returns notes."""
    report_scale = scales["report"]
    observed, signs, initial = inputs.observed, inputs.censoring_sign, inputs.initial_log_odds
    signs[:], observed[:] = _censor_log_odds(observed, report_scale)
    start_rows = np.flatnonzero(~np.isnan(initial))
    starts = initial[start_rows]
    is_specified = inputs.state_source[start_rows] == InitialStateSource.TASK_PRIOR
    start_signs, limits = np.where(
        is_specified,
        _censor_log_odds(starts, scales.get("prior", ResponseScale())),
        _censor_log_odds(starts, report_scale),
    )
    censored_rows = start_rows[start_signs != 0]
    initial[censored_rows], inputs.initial_variance[censored_rows] = _impute_censored_priors(
        limits, start_signs
    )
    counts = {"reports": np.count_nonzero(signs[usable]), "starting priors": len(censored_rows)}
    if not (listing := " and ".join(f"{n:,} {noun}" for noun, n in counts.items() if n)):
        return []
    low, high = report_scale.censoring_limits
    bounds = f": a report there counts as below {low:.3g} or above {high:.3g}"
    return [
        f"{listing} are at an end of the scale (censored){bounds if counts['reports'] else ''}."
    ]


def _censor_log_odds(log_odds: Floats, scale: ResponseScale) -> tuple[Array, Floats]:
    """Each value's end of `scale` (−1, 0 or +1), and the values with those ends at their limits."""
    low, high = compute_log_odds(np.array(scale.censoring_thresholds))
    signs = (log_odds >= high - TOLERANCE).astype(np.int8) - (log_odds <= low + TOLERANCE)
    if not signs.any():
        return signs, log_odds
    limits = compute_log_odds(np.clip(scale.censoring_limits, _MIN_MARGIN, 1 - _MIN_MARGIN))
    return signs, np.select([signs < 0, signs > 0], list(limits), log_odds)


def _apply_rounding(
    inputs: FilterInputs, report: Floats, report_log_odds: Floats, scale: ResponseScale
) -> None:
    """Replace each uncensored report in `inputs`, in place, by the bin that rounds to it."""
    is_interior = ~np.isnan(inputs.observed) & (inputs.censoring_sign == 0)
    low, high = map(compute_log_odds, scale.compute_intervals(report[is_interior]))
    inputs.observed[is_interior], inputs.bin_width[is_interior] = (low + high) / 2, high - low
    is_from_report = inputs.state_source > InitialStateSource.TASK_PRIOR
    is_from_report &= inputs.initial_log_odds == _shift_rows(report_log_odds)
    inputs.initial_log_odds[is_from_report] = _shift_rows(inputs.observed)[is_from_report]
    previous_widths = _shift_rows(inputs.bin_width)[is_from_report]
    inputs.initial_variance[is_from_report] = previous_widths**2 / 12  # of a uniform distribution


def _shift_rows(values: Array) -> Array:
    """Each row's predecessor; the first row's is arbitrary."""
    return np.concatenate([values[-1:], values[:-1]])


def _find_last_true_index(mask: Bools) -> Array:
    """For each row, the index of the last True up to and including it, or -1."""
    positions = mask * np.arange(1, len(mask) + 1, dtype=np.int32)
    return np.asarray(np.maximum.accumulate(positions) - 1)


def _find_certain_rows(llr: Floats, is_reset: Bools) -> Bools:
    """The mask of rows in which a bag has probability 0, so no parameter affects the belief."""
    if not (is_decisive := np.isinf(llr)).any():
        return is_decisive
    reset_indices = np.maximum(_find_last_true_index(is_reset), 0)
    return np.asarray(_find_last_true_index(is_decisive) >= reset_indices)


def _require_task_prior(
    task_log_odds: TaskLogOdds, dataset: Dataset, notes: list[str]
) -> float | Floats:
    """Return `task_log_odds`, and record its use in `notes`."""
    if task_log_odds is None:
        raise InputError(
            f"The scenario's blocks have different priors, and {dataset.table.name} does not "
            "specify the prior of each block. Add a `prior` column."
        )
    prior = "prior for that block"
    if np.ptp(probabilities := np.atleast_1d(expit(task_log_odds))) == 0:
        prior = f"prior, {probabilities[0]:.3g}"
    notes.append(f"Blocks with no prior in the data start from the scenario's {prior}.")
    return task_log_odds


def _impute_censored_priors(log_odds: Floats, end_signs: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of each censored prior, under a normal fitted to all priors by EM.

    Where `end_signs` is not 0, `log_odds` holds the limit that the prior is beyond.
    """
    uncensored, signs = log_odds[end_signs == 0], end_signs[end_signs != 0]
    limit = signs * log_odds[end_signs != 0]
    means, variances = signs * (limit + 1), np.ones(len(signs))  # as for a uniform probability
    for _ in range(100 if len(signs) and len(uncensored) else 0):
        completed = np.concatenate([uncensored, means])
        mean, sd = completed.mean(), np.sqrt(completed.var() + variances.sum() / len(completed))
        z = (signs * mean - limit) / sd
        hazard = np.exp(-z * z / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        means, variances = mean + signs * sd * hazard, sd**2 * (1 - hazard * (hazard + z))
    return means, variances


def _attach_filter_inputs[D: (Reports, Choices)](
    dataset: D,
    inputs: FilterInputs,
    is_predictable: Bools,
    usable: Bools,
    usage: RowUsage,
    notes: list[str],
) -> D:
    inputs = inputs._replace(
        state_source=inputs.state_source.astype(np.int8),
        initial_log_odds=np.where(np.isfinite(inputs.initial_log_odds), inputs.initial_log_odds, 0),
        llr=np.where(np.isnan(inputs.llr), 0.0, inputs.llr),
    )
    columns = {f"_{name}": values for name, values in inputs._asdict().items()}
    columns[IS_PREDICTABLE_COLUMN] = is_predictable
    frame = pd.concat([dataset.frame, create_frame(columns)], axis=1)
    return replace(dataset, frame=frame, usable=usable, usage=usage, notes=tuple(notes))
