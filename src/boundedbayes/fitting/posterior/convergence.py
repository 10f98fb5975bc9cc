"""Convergence diagnostics, from ArviZ. The limits are those of Vehtari et al. (2021)."""

import numpy as np
import pandas as pd
lazy from arviz_stats.base.array import array_stats

from boundedbayes._core.array_types import Floats

MAX_R_HAT = 1.01
MIN_ESS = 400
_COLUMNS = ["r_hat", "ess_bulk", "ess_tail"]


def diagnose_draws(draws: Floats) -> pd.DataFrame:
    """A row for each of `draws`, of shape (variables, chains, draws). NaN if it is constant."""
    statistics = np.full((len(draws), len(_COLUMNS)), np.nan)
    is_varying = np.ptp(draws, axis=2).any(axis=1)
    if is_varying.any():
        varying = draws[is_varying]
        statistics[is_varying, 0] = array_stats.rhat(varying)
        statistics[is_varying, 1] = array_stats.ess(varying, method="bulk")
        statistics[is_varying, 2] = array_stats.ess(varying, method="tail", prob=(0.05, 0.95))
    table = pd.DataFrame(statistics, columns=_COLUMNS)
    has_enough_draws = (table[["ess_bulk", "ess_tail"]] >= MIN_ESS).all(axis="columns")
    return table.assign(converged=(table["r_hat"] < MAX_R_HAT) & has_enough_draws)
