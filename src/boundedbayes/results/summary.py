"""Exact means by cohort and condition, accumulated in batches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boundedbayes.learners.settings import BUILT_IN_PARAMETERS
from boundedbayes.rules import COHORT_KEY_RULES
from boundedbayes.scenario import Scenario

TRIAL_MEANS = ("alpha", "kl", "correct", "item_accuracy", "confidence", "entropy")
_COUNT_COLUMNS = ("agents", "trials")
AGENT_MEANS = (
    "age",
    *(name for rule in COHORT_KEY_RULES if (name := rule.parameters[0].name) not in TRIAL_MEANS),
)
"""The `agents` columns that any summary averages: age, and each built-in rule's main parameter."""

type _RowSelector = slice | NDArray[np.bool_]


def list_extension_means(scenario: Scenario) -> list[str]:
    """The parameters of users' rules and choice models, which a summary adds to `AGENT_MEANS`.

    A parameter with the name of another summary column is omitted.
    """
    reserved_names = {*_COUNT_COLUMNS, *AGENT_MEANS, *TRIAL_MEANS}
    built_in_specs = BUILT_IN_PARAMETERS.values()
    return [
        name
        for name, spec in scenario.list_parameter_specs().items()
        if spec not in built_in_specs and name not in reserved_names
    ]


class CohortIndex:
    """The cohort of each agent, as ``names[codes[agent]]``. A code takes one or two bytes."""

    def __init__(self, agent_batches: Iterable[pd.DataFrame]) -> None:
        code_by_name: dict[str, int] = {}
        segments = []  # (start, stop, cohort code) of consecutive agent IDs in one cohort
        for batch in agent_batches:
            agent_ids = batch["agent"].to_numpy()
            cohort_codes = _encode_labels(batch["cohort"], code_by_name)
            is_boundary = (np.diff(agent_ids) != 1) | (np.diff(cohort_codes) != 0)
            start_rows = np.flatnonzero(np.r_[True, is_boundary][: len(agent_ids)])
            starts = agent_ids[start_rows]
            stops = starts + np.diff(start_rows, append=len(agent_ids))
            segments += list(zip(starts, stops, cohort_codes[start_rows], strict=True))
        self.names = list(code_by_name)
        agent_count = max((stop for _, stop, _ in segments), default=0)
        self.codes = np.full(agent_count, -1, np.min_scalar_type(-len(code_by_name) - 1))
        for start, stop, code in segments:
            self.codes[start:stop] = code


class _CohortTotals(NamedTuple):
    """The sum and the number of non-missing values of one column, indexed by cohort code."""

    sums: NDArray[np.float64]
    counts: NDArray[np.float64]


class SummaryAccumulator:
    """Running totals of trials, and the agents that contributed to each condition."""

    def __init__(self, cohort_index: CohortIndex, extension_means: Sequence[str] = ()) -> None:
        self._agent_means = (*AGENT_MEANS, *extension_means)
        self._cohort_index = cohort_index
        self._condition_codes: dict[str, int] = {}
        cohort_count, agent_count = len(cohort_index.names), len(cohort_index.codes)
        # Keyed by condition code.
        self._agent_masks: dict[int, NDArray[np.bool_]] = defaultdict(
            lambda: np.zeros(agent_count, bool)
        )
        # Keyed by condition code and column name.
        self._totals: dict[tuple[int, str], _CohortTotals] = defaultdict(
            lambda: _CohortTotals(np.zeros(cohort_count), np.zeros(cohort_count))
        )

    def add_trials(self, trials: pd.DataFrame) -> None:
        rows_by_condition: dict[int, _RowSelector] = {0: slice(None)}
        if "condition" in trials:
            codes = _encode_labels(trials["condition"], self._condition_codes)
            present_codes = np.flatnonzero(np.bincount(codes)).tolist()
            rows_by_condition = {code: codes == code for code in present_codes}
        for condition_code, rows in rows_by_condition.items():
            self._agent_masks[condition_code][trials["agent"].to_numpy()[rows]] = True
            self._accumulate_rows(condition_code, trials, rows, TRIAL_MEANS, count_column="trials")

    def build_summary(self, agent_batches: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """The summary table. Call it once, after the last `add_trials`."""
        for batch in agent_batches:
            for code, agent_mask in self._agent_masks.items():
                rows = agent_mask.take(batch["agent"].to_numpy())
                self._accumulate_rows(code, batch, rows, self._agent_means, count_column="agents")
        conditions = list(self._condition_codes) or [""]
        index = pd.MultiIndex.from_product(
            [self._cohort_index.names, conditions], names=["cohort", "condition"]
        )
        table = pd.DataFrame(index=index)
        for name in (*_COUNT_COLUMNS, *self._agent_means, *TRIAL_MEANS):
            totals = [self._totals[code, name] for code in range(len(conditions))]
            sums = np.column_stack([total.sums for total in totals]).ravel()
            counts = np.column_stack([total.counts for total in totals]).ravel()
            if name in _COUNT_COLUMNS:
                table[name] = counts.astype(np.int64)
            elif counts.any():
                table[name] = sums / np.where(counts, counts, np.nan)
        table = table[table["trials"] > 0]
        return table if self._condition_codes else table.droplevel("condition")

    def _accumulate_rows(
        self,
        condition_code: int,
        table: pd.DataFrame,
        rows: _RowSelector,
        mean_columns: Iterable[str],
        count_column: str,
    ) -> None:
        cohort_codes = self._cohort_index.codes.take(table["agent"].to_numpy()[rows])
        if not len(cohort_codes):
            return
        # A cohort's rows form long contiguous segments, and `reduceat` over segments is much
        # faster than `bincount` over rows.
        starts = np.flatnonzero(np.r_[True, cohort_codes[1:] != cohort_codes[:-1]])
        lengths = np.diff(starts, append=len(cohort_codes))

        def sum_by_cohort(segment_totals: NDArray[Any]) -> NDArray[Any]:
            return np.bincount(cohort_codes[starts], segment_totals, len(self._cohort_index.names))

        self._totals[condition_code, count_column].counts[:] += sum_by_cohort(lengths)
        for name in mean_columns:
            if name not in table:
                continue
            values = table[name].to_numpy(np.float64)[rows]
            sums, counts = np.add.reduceat(values, starts), lengths
            if np.isnan(sums).any():
                is_present = ~np.isnan(values)
                sums = np.add.reduceat(np.where(is_present, values, 0), starts)
                counts = np.add.reduceat(is_present, starts, dtype=np.int64)
            totals = self._totals[condition_code, name]
            totals.sums[:] += sum_by_cohort(sums)
            totals.counts[:] += sum_by_cohort(counts)


def _encode_labels(labels: pd.Series[Any], code_by_label: dict[str, int]) -> NDArray[np.int32]:
    """Integer codes that are consistent across batches. New labels are added to `code_by_label`."""
    categorical = pd.Categorical(labels)
    if categorical.isna().any():
        categorical = categorical.add_categories(["(none)"]).fillna("(none)")
    category_codes = [
        code_by_label.setdefault(label, len(code_by_label)) for label in categorical.categories
    ]
    return np.array(category_codes, np.int32).take(categorical.codes)
