"""Figures of a fit."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from boundedbayes._core.errors import InputError
from boundedbayes.plotting.check_plots import plot_checks, plot_learning_curves
from boundedbayes.plotting.run_plots import NotApplicableError
from boundedbayes.plotting.style import (
    PALETTE,
    REFERENCE_LINE_STYLE,
    create_axes,
    get_colors,
    label_axes,
)

_NO_PARAMETER = "any parameter"
_BIN_COUNT = 12
_MAX_PLOTTED_PARTICIPANTS = 2000
_MAX_PLOTTED_ROWS = 1500


class FitTables(Protocol):
    """The DataFrames of a fit. A figure reads only those it needs, so they can be lazy."""

    @property
    def estimates(self) -> pd.DataFrame: ...
    @property
    def participants(self) -> pd.DataFrame: ...
    @property
    def curves(self) -> pd.DataFrame: ...
    @property
    def rows(self) -> pd.DataFrame: ...
    def check_predictions(self) -> pd.DataFrame: ...


class FitPlots:
    """Each method draws on `ax`, or on a new figure, and returns the figure."""

    def __init__(self, tables: FitTables, labels: Mapping[str, str]) -> None:
        """`labels` replace parameters' names on the axes."""
        self._tables, self._labels = tables, labels

    def by_age(self, parameter: str | None = None, *, ax: Axes | None = None) -> Figure:
        """The fitted curve with its 95% band, over each participant's own estimate."""
        curves, participants = self._tables.curves, self._subsample_participants()
        individual_names = self._list_individual_parameters()
        name = parameter or next(iter([*curves["parameter"], *individual_names]), _NO_PARAMETER)
        curves = curves[curves["parameter"] == name]
        has_ages = "age" in participants and participants["age"].nunique() > 1
        has_points = name in individual_names and has_ages
        unidentified_keys = self._tables.estimates.query("estimate.isna()")["key"]
        if curves.empty and (
            not has_points or unidentified_keys.str.contains(f".{name}.", regex=False).any()
        ):
            raise NotApplicableError(f"The fit has no estimates of {name} by age.")
        ax, legend = create_axes(ax), list[tuple[Artist, str]]()
        plotted_values = list(curves["estimate"])
        if has_points:
            ages, estimates = participants["age"], participants[name]
            ax.scatter(ages, estimates, s=12, color="0.45", alpha=0.55, linewidths=0)
            plotted_values += list(estimates)
        groups = curves.groupby("curve", sort=False)
        for (label, curve), color in zip(groups, get_colors(len(groups)), strict=True):
            ax.fill_between(curve["age"], curve["low"], curve["high"], color=color, alpha=0.2, lw=0)
            (line,) = ax.plot(curve["age"], curve["estimate"], color=color)
            legend.append((line, str(label)))
        _set_y_scale(ax, plotted_values)
        return label_axes(
            ax, x_label="Age (years)", y_label=self._labels.get(name, name), legend=legend
        )

    def participants(self, parameter: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Each participant's estimate and 95% interval, in order."""
        individual_names = self._list_individual_parameters()
        name = parameter or next(iter(individual_names), _NO_PARAMETER)
        if name not in individual_names:
            raise NotApplicableError(f"The fit has no estimate of {name} for each participant.")
        table = self._subsample_participants().dropna(subset=name).sort_values(name)
        ax, ranks = create_axes(ax), np.arange(1, len(table) + 1)
        ax.plot(ranks, table[name], "o", color=PALETTE[0], markersize=3)
        _set_y_scale(ax, list(table[name]))
        ax.vlines(ranks, table[f"{name}_low"], table[f"{name}_high"], color=PALETTE[0], alpha=0.35)
        return label_axes(
            ax, x_label="Participants, in order", y_label=self._labels.get(name, name)
        )

    def predictions(self, *, ax: Axes | None = None) -> Figure:
        """Observed against predicted, as means over rows with similar predictions."""
        rows, ax = self._tables.rows, create_axes(ax)
        means = _compute_binned_means(rows, "predicted", ["predicted", "observed"])
        sample = _subsample_rows(rows, _MAX_PLOTTED_ROWS)
        if sample["observed"].nunique() > 2:
            ax.scatter(sample["predicted"], sample["observed"], s=5, color="0.6", alpha=0.3, lw=0)
        ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
        ax.plot(means["predicted"], means["observed"], "o-", color=PALETTE[0], markersize=4)
        return label_axes(ax, x_label="Predicted", y_label="Observed")

    def updates(self, *, ax: Axes | None = None) -> Figure:
        """The mean change in reported log-odds against the evidence, observed and predicted."""
        rows = self._tables.rows
        if "prior" not in rows:
            raise NotApplicableError("Only reports show the size of each update.")
        probabilities = rows[["observed", "predicted", "prior"]].to_numpy(float)
        with np.errstate(divide="ignore"):
            log_odds = np.log(probabilities / (1 - probabilities))
        is_finite = np.isfinite(log_odds).all(axis=1)
        if not is_finite.any():
            raise NotApplicableError("No report and its prior are both inside the scale.")
        observed, predicted, prior = log_odds[is_finite].T
        changes = rows[is_finite].assign(observed=observed - prior, predicted=predicted - prior)
        means = _compute_binned_means(changes, "llr", ["llr", "observed", "predicted"])
        ax = create_axes(ax)
        (data_line,) = ax.plot(means["llr"], means["observed"], "o", color=PALETTE[0], zorder=3)
        (fit_line,) = ax.plot(means["llr"], means["predicted"], color=PALETTE[1])
        (bayes_line,) = ax.plot(means["llr"], means["llr"], **REFERENCE_LINE_STYLE)
        legend = [(data_line, "Data"), (fit_line, "Fit"), (bayes_line, "Bayes")]
        return label_axes(
            ax, x_label="Log-likelihood ratio", y_label="Change in log-odds", legend=legend
        )

    def checks(self, *, ax: Axes | None = None) -> Figure:
        """The statistics of `check_predictions`, against the 95% range of the replicates."""
        return plot_checks(self._get_checks(), ax)

    def learning(self, *, ax: Axes | None = None) -> Figure:
        """The learning curve of each age group, against the 95% band of the replicates."""
        return plot_learning_curves(self._get_checks(), ax)

    def _get_checks(self) -> pd.DataFrame:
        try:
            return self._tables.check_predictions()
        except InputError as error:
            raise NotApplicableError(str(error)) from None

    def _subsample_participants(self) -> pd.DataFrame:
        return _subsample_rows(self._tables.participants, _MAX_PLOTTED_PARTICIPANTS)

    def _list_individual_parameters(self) -> list[str]:
        """The parameters that have an estimate and an interval for each participant."""
        columns = self._tables.participants.columns
        return [name for name in columns if f"{name}_low" in columns]


def _subsample_rows(table: pd.DataFrame, max_count: int) -> pd.DataFrame:
    """A random sample, since a fixed stride can select one trial of every block."""
    return table if len(table) <= max_count else table.sample(max_count, random_state=0)


def _compute_binned_means(rows: pd.DataFrame, bin_column: str, columns: list[str]) -> pd.DataFrame:
    """The weighted means of `columns` in each quantile bin of `bin_column`."""
    keys = rows[bin_column].round(6)
    bins = keys if keys.nunique() <= _BIN_COUNT else pd.qcut(keys, _BIN_COUNT, duplicates="drop")
    sums = rows[columns].mul(rows["weight"], axis="index").groupby(bins, observed=True).sum()
    return sums.div(rows["weight"].groupby(bins, observed=True).sum(), axis="index")


def _set_y_scale(ax: Axes, estimates: list[float]) -> None:
    """Use a log scale if `estimates` span a wide range, with limits that ignore the intervals."""
    values = np.array(estimates, float)
    low, high = np.nanmin(values), np.nanmax(values[values < 1e4], initial=0)
    if low > 0 and high > 4 * low:
        ax.set(yscale="log", ylim=(low / 1.8, high * 1.8))
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.yaxis.set_minor_formatter(NullFormatter())
    elif high > 0 and low >= 0:
        ax.set_ylim(-0.03 * high, 1.5 * high)
