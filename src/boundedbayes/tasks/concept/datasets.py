"""Read the concept task's data, from a file or from a simulated run."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from boundedbayes import lot
from boundedbayes._core.errors import InputError
from boundedbayes.data import Dataset, Judgments, Ratings, Source, read_judgments, read_ratings
from boundedbayes.data.block_types import STACKED_BLOCK
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.tasks.concept.stimuli import STIMULUS_COLUMNS
from boundedbayes.tasks.recorded_sequences import DataRequest, RunRecord


def read_concept_dataset(
    source: Source | Dataset, domain: lot.Domain, request: DataRequest, *, has_feedback: bool
) -> Dataset:
    """Judgments of single items under feedback, and otherwise predictions of whole groups."""
    if unsupported := request.options.keys() - {"columns", "scale", "where"}:
        raise InputError(f"`{min(unsupported)}` applies to reports and choices, not to concepts.")
    columns, where = request.options.get("columns"), request.options.get("where")
    if not isinstance(source, Dataset):
        if has_feedback:
            return read_judgments(
                source,
                domain,
                columns=columns,
                where=where,
                require_responses=request.require_responses,
            )
        source = read_ratings(
            source, domain, columns=columns, where=where, require_confidence=False
        )
    if not isinstance(source, Judgments if has_feedback else Ratings):
        protocol = "feedback" if has_feedback else "predict"
        raise InputError(f"{source.table.name} does not hold the `{protocol}` protocol.")
    if IS_PREDICTABLE_COLUMN in source.frame:
        return source
    return _mark_modeled_rows(source)


def tabulate_group_responses(run: RunRecord) -> pd.DataFrame:
    """A row for each trial: its participant, its stimuli, the response and any rating."""
    if "response" not in run.trials:
        raise InputError("The run did not keep `response`. Add it to `record` and run it again.")
    table = run.tabulate_design().join(run.stimuli[list(STIMULUS_COLUMNS)])
    table = table.join(run.trials.filter(["response", "confidence"])).sort_values(
        "agent", kind="stable", ignore_index=True
    )
    table.attrs = run.trials.attrs
    return table.rename(columns={"agent": "participant"})


def tabulate_item_responses(run: RunRecord, domain: lot.Domain) -> pd.DataFrame:
    """A row for each item that was judged under feedback."""
    groups = tabulate_group_responses(run)
    items, labels = (
        _split_lists(groups["show"], ", "),
        _split_lists(groups["passed"], " ").flatten(),
    )
    group_indices = items.value_parent_indices().to_numpy()
    table = groups.drop(columns=["show", "passed", "test", "truth", "response"]).take(group_indices)
    slots = np.arange(len(group_indices)) - items.offsets.to_numpy()[group_indices]
    encoded = items.flatten().dictionary_encode()
    values_by_feature = zip(*(item.split() for item in encoded.dictionary.to_pylist()), strict=True)
    features = {
        name: pd.Categorical(values).take(encoded.indices.to_numpy())
        for name, values in zip(domain.features, values_by_feature, strict=True)
    }
    return table.reset_index(drop=True).assign(
        slot=slots,
        **features,
        label=np.asarray(pc.equal(labels, "1"), np.int64),
        response=groups["response"].to_numpy(np.int64)[group_indices] >> slots & 1,
    )


def _split_lists(column: pd.Series[str], separator: str) -> pa.ListArray:
    """Each value as a list. Equal values are split once."""
    values = pd.Categorical(column)
    texts = pa.array(values.categories.to_numpy(object), pa.large_string())
    return pc.split_pattern(texts, separator).take(values.codes)


def _mark_modeled_rows(dataset: Dataset) -> Dataset:
    """Mark the rows outside stacked blocks as modeled. Those with a response remain usable."""
    is_stacked = (dataset.frame["block_type"] == STACKED_BLOCK).to_numpy()
    frame = dataset.frame.assign(**{IS_PREDICTABLE_COLUMN: dataset.usable & ~is_stacked})
    if "block_type" in dataset.table:  # the reader keeps only whether a block is stacked
        frame["block_type"] = dataset.table.parse_labels("block_type").take(frame["row"].to_numpy())
    usage, is_included = dataset.usage.exclude_rows(
        {
            "in stacked blocks": is_stacked & dataset.usable,
            "with no response": frame["response"].isna().to_numpy() & dataset.usable,
        }
    )
    return replace(dataset, frame=frame, usable=dataset.usable & is_included, usage=usage)
