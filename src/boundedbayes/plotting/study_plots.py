"""The figures and report sections of sweeps and power analyses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boundedbayes.plotting.html_report import HtmlReport
from boundedbayes.plotting.run_plots import MAX_LINES, MEASURE_LABELS
from boundedbayes.plotting.style import REFERENCE_LINE_STYLE, create_axes, get_colors, label_axes

_MAX_TICK_LABELS = 12
_MAX_TICK_LABEL_LENGTH = 24
_TARGET_POWER = 0.8


def add_sweep_sections(
    report: HtmlReport,
    summary: pd.DataFrame,
    runs: pd.DataFrame,
    cell_labels: Mapping[str, list[Any]],
) -> None:
    """Append the summary, and a figure per measure against the key that has the most values."""
    report.add_section("Summary").add_table(
        summary, caption="Means over replicates of each run's means."
    )
    report.add_section("Figures")
    varied_keys = [key for key, labels in cell_labels.items() if len(labels) > 1]
    if not varied_keys:
        return
    x_key = max(varied_keys, key=lambda key: len(cell_labels[key]))
    line_keys = [
        str(key) for key in summary.index.names if key != x_key and runs[key].nunique() > 1
    ]
    if line_keys and len(runs[line_keys].drop_duplicates()) > MAX_LINES:
        report.add_note(
            f"A figure would need more than {MAX_LINES} lines. Plot `runs.parquet` instead."
        )
        return
    for measure in ("correct", "confidence", "entropy", "alpha"):
        if measure in summary:
            report.add_figure(
                _plot_sweep_measure(runs, x_key, cell_labels[x_key], line_keys, measure),
                title=MEASURE_LABELS[measure],
                caption="Means over all trials. Bars are ±1 standard error over replicates.",
            )


def add_power_section(report: HtmlReport, rates: pd.DataFrame) -> None:
    report.add_section("Power").add_figure(
        plot_power_curve(rates),
        title="Chance of detecting each effect",
        caption=f"Bars are 95% Monte Carlo intervals. The dashed line marks {_TARGET_POWER:.0%}.",
    )
    report.add_table(
        rates.dropna(axis="columns", how="all"),
        caption="power is the share of all studies with a significant test; se, low and high are "
        "its Monte Carlo error and 95% interval. slope or estimate is the median estimate, and "
        "coverage the share of its 95% intervals that hold the truth. A failed fit detects "
        "nothing.",
    )


def add_null_section(report: HtmlReport, rates: pd.DataFrame, significance: float) -> None:
    report.add_section("With no effect").add_figure(
        plot_power_curve(rates, significance=significance),
        title="False positives",
        caption="Bars are 95% Monte Carlo intervals. The dashed line is the level of the test.",
    )
    report.add_table(rates.drop(columns="coverage"))


def add_model_sections(report: HtmlReport, problems: pd.DataFrame, model_yaml: str) -> None:
    """Append the reasons for failed fits, and the scenario that was fitted."""
    if not problems.empty:
        report.add_section("Failed fits").add_table(problems)
    report.add_section("What was fitted").add_code(model_yaml)


def plot_power_curve(
    rates: pd.DataFrame, *, significance: float | None = None, ax: Axes | None = None
) -> Figure:
    """Plot power by sample size or, if `significance` is given, the false positive rate."""
    ax, legend = create_axes(ax), []
    table = rates.reset_index()
    groups = table.groupby([name for name in rates.index.names if name != "participants"])
    colors = get_colors(len(groups))
    for line_index, ((group_key, rows), color) in enumerate(zip(groups, colors, strict=True)):
        # The lines are offset horizontally, so that their error bars do not overlap.
        x_offset = (line_index - (len(groups) - 1) / 2) * table["participants"].max() / 100
        rate = rows["false_positives" if significance else "power"]
        errors = np.maximum([rate - rows["low"], rows["high"] - rate], 0)
        line = _draw_error_bars(ax, rows["participants"] + x_offset, rate, errors, color)
        legend.append((line, ", ".join(map(str, group_key))))
    ax.axhline(significance or _TARGET_POWER, **REFERENCE_LINE_STYLE)
    ax.set_xlim(left=0)
    ax.locator_params(axis="x", integer=True)
    _, y_max = ax.get_ylim()
    ax.set_ylim(0, max(y_max, 3 * significance) if significance else 1.02)
    y_label = "Share of studies significant" if significance else "Power"
    title = "Trials per block, effect" if "parameter" in table else "Trials per block"
    return label_axes(
        ax, x_label="Participants", y_label=y_label, legend=legend, legend_title=title
    )


def _plot_sweep_measure(
    runs: pd.DataFrame, x_key: str, x_labels: list[Any], line_keys: list[str], measure: str
) -> Figure:
    is_numeric = not isinstance(x_labels[0], str | bool)
    x_positions = {label: label if is_numeric else index for index, label in enumerate(x_labels)}
    groups = runs.groupby(line_keys or (lambda _: 0), sort=False, observed=True)
    ax, legend = create_axes(size=(8, 3.6) if len(line_keys) > 1 else (5.4, 3.6)), []
    for (group_key, rows), color in zip(groups, get_colors(len(groups)), strict=True):
        x_values = rows[x_key].astype(object).map(x_positions)
        means = rows.groupby(x_values)[measure].agg(["mean", "sem"])
        line = _draw_error_bars(
            ax, means.index, means["mean"], means["sem"], color, is_connected=is_numeric
        )
        line_label = ", ".join(map(str, group_key)) if isinstance(group_key, tuple) else ""
        legend.append((line, line_label))
    if len(x_labels) <= _MAX_TICK_LABELS and not is_numeric:
        tick_labels = [str(label)[:_MAX_TICK_LABEL_LENGTH] for label in x_labels]
        ax.set_xticks(range(len(x_labels)), tick_labels, parse_math=False, rotation=20, ha="right")
    legend_title = ", ".join(key.split(".")[-1] for key in line_keys)
    return label_axes(
        ax, x_label=x_key, y_label=MEASURE_LABELS[measure], legend=legend, legend_title=legend_title
    )


def _draw_error_bars(
    ax: Axes, x: Any, y: Any, errors: Any, color: str, *, is_connected: bool = True
) -> Any:
    """Draw points with error bars, and return the artist for the legend."""
    line_format = "o-" if is_connected else "o"
    container = ax.errorbar(x, y, errors, fmt=line_format, color=color, markersize=4, linewidth=1.3)
    data_line, _, _ = container.lines
    return data_line
