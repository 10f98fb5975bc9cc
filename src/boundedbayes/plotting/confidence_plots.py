"""Figures 2, 3 and 4 of Mills et al. (2023), calibration curves, and metacognition by age."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boundedbayes.plotting.aggregation import average_over_agents
from boundedbayes.plotting.run_plots import MAX_SCATTER_POINTS, MEASURE_LABELS
from boundedbayes.plotting.style import PALETTE, NotebookFigure, create_axes, get_colors, label_axes

_PREDICTOR_LABELS = {
    "avg_correct": "Average correct",
    "correct": "Correct",
    "response_probability": "Response probability",
    "avg_response_probability": "Average response probability",
}
_STATISTIC_LABELS = {
    "overconfidence": "Confidence − accuracy",
    "brier": "Brier score",
    "roc_area": "Type-2 ROC area",
}
_MIN_CALIBRATION_PARTICIPANTS = 3  # in a bin; with fewer its interval spans most of the axis


def plot_rating_histograms(trials: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Figure 2: a histogram of ``confidence`` for each ``wording`` in `trials`."""
    ax = create_axes(ax)
    ratings_by_wording = trials.groupby("wording")["confidence"]
    colors = get_colors(len(ratings_by_wording))
    legend: list[tuple[Artist, str]] = []
    for (wording, ratings), color in zip(ratings_by_wording, colors, strict=True):
        counts, bin_edges = np.histogram(ratings, bins=20, range=(0, 100))
        proportions = counts / len(ratings)
        ax.stairs(proportions, bin_edges, fill=True, color=color, alpha=0.12)
        outline = ax.stairs(proportions, bin_edges, color=color, linewidth=1.4)
        legend.append((outline, str(wording)))
    return label_axes(
        ax,
        x_label=MEASURE_LABELS["confidence"],
        y_label="Proportion of ratings",
        legend=legend,
        legend_title="Wording",
    )


def plot_accuracy_by_trial(
    trials: pd.DataFrame, *, is_simulated: bool, ax: Axes | None = None
) -> Figure:
    """Figure 3: ``correct`` and ``ideal_correct`` by ``trial``, ±1 standard error.

    The standard error is over the values of ``participant``.
    """
    ax = create_axes(ax)
    trial_numbers = trials["trial"].to_numpy(np.int64)
    participant_indices, _ = pd.factorize(trials["participant"])
    legend: list[tuple[Artist, str]] = []
    for column, label, color in [
        ("ideal_correct", "Ideal learner", "0.25"),
        ("correct", "Simulated participants" if is_simulated else "Participants", PALETTE[0]),
    ]:
        if trials[column].isna().all():
            continue
        means = average_over_agents(
            trial_numbers, participant_indices, trial_numbers, trials[column].to_numpy()
        )
        lower, upper = means["y"] - means["error"], means["y"] + means["error"]
        ax.fill_between(means["x"], lower, upper, color=color, alpha=0.18, linewidth=0)
        (line,) = ax.plot(means["x"], means["y"], "o-", color=color, markersize=3)
        legend.append((line, label))
    ax.set_ylim(-0.02, 1.02)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return label_axes(ax, x_label="Trial", y_label=MEASURE_LABELS["correct"], legend=legend)


def plot_predictor_regressions(points: pd.DataFrame, correlations: pd.DataFrame) -> Figure:
    """Figure 4: ``confidence`` against the four predictors that depend on the response.

    `points` has a column for each predictor, and `correlations` has a row with its ``r``.
    """
    sampled_points = points.sample(min(len(points), MAX_SCATTER_POINTS), random_state=0)
    figure = NotebookFigure(figsize=(10, 2.9), layout="constrained")
    axes = figure.subplots(1, len(_PREDICTOR_LABELS), sharey=True)
    for ax, (predictor, label) in zip(axes, _PREDICTOR_LABELS.items(), strict=True):
        x, y = sampled_points[predictor], sampled_points["confidence"]
        ax.scatter(x, y, 10, PALETTE[0], alpha=0.45, linewidths=0)
        correlation = correlations["r"][predictor]
        if np.isnan(correlation):
            ax.set_title("R is undefined", fontsize=10)
        else:
            x_range = points[predictor].agg(["min", "max"]).to_numpy()
            complete = points.dropna(subset=predictor)
            coefficients = np.polyfit(complete[predictor], complete["confidence"], 1)
            ax.plot(x_range, np.polyval(coefficients, x_range), color=PALETTE[1], linewidth=1.6)
            ax.set_title(f"R = {correlation:.2f}", fontsize=10)
        ax.set(xlim=(-0.04, 1.04), ylim=(-2, 102), xlabel=label)
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9)
    axes[0].set_ylabel(MEASURE_LABELS["confidence"])
    return figure


def plot_calibration_curves(
    calibration: pd.DataFrame, by: str | None, *, ax: Axes | None = None
) -> Figure:
    """``accuracy``, from ``low`` to ``high``, against ``confidence``, with a line per ``group``."""
    ax = create_axes(ax)
    ax.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=0.8)
    groups = calibration.groupby("group", sort=False)
    legend: list[tuple[Artist, str]] = []
    for (label, bins), color in zip(
        groups, get_colors(len(groups), ordered=by == "age"), strict=True
    ):
        bins = bins[bins["people"] >= min(_MIN_CALIBRATION_PARTICIPANTS, bins["people"].max())]
        ax.vlines(bins["confidence"], bins["low"], bins["high"], color, alpha=0.4, linewidth=1)
        (line,) = ax.plot(bins["confidence"], bins["accuracy"], "o-", color=color, markersize=3)
        legend.append((line, str(label)))
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return label_axes(
        ax,
        x_label="Confidence, as a probability",
        y_label=MEASURE_LABELS["correct"],
        legend=legend,
        legend_title=(by or "").capitalize(),
    )


def plot_statistics_by_age(participants: pd.DataFrame, trends: pd.DataFrame) -> Figure:
    """Statistics of `participants` against ``age``. `trends` has their ``slope`` and ``p``."""
    figure = NotebookFigure(figsize=(10, 2.9), layout="constrained")
    axes = figure.subplots(1, len(_STATISTIC_LABELS), sharex=True)
    for ax, (name, label) in zip(axes, _STATISTIC_LABELS.items(), strict=True):
        points = participants[["age", name]].dropna()
        sampled = points.sample(min(len(points), MAX_SCATTER_POINTS), random_state=0)
        ax.scatter(sampled["age"], sampled[name], 10, PALETTE[0], alpha=0.45, linewidths=0)
        slope, p_value = trends["slope"][name], trends["p"][name]
        if not np.isnan(p_value):
            ages = points["age"].agg(["min", "max"]).to_numpy()
            line = points[name].mean() + slope * (ages - points["age"].mean())
            ax.plot(ages, line, color=PALETTE[1], linewidth=1.6)
            p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
            ax.set_title(f"{slope:+.4f} per year, {p_text}", fontsize=10)
        ax.set(xlabel="Age", ylabel=label)
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9)
    return figure
