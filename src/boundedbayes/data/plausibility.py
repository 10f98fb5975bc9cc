"""Reject numbers that are missing-value codes or data-entry errors."""

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.data.tables import Table

MISSING_VALUE_HINT = "Correct it, or leave it empty if it is a code for a missing value."
MAX_AGE = 200  # as in a scenario
_MAX_HUMAN_AGE = 122
_MIN_ISOLATED_AGE_GAP = 15
_MAX_AGE_RANGE_IN_WAVE = 1 + 1e-6  # a birthday
_CODE_MAGNITUDES = (
    *(77, 88, 97, 98, 99, 777, 888, 997, 998, 999, 7777, 8888, 9997, 9998, 9999, 99999, 999999),
    *(99.9, 99.99, 999.9, 999.99, 9999.9),
)
_MISSING_VALUE_CODES = np.array([-9, *_CODE_MAGNITUDES, *np.negative(_CODE_MAGNITUDES)])
_MIN_CODE_RATIO = 3
_MIN_EXTREME_RATIO, _MIN_EXTREME_MAGNITUDE, _MAX_EXTREME_SHARE = 10, 30, 0.02


def find_missing_value_codes(values: Floats) -> Bools:
    """The mask of `values` that are conventional codes, such as 999 and -99."""
    return np.isin(values, _MISSING_VALUE_CODES)


def reject_implausible_evidence(table: Table, name: str, values: Floats) -> None:
    """Raise for a code, or a rare extreme value, whose magnitude far exceeds the next smaller one.

    `values` has an element for each row of the column `name`. Infinite values are valid.
    """
    magnitudes = np.abs(values)
    if not (magnitudes >= np.abs(_MISSING_VALUE_CODES).min()).any():
        return
    magnitudes[~np.isfinite(magnitudes)] = 0
    distinct, counts = np.unique(magnitudes[magnitudes > 0], return_counts=True)
    ratios, tail_counts = distinct[1:] / distinct[:-1], counts[::-1].cumsum()[::-1][1:]
    is_code = np.isin(distinct[1:], magnitudes[find_missing_value_codes(values)])
    is_extreme = (ratios > _MIN_EXTREME_RATIO) & (distinct[1:] >= _MIN_EXTREME_MAGNITUDE)
    is_extreme &= tail_counts <= _MAX_EXTREME_SHARE * counts.sum()
    if (is_gap := (is_code & (ratios > _MIN_CODE_RATIO)) | is_extreme).any():
        limit = distinct[is_gap.argmax()]
        reason = f"which is implausible: the next smaller magnitude is {limit:.3g}. "
        table.reject_rows(magnitudes > limit, name, reason + MISSING_VALUE_HINT)


def parse_ages(table: Table) -> Floats:
    """The ``age`` column, in years.

    Ages past the human maximum are valid up to `MAX_AGE`, unless they are rare and isolated.
    """
    ages = table.parse_numbers("age", minimum=0)
    is_impossible = ages > MAX_AGE
    if (is_suspect := ages > _MAX_HUMAN_AGE).any() and not is_impossible.any():
        gap = ages[is_suspect].min() - ages.max(where=ages <= _MAX_HUMAN_AGE, initial=0)
        if gap > _MIN_ISOLATED_AGE_GAP and is_suspect.sum() <= 0.1 * np.isfinite(ages).sum():
            is_impossible = is_suspect
    reason = f"which is not a possible age in years. {MISSING_VALUE_HINT}"
    table.reject_rows(is_impossible, "age", reason)
    return ages


def reconcile_ages(table: Table, frame: pd.DataFrame, is_wave_start: Bools) -> Floats:
    """The sorted `frame`'s ages, with an age that is entered once per wave copied to its rows.

    Raises if a participant's age varies by over a year in a wave, or falls between numbered waves.
    """
    ages, starts = frame["age"].to_numpy(), np.flatnonzero(is_wave_start)
    stops = np.append(starts[1:], len(ages))
    min_ages, max_ages = np.fmin.reduceat(ages, starts), np.fmax.reduceat(ages, starts)

    def reject_pair(earlier_wave: int, later_wave: int, reason: str) -> None:
        """Quote the maximum age of `earlier_wave` and the minimum age of `later_wave`."""
        indices: Array = np.array(
            [
                starts[wave] + (ages[starts[wave] : stops[wave]] == age[wave]).argmax()
                for wave, age in ((earlier_wave, max_ages), (later_wave, min_ages))
            ]
        )
        indices.sort()
        first_row, second_row = frame["row"].iloc[indices]
        table.raise_row_error(
            second_row,
            f"age is {ages[indices[1]]:g}, but participant {frame['participant'].iloc[indices[1]]} "
            f"has age {ages[indices[0]]:g} in {table.format_location(first_row)}. {reason}",
        )

    if (is_inconsistent := max_ages - min_ages > _MAX_AGE_RANGE_IN_WAVE).any():
        wave = int(is_inconsistent.argmax())
        reject_pair(
            wave,
            wave,
            "Correct it, give different people different IDs, or distinguish visits with a "
            "`wave` column.",
        )
    # Labels such as "pre" and "post" do not sort in chronological order.
    if "wave" in frame and frame["wave"].dtype.kind in "iuf":
        waves = np.flatnonzero(~np.isnan(min_ages))
        is_decrease = np.diff(frame["person"].to_numpy()[starts[waves]]) == 0
        is_decrease &= min_ages[waves[1:]] < min_ages[waves[:-1]]
        if is_decrease.any():
            index = int(is_decrease.argmax())
            reject_pair(
                int(waves[index]),
                int(waves[index + 1]),
                "Age cannot decrease between waves. Correct the age or the wave.",
            )
    if not (is_missing := np.isnan(ages)).any():
        return ages
    unique_ages = np.where(min_ages == max_ages, min_ages, np.nan)
    return np.where(is_missing, np.repeat(unique_ages, stops - starts), ages)
