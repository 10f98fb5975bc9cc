"""Resolve the response scale of each probability column, and convert its values to [0, 1]."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isfinite
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.data.headers import PARTICIPANT
from boundedbayes.data.response_scale import ResponseScale
from boundedbayes.data.scale_inference import (
    find_pile_ups,
    find_strays,
    infer_complete_scale,
    infer_resolution,
    infer_step_count,
)
from boundedbayes.data.tables import Table

type ScaleSpecification = float | tuple[float, float] | tuple[float, float, int]
"""The maximum of a scale from 0; its minimum and maximum; or those and its number of points."""
type ProbabilityScale = ScaleSpecification | Mapping[str, ScaleSpecification] | None
"""One scale for the table, one per column name, or None to infer them."""

PROBABILITY_COLUMNS = ("report", "prior", "confidence")
MAX_RATING = 20  # a column whose maximum is at most this may be ratings rather than percentages
MAX_POINT_COUNT = 10**6
_MAX_NEAR_ZERO = 5  # percent
_MIN_EDGE_COUNT = 8
_MIN_CLIPPED_COUNT = 5


class ProbabilityColumn(NamedTuple):
    """A column on [0, 1], its scale, whether the user stated that, and a sentence about it."""

    probabilities: Floats
    scale: ResponseScale
    is_stated: bool
    note: str


def read_responses(table: Table, name: str, scale: ProbabilityScale) -> ProbabilityColumn:
    """The column of reports or ratings `name`, on its stated or inferred scale."""
    specification = get_specification(scale, name)
    if specification is None:
        resolved = _infer_unit(table, name, None)
    else:
        resolved = parse_specification(specification)
    values = parse_values(table, name, resolved)
    if specification is None:
        if resolved.span == 100 and not table.find_percent_signs(name).any():
            _reject_truncated_percentages(table, name, values)
    elif not isinstance(specification, tuple):
        _require_zero(table, name, values, specification)
    return resolve_column(table, name, values, resolved, specification)


def resolve_column(
    table: Table,
    name: str,
    values: Floats,
    scale: ResponseScale,
    specification: ScaleSpecification | None,
) -> ProbabilityColumn:
    """Complete `scale` with the points and ends that `specification` leaves open."""
    is_stated = specification is not None
    stray_count, clipped_count, header = 0, 0, table.find_header(name)
    if scale.point_count:
        reason = f"which is not a point of the {scale}. Correct it, or change --scale."
        table.reject_rows(find_strays(values, scale, scale.point_count - 1), name, reason)
    else:
        scale = _infer_points(table, name, values, scale, is_stated=is_stated)
        if scale.point_count:
            is_stray = find_strays(values, scale, scale.point_count - 1)
            is_clipped = _find_clipped_ends(values, scale, is_stray)
            stray_count, clipped_count = int((is_stray & ~is_clipped).sum()), int(is_clipped.sum())
            ends = np.where(
                2 * values < scale.minimum + scale.maximum, scale.minimum, scale.maximum
            )
            values = np.where(is_clipped, ends, values)
        if not isinstance(specification, tuple):
            scale = _infer_ends(values, scale)
    probabilities = scale.compute_probabilities(values)
    scale = add_end_margin(scale, probabilities)
    note = f"Read {header} on the {scale} ({'stated' if is_stated else 'inferred'})."
    if stray_count:
        note += f" {stray_count:,} of its values are not on a point; a fit uses the nearest point."
    if clipped_count:
        note += f" {clipped_count:,} of its values are read as ends that had been clipped."
    return ProbabilityColumn(probabilities, scale, is_stated, note)


def _find_clipped_ends(values: Floats, scale: ResponseScale, is_stray: Bools) -> Bools:
    """A mask of the strays that replace both ends of `scale`, as 1 and 99 replace 0 and 100."""
    if not is_stray.any():
        return is_stray
    is_lowest, is_highest = values == np.nanmin(values), values == np.nanmax(values)
    is_extreme = is_lowest | is_highest
    is_clipped = is_stray & scale.find_censored(scale.compute_probabilities(values))
    is_pile_up = min(is_lowest.sum(), is_highest.sum()) >= _MIN_CLIPPED_COUNT
    return np.asarray(is_extreme & is_pile_up & is_clipped[is_extreme].all())


def read_priors(
    table: Table, scale: ProbabilityScale, reports: ProbabilityColumn | None
) -> ProbabilityColumn:
    """The ``prior`` column, whose values are taken as written except at a censored end.

    Without a scale of its own it has the unit of `reports`, unless its values rule that out.
    """
    specification = get_specification(scale, "prior") if isinstance(scale, Mapping) else None
    if specification is None:
        resolved = _select_prior_unit(table, scale, reports)
    else:
        resolved = replace(parse_specification(specification), step=None)
    values = parse_values(table, "prior", resolved)
    probabilities = resolved.compute_probabilities(values)
    if reports and specification is None:
        # Priors that people gave on the reports' slider accumulate at its ends too.
        ends = (reports.scale.lowest, reports.scale.highest)
        if ends != (0, 1):
            low, high = find_pile_ups(probabilities)
            resolved = resolved.narrow_ends(ends[0] if low else 0, ends[1] if high else 1)
    if reports and reports.scale.step:
        resolved = replace(resolved, end_margin=reports.scale.step / 2)
    elif reports:
        resolved = add_end_margin(resolved, np.concatenate([probabilities, reports.probabilities]))
    note = f"Read {table.find_header('prior')} on a scale of "
    note += f"{resolved.zero_value:g} to {resolved.certainty_value:g}."
    is_trivial = resolved.span == 1 and (reports is None or reports.scale.span == 1)
    is_stated = specification is not None
    return ProbabilityColumn(probabilities, resolved, is_stated, "" if is_trivial else note)


def get_specification(scale: ProbabilityScale, name: str) -> ScaleSpecification | None:
    """The part of `scale` that applies to the column `name`."""
    if not isinstance(scale, Mapping):
        return scale
    for key in scale:
        if key not in PROBABILITY_COLUMNS:
            raise InputError(
                f"--scale cannot apply to {key!r}. {suggest_name(key, PROBABILITY_COLUMNS)}"
            )
    return scale.get(name)


def parse_specification(specification: ScaleSpecification) -> ResponseScale:
    if not isinstance(specification, tuple | Real):
        raise InputError(f"`scale` must be a number or a tuple such as (1, 7): {specification!r}.")
    numbers: Sequence[float] = (
        specification if isinstance(specification, tuple) else (0, specification)
    )
    if not (
        len(numbers) in (2, 3) and isfinite(numbers[1] - numbers[0]) and numbers[0] < numbers[1]
    ):
        raise InputError(
            "--scale needs a finite minimum below a finite maximum, such as 1:7, not "
            f"{':'.join(f'{number:g}' for number in numbers)}."
        )
    scale = ResponseScale.from_ends(numbers[0], numbers[1])
    if len(numbers) == 2:
        return scale
    if not 2 <= numbers[2] <= MAX_POINT_COUNT or numbers[2] % 1:
        raise InputError(
            f"--scale needs an integer from 2 to {MAX_POINT_COUNT:,} as its number of points, as "
            f"in 0:100:11, not {numbers[2]}."
        )
    return replace(scale, step=(scale.highest - scale.lowest) / (numbers[2] - 1))


def parse_values(table: Table, name: str, scale: ResponseScale) -> Floats:
    """The column in the units of `scale`, into which cells such as 75% are converted."""
    values = table.parse_numbers(name, allow_percent=True)
    if (is_percentage := table.find_percent_signs(name)).any():
        values = np.where(is_percentage, scale.zero_value + values * scale.span / 100, values)
    tolerance = 1e-7 * scale.span
    reason = (
        f"but the scale runs from {scale.minimum:g} to {scale.maximum:g}. Correct it, leave it "
        f"empty if it is a code for a missing value, or pass --scale {name}=MIN:MAX."
    )
    is_outside = (values < scale.minimum - tolerance) | (values > scale.maximum + tolerance)
    table.reject_rows(is_outside, name, reason)
    return values.clip(scale.minimum, scale.maximum)


def format_ends_hint(values: Floats, column_prefix: str = "") -> str:
    """The remedy for `values` that may be ratings or percentages."""
    minimum, maximum = min(np.floor(np.nanmin(values)), 1), np.ceil(np.nanmax(values))
    return (
        "State the ends that participants saw, even if nobody used them, as in --scale "
        f"{column_prefix}{minimum:g}:{maximum:g} for ratings or --scale {column_prefix}0:100 for "
        "percentages."
    )


def _require_zero(table: Table, name: str, values: Floats, maximum: float) -> None:
    """Raise if a scale of which only `maximum` is stated could start at either 0 or 1."""
    if maximum not in (1, 100) and not (values < 1).any():
        reason = (
            f"and none is lower, so --scale {maximum:g} is ambiguous: the scale may start at 0 or "
            f"1. State both ends, as in --scale 1:{maximum:g} or --scale 0:{maximum:g}."
        )
        table.reject_rows(values == np.nanmin(values, initial=np.inf), name, reason)


def _infer_points(
    table: Table, name: str, values: Floats, scale: ResponseScale, *, is_stated: bool
) -> ResponseScale:
    step_count, is_ambiguous = infer_step_count(values, scale, has_ends=is_stated)
    if step_count and (
        complete := infer_complete_scale(values, scale, step_count, has_ends=is_stated)
    ):
        return complete
    if step_count is None:
        return scale
    if is_ambiguous:
        ends = f"{scale.minimum:g}:{scale.maximum:g}"
        reason = (
            f"but most values are on a {step_count + 1}-point scale, so the scale is ambiguous. "
            "Correct these cells, analyze each scale's rows separately, or state the finer scale, "
            f"as in --scale {ends}:101."
        )
        table.reject_rows(find_strays(values, scale, step_count), name, reason)
    return replace(scale, step=(scale.highest - scale.lowest) / step_count)


def _reject_truncated_percentages(table: Table, name: str, values: Floats) -> None:
    """Raise if `values` approach 0 but stop abruptly short of 100, as ratings of 1 to 95 do."""
    if not (values <= _MAX_NEAR_ZERO).any():
        return
    maximum = np.nanmax(values)
    edge_counts = (values >= maximum - 2).sum(), (values < 100 - maximum).sum()
    if maximum < 99 and min(edge_counts) >= _MIN_EDGE_COUNT:
        reason = (
            f"and values stop abruptly there, although they go down to {np.nanmin(values):g}, so "
            f"the scale is ambiguous. {format_ends_hint(values)}"
        )
        table.reject_rows(values == maximum, name, reason)


def _infer_ends(values: Floats, scale: ResponseScale) -> ResponseScale:
    """`scale`, narrowed to any pile-up of `values` short of 0 or 1."""
    low, high = find_pile_ups(scale.compute_probabilities(values))
    return scale.narrow_ends(low if low and low < 0.5 else 0, high if high and high > 0.5 else 1)


def add_end_margin(scale: ResponseScale, probabilities: Floats) -> ResponseScale:
    """`scale`, with the rounding that is implied by responses of exactly 0 or 1."""
    if scale.step or not ((probabilities == 0) | (probabilities == 1)).any():
        return scale
    return replace(scale, end_margin=infer_resolution(probabilities) / 2)


def _select_prior_unit(
    table: Table, scale: ProbabilityScale, reports: ProbabilityColumn | None
) -> ResponseScale:
    shared_specification = get_specification(scale, "report" if reports else "prior")
    if shared_specification is None:
        return _infer_unit(table, "prior", reports.scale.span if reports else None)
    shared = parse_specification(shared_specification)
    values = _parse_unitless_values(table, "prior")
    values = values[~np.isnan(values)]
    if ((values >= 0) & (values <= 1)).all() and (values % 1).any():
        return ResponseScale()
    if ((values >= shared.zero_value) & (values <= shared.certainty_value)).all():
        return ResponseScale(zero_value=shared.zero_value, certainty_value=shared.certainty_value)
    return _infer_unit(table, "prior", None)


def _parse_unitless_values(table: Table, name: str) -> Floats:
    """The column, with NaN in place of cells that have a percent sign."""
    values = table.parse_numbers(name, allow_percent=True)
    return np.where(table.find_percent_signs(name), np.nan, values)


def _infer_unit(table: Table, name: str, report_maximum: float | None) -> ResponseScale:
    """A scale of 0 to 1 or 0 to 100. Raises `InputError` if the column fits other scales too."""
    values = _parse_unitless_values(table, name)
    has_percent_signs = bool(table.find_percent_signs(name).any())
    is_above_one, is_fraction = values > 1, (values > 0) & (values < 1)
    if not is_above_one.any():
        hint = f"Specify it with --scale {name}=1 or --scale {name}=100."
        if report_maximum not in (None, 1):
            reason = f"and none is above 1, yet reports run to {report_maximum:g}, so the scale is"
            table.reject_rows(values > 0, name, f"{reason} ambiguous. {hint}")
        if has_percent_signs:
            reason = "without the % of other rows, so its scale is ambiguous."
            table.reject_rows(values > 0, name, f"{reason} {hint}")
        if not is_fraction.any() and report_maximum is None:
            reason = (
                "and all are 0 or 1, so the scale is ambiguous. If they are choices, name the "
                "column `response`. If they are probabilities, pass --scale 1."
            )
            table.reject_rows(values == 1, name, reason)
        return ResponseScale(certainty_value=100 if has_percent_signs else 1)

    if is_fraction.sum() > is_above_one.sum():
        reason = "but most are between 0 and 1, so the scale is ambiguous. Correct it, or pass"
        table.reject_rows(is_above_one, name, f"{reason} --scale 100 if all are percentages.")
    maximum = np.nanmax(values)
    if maximum <= MAX_RATING and not has_percent_signs and report_maximum != 100:
        hint = format_ends_hint(values, "prior=" if name == "prior" else "")
        reason = f"and none is higher, so the scale is ambiguous. {hint}"
        table.reject_rows(values == maximum, name, reason)
    if is_fraction.any():
        group_keys = [table.parse_labels(key) for key in (PARTICIPANT, "wave") if key in table]
        groups = pd.Series(is_above_one).groupby(group_keys, dropna=False)
        group_exceeds_one = groups.transform("any").to_numpy(bool)
        reason = (
            "and this participant never goes above 1 while others do, so the scale is ambiguous. "
            "Use one scale for all participants, or pass --scale 100 if all are percentages."
        )
        table.reject_rows(is_fraction & ~group_exceeds_one, name, reason)
    return ResponseScale(certainty_value=100)
