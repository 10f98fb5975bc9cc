"""The sample of agents that a report plots: all of them, up to `MAX_PLOTTED_ROWS` trials."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from boundedbayes.results.summary import CohortIndex

MAX_PLOTTED_ROWS = 250_000


class AgentSampler:
    """Keeps the rows of a random subset of agents, about `MAX_PLOTTED_ROWS` in total.

    Sampling is stratified by cohort, so that pooled plots weight the cohorts as the run does.
    Each cohort keeps at least one agent.
    """

    def __init__(self, cohort_index: CohortIndex, row_count: int) -> None:
        fraction = min(1.0, MAX_PLOTTED_ROWS / max(row_count, 1))
        codes = cohort_index.codes
        self._is_sampled = np.zeros(len(codes), bool)
        # With a fixed seed the sample depends only on cohort sizes, so a report is reproducible.
        rng = np.random.default_rng(0)
        boundaries = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1], True])
        for start, size in zip(boundaries, np.diff(boundaries), strict=False):
            offsets = rng.choice(size, int(np.ceil(size * fraction)), replace=False)
            self._is_sampled[start + offsets] = True
        self._trial_batches: list[pd.DataFrame] = []

    def add_trials(self, trials: pd.DataFrame) -> None:
        self._trial_batches.append(self._select_rows(trials))

    def collect_trials(self) -> pd.DataFrame:
        return pd.concat(self._trial_batches, ignore_index=True)

    def select_agents(self, agent_batches: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat([self._select_rows(batch) for batch in agent_batches], ignore_index=True)

    def _select_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.take(np.flatnonzero(self._is_sampled.take(table["agent"].to_numpy())))
