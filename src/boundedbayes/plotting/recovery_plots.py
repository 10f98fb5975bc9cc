"""The figures and report sections of parameter recovery and model recovery."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.plotting.html_report import HtmlReport
from boundedbayes.plotting.run_plots import MAX_SCATTER_POINTS
from boundedbayes.plotting.style import PALETTE, REFERENCE_LINE_STYLE, create_axes, label_axes

_MAX_PARAMETER_FIGURES = 12
_MAX_PLOTTED_STUDIES = 200
_COVERAGE_TOLERANCE = 1e-9
_COVERED_COLOR, _MISSED_COLOR = PALETTE[0], PALETTE[1]
_METHOD_COLORS = {"separate": PALETTE[4], "hierarchical": PALETTE[0]}


class RecoveryPlots:
    """Figures of a recovery. Each returns a Matplotlib `Figure`, and takes ``ax=``."""

    def __init__(
        self,
        estimates: pd.DataFrame,
        participants: pd.DataFrame,
        confusion_matrices: Mapping[str, pd.DataFrame],
    ) -> None:
        self._estimates = estimates
        self._participants = participants
        self._confusion_matrices = confusion_matrices  # by information criterion

    def parameter(self, name: str, *, ax: Axes | None = None) -> Figure:
        """Each study's estimate and 95% interval: against the truth or else in order."""
        rows = _select_parameter_rows(self._estimates, name).dropna(subset="estimate")
        rows = rows.head(_MAX_PLOTTED_STUDIES).sort_values("estimate")
        true_values = rows["true"]
        has_varying_truth = true_values.nunique() > 1
        x = true_values if has_varying_truth else np.arange(1, len(rows) + 1)
        is_missed = (true_values < rows["low"] - _COVERAGE_TOLERANCE) | (
            true_values > rows["high"] + _COVERAGE_TOLERANCE
        )
        colors = np.where(is_missed, _MISSED_COLOR, _COVERED_COLOR).tolist()
        ax = create_axes(ax)
        ax.locator_params(axis="x", integer=not has_varying_truth)
        ax.vlines(x, rows["low"], rows["high"], colors, linewidth=0.8, alpha=0.5)
        ax.scatter(x, rows["estimate"], s=10, c=colors, zorder=3)
        if has_varying_truth:
            _draw_identity_line(ax, true_values.iloc[0])
        elif true_values.notna().any():
            ax.axhline(true_values.iloc[0], **REFERENCE_LINE_STYLE)
        _clip_outliers(ax, rows[["true", "estimate", "low", "high"]].to_numpy())
        x_label = (
            f"True {name}" if has_varying_truth else "Simulated study, in order of its estimate"
        )
        return label_axes(ax, x_label=x_label, y_label=f"Fitted {name}")

    def participants(self, name: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Each person's own estimate against their true value, by method.

        By default for the first parameter, on the scale of α if it was recovered on that too.
        """
        if self._participants.empty:
            raise InputError("No parameter was recovered for each participant.")
        if name is None:
            names = self._participants["parameter"].unique()
            name = min(names, key=str.isidentifier)  # the label of an α is a formula
        rows = _select_parameter_rows(self._participants, name)
        rows = rows.sample(min(len(rows), MAX_SCATTER_POINTS // 2), random_state=0)
        ax, legend = create_axes(ax), []
        for method, color in _METHOD_COLORS.items():
            method_rows = rows[rows["method"] == method]
            if len(method_rows):
                x, y = method_rows["true"], method_rows["estimate"]
                legend.append((ax.scatter(x, y, s=7, c=color, alpha=0.5, linewidths=0), method))
        _draw_identity_line(ax, rows["true"].iloc[0])
        _clip_outliers(ax, rows[["true", "estimate"]].to_numpy())
        return label_axes(
            ax, x_label=f"True {name}", y_label=f"Fitted {name}", legend=legend, legend_title="Fit"
        )

    def confusion(self, criterion: str = "bic", *, ax: Axes | None = None) -> Figure:
        """The confusion matrix."""
        if criterion not in list(self._confusion_matrices):
            raise InputError(f'`criterion` must be "bic" or "aic", not {criterion!r}.')
        matrix = self._confusion_matrices[criterion]
        if matrix.empty:
            raise InputError("No models were compared. Run the recovery with `models=True`.")
        if not matrix["failed"].any():
            matrix = matrix.drop(columns="failed")
        ax = create_axes(ax)
        ax.pcolormesh(matrix.to_numpy(), cmap="Blues", vmin=0, vmax=1)
        for (row, column), share in np.ndenumerate(matrix.to_numpy()):
            color = "white" if share > 0.6 else "black"
            ax.text(column + 0.5, row + 0.5, f"{share:.2f}", ha="center", va="center", color=color)
        ax.set_xticks(np.arange(len(matrix.columns)) + 0.5, matrix.columns)
        ax.set_yticks(np.arange(len(matrix)) + 0.5, matrix.index)
        ax.invert_yaxis()
        return label_axes(
            ax, x_label=f"Best model by {criterion.upper()}", y_label="Simulated model"
        )


def add_recovery_sections(
    report: HtmlReport,
    summary: pd.DataFrame,
    participant_summary: pd.DataFrame,
    plots: RecoveryPlots,
) -> None:
    report.add_section("Parameters").add_table(
        summary.dropna(axis="columns", how="all"),
        caption="Means over the studies that gave an estimate. coverage is the share of 95% "
        "intervals that hold the truth; at_bound and failed count studies.",
    )
    for name in summary.index[summary["estimate"].notna()][:_MAX_PARAMETER_FIGURES]:
        caption = "Lines are 95% intervals, orange where they miss the dashed truth."
        report.add_figure(plots.parameter(name), title=name, caption=caption)

    report.add_section("Participants")
    if not participant_summary.empty:
        report.add_table(
            participant_summary.dropna(axis="columns", how="all"),
            caption="Separate fits see one person's data; a hierarchical fit also draws on "
            "everyone else's. λ has no upper bound, so judge it by its rank correlation, or as "
            "α = 1/(1+λ).",
        )
        varying_names = participant_summary.dropna(subset="correlation").index.unique("parameter")
        for name in varying_names.drop("lam", errors="ignore"):
            report.add_figure(plots.participants(name), title=name, caption="Each dot is a person.")

    report.add_section("Models")
    for criterion, matrix in plots._confusion_matrices.items():
        if not matrix.empty:
            report.add_figure(
                plots.confusion(criterion),
                title=f"By {criterion.upper()}",
                caption="The share of each row's studies in which each model fitted best.",
            )


def _select_parameter_rows(table: pd.DataFrame, name: str) -> pd.DataFrame:
    parameter_names = list(table["parameter"].unique()) if "parameter" in table else []
    if name not in parameter_names:
        raise InputError(f"{name!r} was not recovered. {suggest_name(name, parameter_names)}")
    return table[table["parameter"] == name]


def _draw_identity_line(ax: Axes, anchor: float) -> None:
    """Draw y = x through `anchor`, which the axis limits then include."""
    ax.axline((anchor, anchor), slope=1, **REFERENCE_LINE_STYLE)


def _clip_outliers(ax: Axes, values: Any) -> None:
    """Limit the y axis if a few outliers, such as a λ at its bound, would compress the rest."""
    finite_values = values[np.isfinite(values)]
    if not finite_values.size:
        return
    minimum, lower_quartile, upper_quartile, maximum = np.quantile(
        finite_values, [0, 0.25, 0.75, 1]
    )
    upper_limit = upper_quartile + 10 * (upper_quartile - lower_quartile)
    if max(upper_quartile, 0) < upper_limit < maximum / 3:
        ax.set_ylim(minimum - 0.05 * (upper_limit - minimum), upper_limit)
        ax.set_title("Some values lie above the plot", loc="right", fontsize=8, color="0.4")
