"""The HTML report of a fit, from tables and plain values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import pandas as pd

from boundedbayes._core.formatting import CaptionedTable
from boundedbayes.data.tables import SIMULATED_DATA_NOTE
from boundedbayes.fitting.checks.statistics import summarize_checks
from boundedbayes.plotting.fit_plots import FitPlots
from boundedbayes.plotting.html_report import HtmlReport
from boundedbayes.plotting.run_plots import NotApplicableError

_ESTIMATE_FIGURES = (
    (
        FitPlots.by_age,
        "By age",
        "The line is the median at each age, with its 95% band. Dots are participants' own "
        "estimates, at their first visit.",
    ),
    (FitPlots.participants, "By participant", "Estimates and 95% intervals."),
)
_DATA_FIGURES = (
    (
        FitPlots.learning,
        "Learning curves",
        "Points are the data. Bands hold 95% of the fitted model's replicates.",
    ),
    (
        FitPlots.predictions,
        "Data against prediction",
        "Blue points are means over similar predictions. A good fit follows the diagonal.",
    ),
    (
        FitPlots.updates,
        "Updates against evidence",
        "Means over the reports that, with their priors, are inside the scale.",
    ),
)
_CHECKS_CAPTION = (
    "Replicates are simulated from the fitted model, on the data's own participants and stimuli. "
    "A few statistics lie outside their 95% range by chance; a failed check lies beyond chance. "
    "Skill is 0 for a model that predicts no better than the last answer does, and 1 without error."
)


def render_fit_report(
    *,
    scenario_name: str,
    heading: str,
    alerts: Sequence[str],
    statistics: Mapping[str, float],
    estimates: pd.DataFrame,
    extra_tables: Sequence[CaptionedTable],
    checks: pd.DataFrame | str,
    plots: FitPlots,
    has_estimates: bool,
    warnings: Sequence[str],
    notes: Sequence[str],
    scenario_text: str,
) -> str:
    """`checks` is a table, or the reason why there is none."""
    report = HtmlReport(f"Fit of {scenario_name}", subtitle=heading, badge=select_badge(notes))
    for alert in alerts:
        report.add_alert(alert)
    report.add_key_values(statistics)
    report.add_section("Estimates" if has_estimates else "Final values, which are not estimates")
    for warning in warnings:
        report.add_note(warning)
    report.add_table(estimates)
    for title, table in extra_tables:
        report.add_section(title).add_table(table)

    report.add_section("Predictive checks")
    _add_checks(report, checks, plots)
    report.add_section("Figures")
    for draw_figure, title, caption in (*_ESTIMATE_FIGURES * has_estimates, *_DATA_FIGURES):
        with suppress(NotApplicableError):
            report.add_figure(draw_figure(plots), title=title, caption=caption)
    report.add_section("Data").add_paragraph(" ".join(notes))
    return report.add_section("Fitted scenario").add_code(scenario_text).render_html()


def _add_checks(report: HtmlReport, checks: pd.DataFrame | str, plots: FitPlots) -> None:
    report.add_note(summarize_checks(checks))
    if isinstance(checks, str) or checks.empty:
        return
    report.add_figure(plots.checks(), title="Data against replicates", caption=_CHECKS_CAPTION)
    shown = checks[checks["trial"].isna() | checks["failed"]]
    table = (
        shown[["observed", "mean", "low", "high"]]
        .round(3)
        .assign(result=shown["failed"].map({True: "FAILED", False: ""}))
    )
    headers = {"mean": "replicated", "low": "95% low", "high": "95% high"}
    caption = "Single trials are listed only if they fail. checks.csv has every row."
    report.add_table(table.rename(columns=headers), caption=caption)


def select_badge(notes: Sequence[str]) -> str:
    return "Simulated data" if SIMULATED_DATA_NOTE in notes else ""
