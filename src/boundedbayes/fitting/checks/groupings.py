"""Divide a design's rows by trial, by age and by the strength of their evidence."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Floats
from boundedbayes.fitting.checks.design import FittedDesign

_MAX_TRIAL_GROUPS = 12
_MAX_AGE_GROUPS = 3
_MAX_STRENGTH_GROUPS = 3
_MIN_PARTICIPANTS_PER_AGE_GROUP = 3


class Grouping(NamedTuple):
    """Each row's index into `groups`, or ``len(groups)`` if it is in none.

    `groups` has the ``suffix`` of each group's name, its ``age_group`` and its middle ``trial``.
    """

    codes: Array
    groups: pd.DataFrame


class _Level(NamedTuple):
    label: str
    midpoint: float


class _Factor(NamedTuple):
    codes: Array  # -1 for a row without a level
    levels: list[_Level]


def create_groupings(design: FittedDesign, breakdowns: Sequence[Sequence[str]]) -> list[Grouping]:
    """All rows as one group, then each crossing of "trial", "age" and "strength" that varies."""
    factors = {key: _FACTOR_FUNCTIONS[key](design) for key in set[str]().union(*breakdowns)}
    return [
        _cross_factors({key: factors[key] for key in keys}, len(design.table_rows))
        for keys in [(), *breakdowns]
        if all(len(factors[key].levels) > 1 for key in keys)
    ]


def _cross_factors(factors: dict[str, _Factor], row_count: int) -> Grouping:
    records = []
    for levels in product(*(factor.levels for factor in factors.values())):
        by_key = dict(zip(factors, levels, strict=True))
        records.append(
            {
                "suffix": "".join(f", {level.label}" for level in levels),
                "age_group": by_key["age"].label if "age" in by_key else "",
                "trial": by_key["trial"].midpoint if "trial" in by_key else np.nan,
            }
        )
    codes, is_missing = np.zeros(row_count, int), np.zeros(row_count, bool)
    for factor in factors.values():
        codes = codes * len(factor.levels) + factor.codes
        is_missing |= factor.codes < 0
    return Grouping(np.where(is_missing, len(records), codes), pd.DataFrame(records))


def _group_by_trial(design: FittedDesign) -> _Factor:
    return _bin_values(_read_column(design, "trial"), _MAX_TRIAL_GROUPS, "trial", "trials")


def _group_by_age(design: FittedDesign) -> _Factor:
    participant_count = np.count_nonzero(design.likelihood.has_data)
    group_count = min(int(participant_count) // _MIN_PARTICIPANTS_PER_AGE_GROUP, _MAX_AGE_GROUPS)
    return _bin_values(_read_column(design, "age").round(1), max(group_count, 1), "age", "ages")


def _group_by_strength(design: FittedDesign) -> _Factor:
    strengths = design.evidence.strengths.round(2)
    strengths = np.where(design.dataset.usable & (strengths > 0), strengths, np.nan)
    return _bin_values(strengths, _MAX_STRENGTH_GROUPS, "|llr|", "|llr|")


def _read_column(design: FittedDesign, name: str) -> Floats:
    """A column of the frame, with NaN in unusable rows, and everywhere if it is absent."""
    return np.where(design.dataset.usable, design.dataset.frame.get(name, np.nan), np.nan)


def _bin_values(values: Floats, max_count: int, noun: str, plural: str) -> _Factor:
    """A level for each distinct value, or else at most `max_count` with similar row counts."""
    is_known, codes = ~np.isnan(values), np.full(len(values), -1)
    distinct, inverse, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
    bins = np.arange(len(distinct))
    if len(distinct) > max_count:
        ranks = (counts.cumsum() - counts / 2) / counts.sum()
        _, bins = np.unique((ranks * max_count).astype(int), return_inverse=True)
    codes[is_known], levels = bins[inverse], []
    for index in np.unique(bins):
        low, high = distinct[bins == index][[0, -1]]
        label = f"{noun} {low:g}" if low == high else f"{plural} {low:g}–{high:g}"
        levels.append(_Level(label, (low + high) / 2))
    return _Factor(codes, levels)


_FACTOR_FUNCTIONS: dict[str, Callable[[FittedDesign], _Factor]] = {
    "trial": _group_by_trial,
    "age": _group_by_age,
    "strength": _group_by_strength,
}
