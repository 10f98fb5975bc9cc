"""Add `participant` to the trials of a paired run that was stored without that column."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from boundedbayes.storage.manifest import parse_manifest
from boundedbayes.storage.parquet import read_column_names, read_table

type TrialsUpgrade = Callable[[pd.DataFrame], pd.DataFrame]


def create_trials_upgrade(table_path: Path) -> TrialsUpgrade:
    """A function that adds ``participant`` to batches of the stored table, if it lacks them.

    It is the identity except for the trials of a run with more agents than participants.
    """
    metadata = parse_manifest(table_path.parent).metadata
    if (
        not table_path.name.endswith("trials.parquet")
        or metadata.get("people") == metadata.get("agents")
        or "participant" in read_column_names(table_path)
    ):
        return lambda trials: trials
    agents = read_table(table_path.with_name(table_path.name.replace("trials", "agents")))
    # Each condition assigns a cohort's members to its block orders in rotation.
    orders = agents.get("order", pd.Series(1, agents.index))
    group_keys = [agents["condition"], agents["cohort"]]
    member_indices = orders.groupby([*group_keys, orders]).cumcount()
    member_indices = member_indices * orders.groupby(group_keys).transform("max") + orders - 1
    cohort_offsets = agents["agent"].groupby(agents["cohort"]).transform("min")
    participants = (cohort_offsets + member_indices).to_numpy(np.int32)
    return lambda trials: (
        trials.assign(participant=participants[trials["agent"]]) if "agent" in trials else trials
    )
