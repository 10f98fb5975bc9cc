"""Figures of a model comparison."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from boundedbayes.plotting.style import (
    PALETTE,
    REFERENCE_LINE_STYLE,
    create_axes,
    get_colors,
    label_axes,
)


def plot_model_ranking(table: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Each model's difference from the best, in held-out log-likelihood or else in BIC."""
    ax = create_axes(ax, size=(5.4, 1.3 + 0.3 * len(table)))
    has_held_out = "delta_held_out" in table
    deltas = table["delta_held_out" if has_held_out else "delta_bic"]
    errors = table.get("delta_se" if has_held_out else "delta_bic_se")
    positions = np.arange(len(table))
    ax.errorbar(deltas, positions, xerr=errors, fmt="o", color=PALETTE[0], clip_on=False)
    ax.set_xscale("symlog", linthresh=10)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    ax.axvline(0, **REFERENCE_LINE_STYLE)
    ax.set_yticks(positions, list(table.index), parse_math=False)
    ax.set_ylim(len(table) - 0.5, -0.5)
    x_label = "Shortfall in held-out log-likelihood" if has_held_out else "ΔBIC"
    return label_axes(ax, x_label=x_label, y_label="")


def plot_model_frequencies(table: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Each model's frequency and 95% interval, from a table indexed by model or (group, model)."""
    models = table.index.unique("model")
    if table.index.nlevels == 1:
        ax = create_axes(ax, size=(5.4, 1.3 + 0.3 * len(models)))
        positions, errors = np.arange(len(models)), _compute_error_bars(table)
        ax.errorbar(table["frequency"], positions, xerr=errors, fmt="o", color=PALETTE[0])
        ax.set_yticks(positions, list(models), parse_math=False)
        ax.set(xlim=(0, 1), ylim=(len(models) - 0.5, -0.5))
        return label_axes(ax, x_label="Frequency in the population", y_label="")
    ax, groups, legend = create_axes(ax, size=(6.4, 3.6)), table.index.unique(0), []
    group_name, positions = str(table.index.names[0]), np.arange(len(groups))
    offsets = 0.06 * (np.arange(len(models)) - (len(models) - 1) / 2)
    for model, color, offset in zip(models, get_colors(len(models)), offsets, strict=True):
        rows = table[table.index.get_level_values("model") == model]
        container = ax.errorbar(
            positions + offset,
            rows["frequency"],
            yerr=_compute_error_bars(rows),
            fmt="o-" if group_name == "age" else "o",
            color=color,
            elinewidth=1,
        )
        legend.append((container.lines[0], str(model)))
    ax.set_xticks(positions, list(map(str, groups)), parse_math=False)
    ax.set(xlim=(-0.5, len(groups) - 0.5), ylim=(0, 1))
    return label_axes(ax, x_label=group_name.capitalize(), y_label="Frequency", legend=legend)


def _compute_error_bars(table: pd.DataFrame) -> list[pd.Series[float]]:
    return [(table[end] - table["frequency"]).abs() for end in ("low", "high")]
