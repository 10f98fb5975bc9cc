"""Number the trials of a jsPsych export, whose `trial_index` counts every screen."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes.data.headers import PARTICIPANT, normalize_header

if TYPE_CHECKING:
    from boundedbayes.data.tables import Table

EVIDENCE_COLUMNS = ("llr", "observation", "label")
RENUMBERING_NOTE = "Trials are numbered from 1 in each block, in the order of trial_index."


def has_screen_index(table: Table) -> bool:
    """Whether `trial` is mapped to the `trial_index` of a jsPsych export."""
    is_mapped = normalize_header(table.header_mapping.get("trial")) == "trialindex"
    return is_mapped and "trial_type" in map(str.lower, table.frame.columns)


def number_trials(table: Table, is_selected: Bools) -> Floats:
    """Each trial's rank in its block, and NaN for the other screens.

    An unselected row is a trial if it has evidence and the `trial_type` of a selected row. It then
    leaves a gap in the numbering, because the participant saw its evidence.
    """
    plugins = table.frame.loc[:, table.frame.columns.str.lower() == "trial_type"].iloc[:, 0]
    has_evidence = np.zeros(len(table), bool)
    for name in EVIDENCE_COLUMNS:
        if name in table:
            has_evidence |= table.find_filled_cells(name)
    is_trial = is_selected | (has_evidence & plugins.isin(plugins[is_selected].unique()).to_numpy())
    indices = pd.Series(table.parse_integers("trial")).where(is_trial)
    keys = [
        table.parse_labels(name).codes for name in (PARTICIPANT, "wave", "block") if name in table
    ]
    ranks = indices.groupby(keys or np.zeros(len(table))).rank(method="dense")
    return np.asarray(ranks, np.float64)
