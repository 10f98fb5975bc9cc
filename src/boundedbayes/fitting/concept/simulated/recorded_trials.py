"""Concept data by distinct stimulus sequence, so that its presentations share one simulation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._core.random_streams import derive_stream
from boundedbayes.data import Dataset, Judgments
from boundedbayes.data.confidence_ratings import get_rating_bounds
from boundedbayes.responses.base import NO_RESPONSE
from boundedbayes.tasks.concept.recorded_sequences import ConceptSequenceBatch, TrialStimuli


class SharedTrial(NamedTuple):
    """One trial of a stimulus sequence, and its presentations.

    A *query* is a distinct response to the trial that at least one participant rated.
    """

    stimuli: TrialStimuli  # each array has one row
    rows: Array  # (presentations, rows of the data set per trial)
    responses: Ints  # (presentations,): an output, or NO_RESPONSE
    query_responses: Ints
    queries: slice  # their indices among those of the whole data set


class SharedSequence(NamedTuple):
    """`seed` depends only on the stimuli, so the order of the data changes no simulation."""

    seed: int
    trials: list[SharedTrial]


class RatedTrials(NamedTuple):
    """The trials with a response and a rating, in the order of the data set."""

    first_rows: Array
    query_indices: Array
    responses: Ints
    item_counts: Array
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class RecordedTrials:
    """The stimulus sequences of a data set. The other arrays have a value for each row."""

    sequences: list[SharedSequence]
    rated: RatedTrials | None
    query_count: int
    responses: Ints
    previous_responses: Ints  # NO_RESPONSE on a block's first trial, or if it is missing
    true_outputs: Ints  # under `predict`; otherwise 0
    outcome_counts: Array


def group_recorded_trials(dataset: Dataset, batches: list[ConceptSequenceBatch]) -> RecordedTrials:
    row_count, bounds = len(dataset.frame), get_rating_bounds(dataset)
    responses, previous_responses = np.full((2, row_count), NO_RESPONSE, np.int32)
    outcome_counts = np.ones(row_count, np.int64)
    sequences, rated_parts, query_count = [], [], 0
    for stimuli, trial_rows, trial_responses in _iterate_sequences(dataset, batches):
        trials: list[SharedTrial] = []
        for trial, rows, outputs in zip(stimuli, trial_rows, trial_responses, strict=True):
            item_count = trial.test_types.shape[1]
            responses[rows], outcome_counts[rows] = outputs[:, None], 1 << item_count
            if trials and trials[-1].stimuli.test_types.shape[1] == item_count:
                previous_responses[rows] = trials[-1].responses[:, None]
            query_responses = outputs[:0]
            if bounds is not None:
                lower, upper = _get_trial_ratings(dataset, bounds, rows)
                is_rated = ~np.isnan(lower) & (outputs != NO_RESPONSE)
                query_responses, inverse = np.unique(outputs[is_rated], return_inverse=True)
                rated_parts.append(
                    RatedTrials(
                        rows[is_rated, 0],
                        query_count + inverse,
                        outputs[is_rated],
                        np.full(len(inverse), item_count),
                        lower[is_rated],
                        upper[is_rated],
                    )
                )
            queries = slice(query_count, query_count := query_count + len(query_responses))
            trials.append(SharedTrial(trial, rows, outputs, query_responses, queries))
        description = repr([[array.tolist() for array in trial] for trial in stimuli])
        sequences.append(SharedSequence(derive_stream("simulated likelihood", description), trials))
    rated = None
    if query_count:
        columns = [np.concatenate(parts) for parts in zip(*rated_parts, strict=True)]
        order = np.argsort(columns[0])
        rated = RatedTrials(*(column[order] for column in columns))
    true_outputs = np.zeros(row_count, np.int32)
    if not isinstance(dataset, Judgments):
        true_outputs[:] = dataset.frame["truth"].fillna(0)
    return RecordedTrials(
        sequences, rated, query_count, responses, previous_responses, true_outputs, outcome_counts
    )


def _iterate_sequences(
    dataset: Dataset, batches: list[ConceptSequenceBatch]
) -> Iterator[tuple[list[TrialStimuli], list[Array], list[Ints]]]:
    """For each distinct stimulus sequence and trial: the stimuli, the rows and the responses."""
    for batch in batches:
        positions = range(len(batch.trials))
        boundaries = np.flatnonzero(np.diff(batch.stimulus_indices)) + 1
        for sequences in np.split(np.arange(len(batch.rows)), boundaries):
            index = batch.stimulus_indices[sequences[:1]]
            stimuli = [TrialStimuli(*(array[index] for array in trial)) for trial in batch.trials]
            rows = [batch.list_trial_rows(position, sequences) for position in positions]
            responses = [
                np.where(
                    dataset.usable[trial_rows].all(axis=1),
                    batch.get_outputs(trial_rows),
                    NO_RESPONSE,
                ).astype(np.int32)
                for trial_rows in rows
            ]
            yield stimuli, rows, responses


def _get_trial_ratings(
    dataset: Dataset, bounds: tuple[Floats, Floats], rows: Array
) -> tuple[Floats, Floats]:
    """The bounds of each trial's rating, which may be on any or all of its `rows`."""
    lower, upper = (np.fmin.reduce(bound[rows], axis=1) for bound in bounds)
    if (is_ambiguous := np.fmax.reduce(bounds[0][rows], axis=1) > lower).any():
        dataset.table.raise_row_error(
            int(dataset.frame["row"].iloc[rows[is_ambiguous.argmax(), 0]]),
            "this trial's items have different `confidence` ratings, but the model rates a "
            "trial's judgments together. Give one rating per trial, on any or all of its rows.",
        )
    return lower, upper
