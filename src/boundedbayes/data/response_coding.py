"""Infer which of two response codes means the hypothesis that a positive llr favours."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.special import bdtrc, ndtr, ndtri

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError

MIN_CODING_Z_SCORE = 3.0  # of the correlation of choices with evidence, to infer their coding
_GROUP_COLUMNS = ("cohort", "group", "condition", "block_type", "wave")
_MAX_FALSE_REJECTION_RATE = 0.002  # of each of the two tests, if the dissenting rows are guesses
_MIN_REVERSED_SHARE = 0.1  # of participants
_PARTICIPANT_Z_SCORES = (2.0, 3.0, 4.0)
_AGE_BIN_COUNT = 10
_MAX_LISTED_PARTICIPANTS = 8


class _Group(NamedTuple):
    description: str
    moments: Floats  # see `_compute_row_moments`


def infer_first_option(
    source_name: str, options: Sequence[str], frame: pd.DataFrame, evidence: pd.Series[float]
) -> str:
    """The option whose choice correlates positively with the sign of `evidence`.

    ``response`` in `frame` is an index into `options`. Raises `InputError` if the correlation is
    not significant, or if it has opposite signs in different groups of rows.
    """
    is_complete = (frame["response"].notna() & evidence.notna()).to_numpy()
    choices, signs = frame["response"].to_numpy(), np.sign(evidence.to_numpy())
    is_compared = is_complete
    if "prior" in frame:  # a learner may follow a prior that opposes the evidence
        priors = frame["prior"].groupby(frame["sequence"]).transform("first").to_numpy()
        is_compared = is_complete & ~((priors - 0.5) * signs < 0)
    choices, signs, compared_rows = choices[is_complete], signs[is_complete], frame[is_compared]
    has_variance = is_complete.any() and choices.std() > 0 and signs.std() > 0
    z_score = np.corrcoef(choices, signs)[0, 1] * np.sqrt(len(signs)) if has_variance else 0.0
    first_index = int(z_score > 0)
    first_option, other_option = options[first_index], options[first_index - 1]
    if has_variance and is_compared.any():
        moments = _compute_row_moments(
            (choices == first_index)[is_compared[is_complete]].astype(float),
            signs[is_compared[is_complete]].astype(np.float64),
            compared_rows["sequence"].to_numpy(),
        )
        if description := _find_reversed_group(
            compared_rows, moments
        ) or _find_reversed_participants(compared_rows, moments):
            raise InputError(
                f"{source_name}: groups disagree on the coding of `response`. After a positive "
                f"llr, {description} favour {other_option!r}, and the others favour "
                f"{first_option!r}. If the codes mean the same for everyone, pass the response "
                "that means the bag that a positive llr favours as `first` (--first). If they "
                "were counterbalanced, recode `response`."
            )
    if abs(z_score) < MIN_CODING_Z_SCORE:
        raise InputError(
            f"{source_name}: it is not clear which response ({' or '.join(options)}) means the bag "
            "that a positive llr favours. Use the bags' names as responses, or specify it with "
            "`first`."
        )
    return first_option


def _compute_row_moments(choices: Floats, signs: Floats, sequence_indices: Array) -> Floats:
    """The terms that `_compute_z_scores` needs summed over a group, as (terms, rows)."""
    has_predecessor = np.diff(sequence_indices, prepend=-1) == 0
    squared_changes = [np.diff(x, prepend=0) ** 2 * has_predecessor for x in (choices, signs)]
    terms = [np.ones(len(signs)), choices, signs, signs**2, choices * signs, has_predecessor]
    return np.array([*terms, *squared_changes])


def _compute_z_scores(moments: Floats) -> Floats:
    """Each group's z-score of the correlation of choices with signs, or 0 if it is undefined.

    Both are autocorrelated within a block, even for a guesser who repeats responses, so the
    variance has Bartlett's correction for two first-order autoregressive series.
    """
    row_count, *sums, pair_count, choice_changes, sign_changes = moments
    with np.errstate(divide="ignore", invalid="ignore"):
        choice, sign, squared_sign, product = np.array(sums) / row_count
        variances = np.array([choice * (1 - choice), squared_sign - sign**2])
        correlations = (product - choice * sign) / np.sqrt(variances.prod(axis=0))
        lagged = 1 - np.array([choice_changes, sign_changes]) / (2 * pair_count * variances)
        persistence = np.nan_to_num(lagged).clip(0, 1).prod(axis=0)
        mean_length = row_count / (row_count - pair_count).clip(1)
        inflation = np.minimum((1 + persistence) / (1 - persistence), mean_length)
        z_scores = correlations * np.sqrt(row_count / inflation)
    return np.asarray(np.where(variances.min(axis=0) > 1e-12, z_scores, 0.0))


def _sum_moments(moments: Floats, codes: Array, group_count: int) -> Floats:
    """`moments` summed by group, without the rows whose code is -1."""
    return np.array([np.bincount(codes + 1, terms, group_count + 1)[1:] for terms in moments])


def _iterate_groups(frame: pd.DataFrame, moments: Floats) -> Iterator[_Group]:
    for name in frame.columns.intersection(list(_GROUP_COLUMNS)):
        codes, labels = pd.factorize(frame[name])
        for label, sums in zip(labels, _sum_moments(moments, codes, len(labels)).T, strict=True):
            yield _Group(f"the choices in {name} {str(label)!r}", sums)
    if "age" not in frame or frame["age"].nunique() < 2:
        return
    codes, _ = pd.factorize(pd.qcut(frame["age"], _AGE_BIN_COUNT, duplicates="drop"), sort=True)
    if frame["age"].nunique() <= _AGE_BIN_COUNT:
        codes, _ = pd.factorize(frame["age"], sort=True)
    limits = frame["age"].groupby(codes).agg(["min", "max"]).loc[0:].to_numpy()
    bin_sums = _sum_moments(moments, codes, len(limits))
    for first, last in zip(*np.triu_indices(len(limits)), strict=True):
        description = f"participants aged {limits[first, 0]:.3g} to {limits[last, 1]:.3g}"
        yield _Group(description, bin_sums[:, first : last + 1].sum(axis=1))


def _find_reversed_group(frame: pd.DataFrame, moments: Floats) -> str | None:
    """The group that is furthest below chance, if it is significantly so and the rest are above."""
    if not (groups := list(_iterate_groups(frame, moments))):
        return None
    sums = np.array([group.moments for group in groups]).T
    z_scores = _compute_z_scores(sums)
    z_scores[_compute_z_scores(moments.sum(axis=1)[:, None] - sums) < MIN_CODING_Z_SCORE] = 0
    is_significant = z_scores.min() < ndtri(_MAX_FALSE_REJECTION_RATE / len(groups))
    return groups[int(z_scores.argmin())].description if is_significant else None


def _find_reversed_participants(frame: pd.DataFrame, moments: Floats) -> str | None:
    """The participants below chance, if they are a sizeable share and too many to be guessers."""
    codes, names = pd.factorize(frame["participant"])
    z_scores = _compute_z_scores(_sum_moments(moments, codes, len(names)))
    for threshold in _PARTICIPANT_Z_SCORES:
        reversed_count = np.count_nonzero(is_reversed := z_scores < -threshold)
        p_value = bdtrc(reversed_count - 1, len(names), ndtr(-threshold))
        if (
            reversed_count > _MIN_REVERSED_SHARE * len(names)
            and p_value < _MAX_FALSE_REJECTION_RATE / len(_PARTICIPANT_Z_SCORES)
            and (z_scores > threshold).any()
        ):
            listing = ", ".join(map(str, names[is_reversed][:_MAX_LISTED_PARTICIPANTS]))
            listing += ", …" if reversed_count > _MAX_LISTED_PARTICIPANTS else ""
            return f"{reversed_count:,} of {len(names):,} participants ({listing})"
    return None
