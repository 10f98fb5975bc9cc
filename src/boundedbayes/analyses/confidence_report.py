"""The figures and the HTML report of a confidence analysis."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boundedbayes._core.errors import InputError
from boundedbayes.analyses import metacognition
from boundedbayes.analyses.confidence_statistics import (
    DEFAULT_SPLIT_COUNT,
    Level,
    aggregate_points,
    correlate_predictors,
    correlate_split_halves,
    correlate_wordings,
    fit_regression_models,
    format_statistics,
    list_level_labels,
)
from boundedbayes.plotting.confidence_plots import (
    plot_accuracy_by_trial,
    plot_calibration_curves,
    plot_predictor_regressions,
    plot_rating_histograms,
    plot_statistics_by_age,
)
from boundedbayes.plotting.html_report import HtmlReport


@dataclass(frozen=True, repr=False, eq=False)
class ConfidencePlots:
    """Figures of a `ConfidenceAnalysis`. Each method returns a Matplotlib `Figure`."""

    _trials: pd.DataFrame
    _default_level: Level
    _is_simulated: bool

    def ratings(self, *, ax: Axes | None = None) -> Figure:
        """Figure 2: a histogram of all ratings for each wording."""
        return plot_rating_histograms(self._trials, ax=ax)

    def learning_curves(self, *, ax: Axes | None = None) -> Figure:
        """Figure 3: participants and the ideal learner, ±1 standard error over participants."""
        return plot_accuracy_by_trial(self._trials, is_simulated=self._is_simulated, ax=ax)

    def regressions(self, level: Level | None = None) -> Figure:
        """Figure 4: confidence against the four predictors that depend on the response."""
        points = aggregate_points(self._trials, level or self._default_level)
        return plot_predictor_regressions(points, correlate_predictors(points))

    def calibration(self, by: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Accuracy against confidence. `by` is "age", "cohort" or "condition"."""
        groups = metacognition.select_grouping(self._trials, by)
        return plot_calibration_curves(
            metacognition.tabulate_calibration(self._trials, groups), by, ax=ax
        )

    def by_age(self) -> Figure:
        """Each participant's overconfidence, Brier score and ROC area against age."""
        participants = metacognition.score_participants(self._trials)
        if (trends := metacognition.fit_age_trends(participants)).empty:
            raise InputError("`by_age` needs an `age` column whose values vary.")
        return plot_statistics_by_age(participants, trends)


def build_confidence_report(
    trials: pd.DataFrame,
    *,
    name: str,
    description: str,
    default_level: Level,
    is_simulated: bool,
    has_concepts: bool,
) -> str:
    """The HTML page, with a section for each level, starting with `default_level`."""
    plots = ConfidencePlots(trials, default_level, is_simulated)
    page = HtmlReport(
        f"What predicts confidence: {name}",
        subtitle=f"The analyses of Mills et al. (2023). {description}",
        badge="Simulated data" if is_simulated else "",
    )
    page.add_section("Ratings and learning")
    page.add_figure(plots.ratings(), title="Ratings", caption="As in the paper's Figure 2.")
    page.add_figure(
        plots.learning_curves(),
        title="Learning curves",
        caption="As in the paper's Figure 3. The ideal learner saw the same evidence, and draws "
        "its response from its predictive. Bands are ±1 standard error over participants.",
    )
    _add_metacognition_section(page, trials, plots)
    if trials["response_probability"].isna().all():
        return page.render_html()
    level_labels = list_level_labels(has_concepts=has_concepts)
    other_levels = [level for level in level_labels if level != default_level]
    for level in (default_level, *other_levels):
        page.add_section(f"Predictors, by {level_labels[level]}")
        if level == default_level:
            caption = f"As in the paper's Figure 4. Each dot is one {level_labels[level]}."
            page.add_figure(plots.regressions(), title="Regressions", caption=caption)
        caption = "As in the paper's Table 2. A correlation with a constant is undefined."
        if level != "participant":
            caption += " The points share participants, which p ignores, so it is too small."
        points = aggregate_points(trials, level)
        page.add_table(format_statistics(correlate_predictors(points)), caption=caption)
        page.add_table(
            format_statistics(fit_regression_models(points)),
            caption="A lower AIC is a better model.",
        )
    if not has_concepts:
        return page.render_html()
    page.add_section("Agreement")
    if len(wording_correlations := correlate_wordings(trials)):
        page.add_table(
            format_statistics(wording_correlations),
            caption="Mean ratings by concept and trial, correlated.",
        )
    page.add_table(
        format_statistics(correlate_split_halves(trials)),
        caption="The same for random halves of each wording's participants, over "
        f"{DEFAULT_SPLIT_COUNT} splits.",
    )
    return page.render_html()


def _add_metacognition_section(
    page: HtmlReport, trials: pd.DataFrame, plots: ConfidencePlots
) -> None:
    page.add_section("Calibration and type-2 ROC area")
    page.add_table(
        metacognition.format_group_summary(metacognition.summarize_groups(trials)),
        caption="Means over participants, with 95% intervals. Overconfidence is confidence less "
        "accuracy. The ROC area is the probability that a correct response is rated above a wrong "
        "one, among participants who made both.",
    )
    for by in metacognition.list_groupings(trials):
        page.add_figure(
            plots.calibration(by),
            title="Calibration" if by == metacognition.OVERALL else f"Calibration by {by}",
            caption="Points below the diagonal are overconfident. Bars are 95% intervals, "
            "clustered by participant.",
        )
    if len(trends := metacognition.fit_age_trends(metacognition.score_participants(trials))):
        caption = "Each dot is one participant, and the line is the least-squares trend."
        page.add_figure(plots.by_age(), title="By age", caption=caption)
        page.add_table(format_statistics(trends), caption="Change per year, with 95% intervals.")
