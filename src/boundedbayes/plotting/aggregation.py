"""Grouping of rows into plotted series, and the mean and standard error of each point."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

ADULT_AGE = 18
AGE_BIN_COUNT = 5


def bin_ages(ages: NDArray[np.float64], bin_count: int = AGE_BIN_COUNT) -> pd.Categorical[str]:
    """About `bin_count` quantile bins, none of which spans `ADULT_AGE`.

    If there are few distinct ages, each has its own bin.
    """
    has_age = ~np.isnan(ages)
    distinct_ages = np.unique(ages[has_age])
    has_bin_per_age = len(distinct_ages) <= AGE_BIN_COUNT + 1
    if has_bin_per_age:
        rounded_ages, lower_edges = ages, distinct_ages
    else:
        steps_per_year = 1 if np.ptp(distinct_ages) >= 3 else 10
        rounded_ages = np.floor(ages * steps_per_year) / steps_per_year
        quantiles = []
        for stratum_mask in (ages < ADULT_AGE, ages >= ADULT_AGE):
            if stratum_mask.any():
                stratum_bin_count = max(1, round(bin_count * stratum_mask.sum() / has_age.sum()))
                levels = np.arange(stratum_bin_count) / stratum_bin_count
                quantiles.append(np.quantile(rounded_ages[stratum_mask], levels, method="lower"))
        lower_edges = np.unique(np.concatenate(quantiles))
    codes = np.where(has_age, np.searchsorted(lower_edges, rounded_ages, side="right") - 1, -1)
    upper_edges = [rounded_ages[codes == code].max() for code in range(len(lower_edges))]
    labels = [
        f"{lower:.10g}" if lower == upper else f"{lower:.10g}–{upper:.10g}"
        for lower, upper in zip(lower_edges, upper_edges, strict=True)
    ]
    if has_bin_per_age and len(set(np.round(distinct_ages, 1))) == len(distinct_ages):
        labels = [f"{age:g}" for age in np.round(distinct_ages, 1)]
    return pd.Categorical.from_codes(codes, pd.Index(labels), ordered=True)


def average_over_agents(
    bin_ids: NDArray[np.int64], agent_ids: NDArray[Any], x: NDArray[Any], y: NDArray[Any]
) -> pd.DataFrame:
    """The means of `x` and `y` and the standard error of `y`, indexed by bin ID.

    One agent's rows are not independent, so the error is clustered by agent. If all agents have
    the same number of rows, it equals the standard error of the per-agent means.
    """
    is_finite = np.isfinite(x) & np.isfinite(y)
    agent_ids, x, y = agent_ids[is_finite], x[is_finite], y[is_finite]
    bin_codes, distinct_bin_ids = pd.factorize(bin_ids[is_finite], sort=True)
    bin_count = len(distinct_bin_ids)
    row_counts = np.bincount(bin_codes)
    x_means, y_means = (np.bincount(bin_codes, values) / row_counts for values in (x, y))
    # A cluster is the rows of one agent in one bin.
    cluster_codes, cluster_keys = pd.factorize(agent_ids.astype(np.int64) * bin_count + bin_codes)
    cluster_bins = cluster_keys % max(bin_count, 1)
    cluster_residuals = np.bincount(cluster_codes, y - y_means[bin_codes])
    agent_counts = np.bincount(cluster_bins)
    correction = agent_counts / np.where(agent_counts > 1, agent_counts - 1, np.nan)
    errors = np.sqrt(np.bincount(cluster_bins, cluster_residuals**2) * correction) / row_counts
    return pd.DataFrame(
        {"x": x_means, "y": y_means, "error": errors, "agents": agent_counts},
        index=distinct_bin_ids,
    )
