"""The report of a run: `report.html`."""

from contextlib import suppress

import pandas as pd

from boundedbayes.plotting.html_report import HtmlReport
from boundedbayes.plotting.run_plots import MAX_LINES, NotApplicableError, RunPlots
from boundedbayes.results.metadata import RunMetadata
from boundedbayes.results.report_data import ReportData
from boundedbayes.results.summary import AGENT_MEANS

_BAND_CAPTION = " Bands are ±1 standard error over agents."
_CURVE_CAPTION = " by trial, over all blocks." + _BAND_CAPTION
# Each figure's method, title and caption.
_FIGURES = (
    (RunPlots.learning_curves, "Learning curves", "Means" + _CURVE_CAPTION),
    (
        RunPlots.lam_by_age,
        "λ by age",
        "Each dot is an agent. λ = 0 is Bayesian; a larger λ gives the evidence less weight.",
    ),
    (
        RunPlots.belief,
        "Belief against Bayes",
        "A Bayesian lies on the diagonal; a conservative learner is flatter." + _BAND_CAPTION,
    ),
    (RunPlots.confidence, "Confidence", "Mean ratings" + _CURVE_CAPTION),
    (
        RunPlots.calibration,
        "Calibration",
        "Points under the diagonal are overconfident." + _BAND_CAPTION,
    ),
)


def render_report(metadata: RunMetadata, data: ReportData) -> str:
    """The HTML page for a run, with every figure whose columns were recorded."""
    title = f"{metadata.name} (incomplete)" if metadata.incomplete else metadata.name
    report = HtmlReport(title, subtitle=metadata.description, badge="Simulated data")
    if metadata.incomplete:
        report.add_note(f"This run is incomplete. {metadata.incomplete.description}")
    report.add_key_values(
        {
            "Task": metadata.task_type,
            "Agents": metadata.agent_count,
            "Trials": metadata.row_count,
            "Seed": str(metadata.seed),
        }
    )
    *first_names, last_name = *AGENT_MEANS, *metadata.extension_means
    report.add_section("Summary").add_table(
        data.summary,
        caption=f"{', '.join(first_names)} and {last_name} are means over agents at the start; "
        "the rest are over trials.",
    )
    _add_figures(report.add_section("Figures"), metadata, data)

    report.add_section("Diagnostics")
    if metadata.diagnostics:
        values = pd.json_normalize(metadata.diagnostics, sep=": ").astype(object).iloc[0]
        report.add_table(values.rename("value").rename_axis("diagnostic").to_frame())

    report.add_section("Scenario")
    if metadata.python_only_keys:
        report.add_note(
            "These parts were written in Python and are not shown, so only the script that made "
            f"this run can repeat it: {', '.join(metadata.python_only_keys)}."
        )
    return report.add_code(metadata.scenario_yaml).render_html()


def _add_figures(report: HtmlReport, metadata: RunMetadata, data: ReportData) -> None:
    if len(data.agents) < metadata.agent_count:
        report.add_note(
            f"The figures show a random {len(data.agents):,} of the {metadata.agent_count:,} "
            "agents, in proportion to their cohorts. The summary covers them all."
        )
    plots = RunPlots(data.trials, data.agents, metadata.participant_count)
    for draw_figure, title, caption in _FIGURES:
        with suppress(NotApplicableError):
            report.add_figure(draw_figure(plots), title=title, caption=caption)
    for column, label in _find_pooled_factors(data).items():
        with suppress(NotApplicableError):
            figure = plots.learning_curves(by=column)
            report.add_figure(figure, title=f"Learning curves by {label}", caption=_BAND_CAPTION)


def _find_pooled_factors(data: ReportData) -> dict[str, str]:
    """The design factors that the default grouping averages over: labels by column name."""
    factors = {"cohort": "cohort"} if _has_overlapping_age_ranges(data.agents) else {}
    for column, label in [("block_type", "type of block"), ("wave", "wave")]:
        if column in data.trials and 1 < data.trials[column].nunique() <= MAX_LINES:
            factors[column] = label
    return factors


def _has_overlapping_age_ranges(agents: pd.DataFrame) -> bool:
    if "age" not in agents or agents["age"].nunique() < 2 or agents["cohort"].nunique() > MAX_LINES:
        return False
    age_ranges = agents.groupby("cohort")["age"].agg(["min", "max"]).dropna()
    age_ranges = age_ranges.sort_values(["min", "max"])
    return bool((age_ranges["min"] <= age_ranges["max"].cummax().shift()).any())
