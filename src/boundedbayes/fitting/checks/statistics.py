"""Compare the statistics of the data with those of their replicates."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from boundedbayes._core.array_types import Array, Floats
from boundedbayes.fitting.checks import responses
from boundedbayes.fitting.checks.design import TIE_TOLERANCE, FittedDesign
from boundedbayes.fitting.checks.groupings import create_groupings
from boundedbayes.fitting.checks.replication import Replicate, Replicator
from boundedbayes.fitting.checks.responses import Measure

MIN_REPLICATE_COUNT = 39  # the fewest whose range has 95% coverage
FAMILYWISE_LEVEL = 0.01  # of `failed`, over all the rows of one table
_MAX_DEFAULT_REPLICATE_COUNT = 199
_DEFAULT_RESPONSE_BUDGET = 1_200_000  # rows × replicates
_MIN_DEVIATION = 1e-4  # a smaller discrepancy can be numerical error in a noise-free fit
_LEARNING_CURVE_KEYS = [("trial",), ("age",), ("age", "trial")]
_BREAKDOWNS: dict[str, list[tuple[str, ...]]] = {  # by measure; each is also computed overall
    responses.AGAINST_EVIDENCE: [("strength",)],
    responses.UNCHANGED: [("age",)],
    responses.CONFIDENCE: [("age",)],
    responses.ACCURACY: _LEARNING_CURVE_KEYS,
    responses.MEAN_BELIEF: _LEARNING_CURVE_KEYS,
}


def select_replicate_count(design: FittedDesign) -> int:
    """The default, which is smaller for large data sets and for expensive tasks."""
    if design.likelihood.is_expensive:
        return MIN_REPLICATE_COUNT
    count = _DEFAULT_RESPONSE_BUDGET // len(design.table_rows)
    return min(max(count, MIN_REPLICATE_COUNT), _MAX_DEFAULT_REPLICATE_COUNT)


def tabulate_checks(replicator: Replicator, replicates: Iterable[Replicate]) -> pd.DataFrame:
    """The table of `Fit.check_predictions`."""
    measures = list(_iterate_measures(replicator, replicator.observed, with_skill=True))
    measures = [measure for measure in measures if measure.denominators.any()]
    groupings = {
        name: create_groupings(replicator.design, _BREAKDOWNS.get(name, []))
        for name, _, _ in measures
    }

    def sum_measures(selected: Iterable[Measure]) -> Floats:
        """The numerator and the denominator of every statistic."""
        sums = [
            [np.bincount(codes, terms, len(groups) + 1)[:-1] for terms in measure[1:]]
            for measure in selected
            for codes, groups in groupings.get(measure.name, ())
        ]
        return np.hstack(sums)

    numerators, denominators = sum_measures(measures)
    sums = np.array(
        [
            sum_measures(
                _iterate_measures(replicator, replicate, with_skill=index < MIN_REPLICATE_COUNT)
            )
            for index, replicate in enumerate(replicates)
        ]
    )
    table = pd.concat(
        [groups.assign(measure=name) for name in groupings for _, groups in groupings[name]],
        ignore_index=True,
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = numerators / denominators
        replicated = np.where(sums[:, 1] > 0, sums[:, 0] / sums[:, 1], np.nan)
    is_defined = (denominators > 0) & (
        np.isfinite(replicated).sum(axis=0) > MIN_REPLICATE_COUNT / 2
    )
    table = table[is_defined]
    # A share varies by at least one response, even if every replicate happens to be the same.
    resolutions = np.where(table["measure"] == responses.SKILL, 0, 1 / denominators[is_defined])
    comparison = _compare_statistics(observed[is_defined], replicated[:, is_defined], resolutions)
    names = pd.Index(table["measure"] + table["suffix"], name="statistic")
    columns = [*comparison, "measure", "age_group", "trial"]
    checks: pd.DataFrame = table.assign(**comparison)[columns]
    return checks.set_axis(names)


def summarize_checks(checks: pd.DataFrame | str) -> str:
    """A sentence with the first failed row of each measure, or with why there is no table."""
    if isinstance(checks, str):
        return f"There are no predictive checks: {checks}"
    clauses = []
    for _, rows in checks[checks["failed"]].groupby("measure", sort=False):
        row = rows.iloc[0]
        clauses.append(
            f"{row.name} ({row['observed']:.3f}, against {row['low']:.3f}–{row['high']:.3f})"
        )
    share = checks["sample_share"].min()
    subject = "The" if share == 1 else f"On a random {100 * share:.2g}% of participants, the"
    if not clauses:
        return f"{subject} fitted model passes all {len(checks)} predictive checks."
    return f"{subject} fitted model fails its predictive checks of: {'; '.join(clauses)}."


def _iterate_measures(
    replicator: Replicator, replicate: Replicate, *, with_skill: bool
) -> Iterator[Measure]:
    yield from replicator.primary.iterate_measures(replicate[0])
    if with_skill:
        yield replicator.primary.measure_skill(replicate[0])
    else:
        yield Measure(responses.SKILL, *np.zeros((2, len(replicate[0]))))
    accuracy = replicator.primary.measure_accuracy(replicate[0])
    if replicator.ratings:
        yield from replicator.ratings.iterate_measures(replicate[1], accuracy)
    yield accuracy


def _compare_statistics(
    observed: Floats, replicated: Floats, resolutions: Floats
) -> dict[str, Array]:
    """`replicated` is (replicates, statistics), with NaN where a replicate has no such rows."""
    counts = np.isfinite(replicated).sum(axis=0)
    means, deviations = np.nanmean(replicated, axis=0), np.nanstd(replicated, axis=0, ddof=1)
    # With these plotting positions, the range covers a further replicate at the nominal rate.
    low, high = np.nanquantile(replicated, [0.025, 0.975], axis=0, method="weibull")
    tail_counts = np.minimum(
        (replicated <= observed + TIE_TOLERANCE).sum(axis=0),
        (replicated >= observed - TIE_TOLERANCE).sum(axis=0),
    )
    limits = -stdtrit(counts - 1, FAMILYWISE_LEVEL / (2 * len(observed))) * np.sqrt(1 + 1 / counts)
    scales = np.maximum(deviations, resolutions).clip(min=_MIN_DEVIATION)
    return {
        "observed": observed,
        "mean": means,
        "low": low,
        "high": high,
        "p": np.minimum(2 * (tail_counts + 1) / (counts + 1), 1),
        "failed": (tail_counts == 0) & (abs(observed - means) > limits * scales),
    }
