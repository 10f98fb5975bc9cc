"""The data of a run's report, computed in one pass over tables of any size."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from boundedbayes.results.subsampling import AgentSampler
from boundedbayes.results.summary import TRIAL_MEANS, CohortIndex, SummaryAccumulator

_DESIGN_COLUMNS = {"agent", "cohort", "condition", "age", "wave", "block_type", "trial"}
_REPORT_COLUMNS = {*_DESIGN_COLUMNS, "belief", "bayes_belief", *TRIAL_MEANS}


@dataclass
class ReportData:
    """The exact summary of a run, and the rows of the sample of agents that is plotted."""

    summary: pd.DataFrame
    trials: pd.DataFrame
    agents: pd.DataFrame


def select_report_columns(columns: Collection[str]) -> list[str]:
    """The `trials` columns that a report uses. Without `correct`, it may plot any measure."""
    return [name for name in columns if name in _REPORT_COLUMNS or "correct" not in columns]


def compute_report_data(
    trial_batches: Iterable[pd.DataFrame],
    get_agent_batches: Callable[[], Iterable[pd.DataFrame]],
    row_count: int,
    extension_means: Sequence[str] = (),
) -> ReportData:
    """Iterate over `trial_batches` once. Their `row_count` sets the sampling fraction."""
    cohort_index = CohortIndex(get_agent_batches())
    accumulator = SummaryAccumulator(cohort_index, extension_means)
    sampler = AgentSampler(cohort_index, row_count)
    for batch in trial_batches:
        accumulator.add_trials(batch)
        sampler.add_trials(batch[select_report_columns(batch.columns)])
    return ReportData(
        summary=accumulator.build_summary(get_agent_batches()),
        trials=sampler.collect_trials(),
        agents=sampler.select_agents(get_agent_batches()),
    )
