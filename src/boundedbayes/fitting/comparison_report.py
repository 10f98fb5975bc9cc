"""The HTML reports of comparisons, from tables and plain values."""

from collections.abc import Mapping, Sequence

import pandas as pd

from boundedbayes.fitting.fit_report import select_badge
from boundedbayes.plotting.comparison_plots import plot_model_frequencies, plot_model_ranking
from boundedbayes.plotting.html_report import HtmlReport

_RANKING_CAPTION = (
    "Each Δ is the distance from the best model, and each SE its standard error over participants. "
    "Held out is the log-likelihood of each participant under a fit to others."
)
_FREQUENCY_SUMMARY = (
    "Each participant is assumed to follow one of the models. A frequency is the share of the "
    "population that follows a model. Its protected exceedance probability is the probability that "
    "it is the most frequent, allowing for the chance that all are equally frequent."
)
_AGE_TEST_CAPTION = (
    "Each row compares the model with every age curve to the model without that parameter's. "
    "Adjusted p is Holm's. A positive Δ favours the curve."
)
_FREQUENCY_CAPTION = "Posterior means and 95% intervals."


def render_comparison_report(
    *,
    heading: str,
    alert: str | None,
    verdict: str,
    ranking: pd.DataFrame,
    formatted_ranking: pd.DataFrame,
    frequencies: Mapping[str | None, pd.DataFrame],
    participants: pd.DataFrame,
    estimates: pd.DataFrame,
    warnings: Sequence[str],
    notes: Sequence[str],
) -> str:
    """`frequencies` has a table for each grouping column, and one for everyone under None."""
    report = HtmlReport("Comparison of updating rules", subtitle=heading, badge=select_badge(notes))
    if alert:
        report.add_alert(alert)
    report.add_section("Ranking")
    for line in verdict.splitlines():
        report.add_paragraph(line)
    for warning in warnings:
        report.add_note(warning)
    report.add_table(formatted_ranking, caption=_RANKING_CAPTION)
    caption = "0 is best. Any bars are ±1 standard error over participants."
    report.add_figure(plot_model_ranking(ranking), title="Distance from the best", caption=caption)
    if frequencies:
        report.add_section("Model frequencies").add_paragraph(_FREQUENCY_SUMMARY)
        for name, table in frequencies.items():
            caption = _FREQUENCY_CAPTION
            if name:
                probability = table["difference_probability"].iloc[0]
                caption += f" The probability that the groups differ is {probability:.2f}."
            title = f"By {name}" if name else "All participants"
            report.add_figure(plot_model_frequencies(table), title=title, caption=caption)
        for table in frequencies.values():
            report.add_table(table.drop(columns="difference_probability", errors="ignore").round(3))
    report.add_section("Estimates").add_table(estimates)
    if frequencies:
        caption = "Each participant's posterior probability of each model."
        report.add_section("Participants").add_table(participants, caption=caption)
    return report.add_section("Data").add_paragraph(" ".join(notes)).render_html()


def render_age_effects_report(
    *,
    heading: str,
    alert: str | None,
    verdict: str,
    tests: pd.DataFrame,
    estimates: pd.DataFrame,
    warnings: Sequence[str],
    notes: Sequence[str],
) -> str:
    report = HtmlReport("Age effects", subtitle=heading, badge=select_badge(notes))
    if alert:
        report.add_alert(alert)
    report.add_section("Tests").add_paragraph(verdict)
    for warning in warnings:
        report.add_note(warning)
    report.add_table(tests, caption=_AGE_TEST_CAPTION)
    report.add_section("Estimates with every age curve").add_table(estimates)
    return report.add_section("Data").add_paragraph(" ".join(notes)).render_html()
