"""The figures of a run: ``result.plot``."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.validation import validate_arguments
from boundedbayes.plotting.aggregation import AGE_BIN_COUNT, average_over_agents, bin_ages
from boundedbayes.plotting.style import (
    PALETTE,
    REFERENCE_LINE_STYLE,
    create_axes,
    get_colors,
    label_axes,
)

# Axis labels by column, in order of preference for a learning curve.
MEASURE_LABELS = {
    "correct": "Proportion correct",
    "item_accuracy": "Proportion of items correct",
    "avg_correct": "Proportion correct so far",
    "max_probability": "Probability of the likeliest answer",
    "entropy": "Entropy of the prediction (nats)",
    "response_probability": "Probability of the response",
    "confidence": "Confidence (0–100)",
    "belief": "Belief in the first bag",
    "report": "Reported belief in the first bag",
    "kl": "Change in belief (KL, nats)",
    "alpha": "Weight on the evidence, α",
}
MAX_LINES = 12
MAX_POINTS_PER_LINE = 400
MAX_SCATTER_POINTS = 3000
_LINE_STYLES = ("-", "--", ":", "-.")
_LEGEND_TITLES = {"age": "Age (years)", "cohort": "Cohort", "condition": "Condition"}


class NotApplicableError(InputError):
    """The result lacks the columns or the variation that a plot needs."""


class _LineGrouping(NamedTuple):
    """The groups that set the colour and the line style of each row of `trials`."""

    color_column: str
    color_groups: pd.Categorical[Any]
    style_groups: pd.Categorical[Any]


class RunPlots:
    """Figures of a run. Each method returns a Matplotlib `Figure`.

    Pass ``ax=`` to draw into existing axes. Pass ``by=`` a column of `trials` or `agents`
    to choose the lines; by default they are age groups, or cohorts where ages do not vary, and
    each is split by condition. Bands are ±1 standard error, clustered by agent.
    """

    def __init__(
        self,
        trials: pd.DataFrame,
        agents: pd.DataFrame,
        participant_count: int,
        *,
        is_incomplete: bool = False,
    ) -> None:
        self._trials = trials
        self._agents = agents
        self._participant_count = participant_count
        self._is_incomplete = is_incomplete

    @validate_arguments
    def learning_curves(
        self, measure: str | None = None, *, by: str | None = None, ax: Axes | None = None
    ) -> Figure:
        """A column of `trials` against the trial, averaged over blocks.

        By default that is `correct` or, if it was not recorded, the next available measure.
        """
        measure = measure or next(
            (name for name in MEASURE_LABELS if name in self._trials), "correct"
        )
        trial = self._get_numeric_column("trial")
        bin_width = np.ceil(trial.max(initial=1) / MAX_POINTS_PER_LINE)
        ax, legend = self._draw_lines(
            trial, self._get_numeric_column(measure), (trial - 1) // bin_width, by, ax
        )
        ax.xaxis.set_major_locator(
            MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
        return label_axes(
            ax, x_label="Trial", y_label=MEASURE_LABELS.get(measure, measure), **legend
        )

    @validate_arguments
    def confidence(self, *, by: str | None = None, ax: Axes | None = None) -> Figure:
        """Confidence ratings against the trial, averaged over blocks."""
        return self.learning_curves("confidence", by=by, ax=ax)

    @validate_arguments
    def belief(self, *, by: str | None = None, ax: Axes | None = None) -> Figure:
        """Belief in the first bag against the Bayesian posterior on the same chips.

        A Bayesian lies on the diagonal, and a conservative learner is flatter. Bookbag only.
        """
        bayes_belief = self._get_numeric_column("bayes_belief")
        ax, legend = self._draw_lines(
            bayes_belief, self._get_numeric_column("belief"), np.rint(bayes_belief * 20), by, ax
        )
        _draw_diagonal(ax, 1)
        return label_axes(
            ax, x_label="Bayesian posterior of the first bag", y_label="Learner's belief", **legend
        )

    @validate_arguments
    def calibration(self, *, by: str | None = None, ax: Axes | None = None) -> Figure:
        """The proportion correct at each level of confidence, in ten bins.

        Points under the diagonal are overconfident.
        """
        rating = self._get_numeric_column("confidence")
        rating_bins = np.minimum(rating.round(6) // 10, 9)  # so that 29.999… shares a bin with 30
        ax, legend = self._draw_lines(
            rating, self._get_numeric_column("correct"), rating_bins, by, ax
        )
        _draw_diagonal(ax, 100)
        return label_axes(
            ax, x_label=MEASURE_LABELS["confidence"], y_label=MEASURE_LABELS["correct"], **legend
        )

    @validate_arguments
    def lam_by_age(self, *, ax: Axes | None = None) -> Figure:
        """Each agent's λ against its age, with the median and quartiles of each age group.

        Points are drawn for at most 3,000 agents; the medians use all of them.
        """
        agents = self._agents.reindex(columns=["cohort", "age", "lam"]).dropna()
        if agents["age"].nunique() < 2:
            raise NotApplicableError("λ by age needs agents that have `lam` and differ in `age`.")
        ax = self._create_axes(ax)
        sample = agents.sample(min(len(agents), MAX_SCATTER_POINTS), random_state=0).sort_index()
        cohorts = list(sample.groupby("cohort", observed=True, sort=False))
        if len(cohorts) >= len(PALETTE):
            cohorts = [("agents", sample)]
        legend: list[tuple[Artist, str]] = []
        for (name, cohort), color in zip(cohorts, PALETTE, strict=False):
            points = ax.scatter(cohort["age"], cohort["lam"], 9, color, alpha=0.4, linewidths=0)
            legend.append((points, str(name)))
        age_bins = bin_ages(agents["age"].to_numpy(np.float64))
        by_age_bin = agents[["age", "lam"]].groupby(pd.Index(age_bins))
        lower, median, upper = (by_age_bin.quantile(level) for level in (0.25, 0.5, 0.75))
        ax.vlines(median["age"], lower["lam"], upper["lam"], color="black", linewidth=1.2)
        (median_markers,) = ax.plot(median["age"], median["lam"], "o", color="black", markersize=4)
        legend.append((median_markers, "median, quartiles"))
        if 0 < 20 * agents["lam"].min() < agents["lam"].max():
            ax.set_yscale("log")
            if agents["lam"].max() < 1e4 * agents["lam"].min():
                ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
            ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            ax.yaxis.set_minor_formatter(NullFormatter())
        return label_axes(ax, x_label="Age (years)", y_label="Cost of updating, λ", legend=legend)

    def _create_axes(self, ax: Axes | None) -> Axes:
        ax = create_axes(ax)
        if self._is_incomplete:
            ax.set_title("Incomplete run", loc="right", fontsize="small")
        return ax

    def _has_column(self, name: str) -> bool:
        return name in self._trials or name in self._agents

    def _get_column(self, name: str) -> pd.Series[Any]:
        """A column of either table, with one value for each row of `trials`."""
        if name in self._trials:
            return self._trials[name]
        if name in self._agents:
            return self._agents.set_index("agent")[name].reindex(self._trials["agent"])
        raise NotApplicableError(
            f"This plot needs the column {name!r}, which the task lacks or `record` omitted. "
            + suggest_name(name, dict.fromkeys([*self._trials, *self._agents]))
        )

    def _get_numeric_column(self, name: str) -> NDArray[np.float64]:
        column = self._get_column(name)
        if not pd.api.types.is_numeric_dtype(column):
            raise InputError(f"The column {name!r} holds labels. Plot a numeric column.")
        return column.to_numpy(np.float64)

    def _group_rows(self, column: str, age_bin_count: int = AGE_BIN_COUNT) -> pd.Categorical[Any]:
        if column != "age":
            return pd.Categorical(self._get_column(column)).remove_unused_categories()
        age_bins = bin_ages(self._get_numeric_column("age"), age_bin_count)
        is_missing = age_bins.isna()
        if not is_missing.any():
            return age_bins
        # Agents without an age, often the adults, are grouped by cohort.
        cohorts = pd.Categorical(self._get_column("cohort"))[is_missing].remove_unused_categories()
        codes = age_bins.codes.astype(np.int32)
        codes[is_missing] = len(age_bins.categories) + cohorts.codes.astype(np.int32)
        labels = [*age_bins.categories, *(f"{name} (no age)" for name in cohorts.categories)]
        return pd.Categorical.from_codes(codes, pd.Index(labels))

    def _choose_grouping(self, by: str | None) -> _LineGrouping:
        ungrouped = pd.Categorical.from_codes(np.zeros(len(self._trials), np.int8), pd.Index([""]))
        if by is not None:
            groups = self._group_rows(by)
            if len(groups.categories) > MAX_LINES:
                raise InputError(
                    f"{by!r} has {len(groups.categories):,} values, and a plot has at most "
                    f"{MAX_LINES} lines. Set `by` to a column with fewer values."
                )
            return _LineGrouping(by, groups, ungrouped)
        has_varying_age = self._has_column("age") and self._get_column("age").nunique() > 1
        column = "age" if has_varying_age else "cohort"
        conditions = self._group_rows("condition") if self._has_column("condition") else ungrouped
        style_count = len(conditions.categories)
        groups = self._group_rows(column, AGE_BIN_COUNT if style_count < 2 else 3)
        color_count = len(groups.categories)
        if (
            color_count > 1
            and style_count <= len(_LINE_STYLES)
            and color_count * style_count <= MAX_LINES
        ):
            return _LineGrouping(column, groups, conditions)
        # With too many lines to read, keep the conditions: they are what the experiment compares.
        if 1 < style_count <= MAX_LINES:
            return _LineGrouping("condition", conditions, ungrouped)
        return _LineGrouping(column, groups if color_count <= MAX_LINES else ungrouped, ungrouped)

    def _draw_lines(
        self,
        x: NDArray[np.float64],
        y: NDArray[np.float64],
        x_bins: NDArray[np.float64],
        by: str | None,
        ax: Axes | None,
    ) -> tuple[Axes, dict[str, Any]]:
        """Draw the mean of `y` in each bin. Return the axes and `label_axes`' legend arguments."""
        color_column, color_groups, style_groups = self._choose_grouping(by)
        style_count = len(style_groups.categories)
        line_ids = color_groups.codes.astype(np.int64) * style_count + style_groups.codes
        point_indices = np.nan_to_num(x_bins).clip(0, MAX_POINTS_PER_LINE - 1).astype(np.int64)
        has_group = (color_groups.codes >= 0) & (style_groups.codes >= 0)
        # An agent's copies in paired conditions are one participant, not independent observations.
        participant_ids = self._trials["agent"].to_numpy() % self._participant_count
        means = average_over_agents(
            line_ids * MAX_POINTS_PER_LINE + point_indices,
            participant_ids,
            x,
            np.where(has_group, y, np.nan),
        )

        ax = self._create_axes(ax)
        colors = get_colors(len(color_groups.categories), ordered=color_column == "age")
        legend = []
        for line_id, points in means.groupby(means.index // MAX_POINTS_PER_LINE):
            color_code, style_code = divmod(int(str(line_id)), style_count)
            color = colors[color_code]
            lower, upper = points["y"] - points["error"], points["y"] + points["error"]
            ax.fill_between(points["x"], lower, upper, color=color, alpha=0.18, linewidth=0)
            (line,) = ax.plot(
                points["x"],
                points["y"],
                color=color,
                linestyle=_LINE_STYLES[style_code],
                linewidth=1.6,
                marker="o" if len(points) <= 25 else "",
                markersize=3,
            )
            names = (
                str(color_groups.categories[color_code]),
                str(style_groups.categories[style_code]),
            )
            legend.append((line, ", ".join(filter(None, names))))
        legend_title = _LEGEND_TITLES.get(color_column, color_column)
        return ax, {"legend": legend, "legend_title": legend_title}


def _draw_diagonal(ax: Axes, x_max: float) -> None:
    ax.plot([0, x_max], [0, 1], **REFERENCE_LINE_STYLE)
    ax.set(xlim=(-0.02 * x_max, 1.02 * x_max), ylim=(-0.02, 1.02))
