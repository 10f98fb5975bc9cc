"""Figures of a table of predictive checks."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boundedbayes.plotting.run_plots import NotApplicableError
from boundedbayes.plotting.style import PALETTE, create_axes, get_colors, label_axes

_RANGE_COLOR = "#9ecae1"
_PERCENT_MEASURE_PREFIX = "confidence"  # on 0–100, unlike the others


def plot_checks(checks: pd.DataFrame, ax: Axes | None) -> Figure:
    """Each statistic that is not part of a learning curve, against the replicates' range."""
    table = checks[checks["trial"].isna()]
    is_percent = table["measure"].str.startswith(_PERCENT_MEASURE_PREFIX)
    values = table[["observed", "low", "high"]].div(np.where(is_percent, 100, 1), axis="index")
    ax, positions = create_axes(ax, size=(9, 0.9 + 0.27 * len(table))), np.arange(len(table))
    bounds = values["low"], values["high"]
    ranges = ax.hlines(positions, *bounds, color=_RANGE_COLOR, linewidth=7, capstyle="round")
    ax.plot(values["low"], positions, "o", c=_RANGE_COLOR, ms=7, mew=0)  # shows a range of width 0
    legend: list[tuple[Artist, str]] = [(ranges, "95% of replicates")]
    has_failed = table["failed"].to_numpy(bool)
    for mask, marker, color, label in [
        (~has_failed, "o", "0.15", "Data"),
        (has_failed, "X", PALETTE[1], "Data: check failed"),
    ]:
        if mask.any():
            size = 5 if marker == "o" else 8
            (line,) = ax.plot(values["observed"][mask], positions[mask], marker, c=color, ms=size)
            legend.append((line, label))
    labels = np.where(is_percent, table.index + " ÷ 100", table.index)
    ax.set_yticks(positions, labels, parse_math=False)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    return label_axes(ax, x_label="Value", y_label="", legend=legend)


def plot_learning_curves(checks: pd.DataFrame, ax: Axes | None) -> Figure:
    """The data's curve over trials in each age group, with the band of the replicates."""
    table = checks[checks["trial"].notna()]
    if table.empty:
        raise NotApplicableError("Every block has one trial, so there is no learning curve.")
    if (has_age := table["age_group"] != "").any():
        table = table[has_age]
    ax, legend = create_axes(ax), list[tuple[Artist, str]]()
    groups = table.groupby("age_group", sort=False)
    for (label, curve), color in zip(groups, get_colors(len(groups)), strict=True):
        ax.fill_between(curve["trial"], curve["low"], curve["high"], color=color, alpha=0.2, lw=0)
        (line,) = ax.plot(curve["trial"], curve["observed"], "o-", color=color, ms=3.5, lw=1)
        legend.append((line, str(label).capitalize()))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    y_label = table["measure"].iloc[0].capitalize()
    return label_axes(ax, x_label="Trial", y_label=y_label, legend=legend)
