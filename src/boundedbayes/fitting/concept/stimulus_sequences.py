"""Concept data, grouped by distinct stimulus sequence."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes.data import Dataset
from boundedbayes.data.concepts import Judgments
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.lot import Domain

MAX_ITEMS_PER_STEP = 8  # the joint outcome of a step has 2**items values


@dataclass(frozen=True, eq=False)
class StimulusSequence:
    """One sequence of labeled items, and the queries along it.

    A *step* is a group of items to predict, and an *outcome* is a bit mask of those that pass.
    The step's *events* are the sets of outcomes that its queries refer to, such as "slot 2 passes".
    A *presentation* is one block of the data that has this sequence.
    """

    label_balance: Ints  # (trials, stimulus types): positive minus negative labels
    trial_counts: Array  # (steps,): the number of trials whose labels precede the step
    test_items: list[Ints]  # each step's stimulus types
    event_masks: Floats  # (steps, outcomes, events), of 0 and 1
    segment_indices: Array  # (presentations,)
    row_indices: Array  # (presentations, queries)
    step_indices: Array  # (queries,)
    response_events: Array  # (presentations, queries): the event that the row's responses count
    target_events: Array  # (presentations, queries): the event that is predicted for the row

    @property
    def outcome_count(self) -> int:
        return int(self.event_masks.shape[1])

    @property
    def step_count(self) -> int:
        return len(self.test_items)

    @property
    def type_count(self) -> int:
        return int(self.label_balance.shape[1])

    @cached_property
    def outcome_codes(self) -> Ints:
        """The bits that each stimulus type sets in each step's outcome, if it passes."""
        codes = np.zeros((self.step_count, self.type_count), np.int32)
        for row, items in zip(codes, self.test_items, strict=True):
            np.add.at(row, items, 1 << np.arange(len(items), dtype=np.int32))
        return codes

    def select_step(self, step_index: int) -> StimulusSequence:
        """The queries of one step, with only the labels that precede it."""
        step, query_mask = slice(step_index, step_index + 1), self.step_indices == step_index
        return replace(
            self,
            label_balance=self.label_balance[: self.trial_counts[step_index]],
            trial_counts=self.trial_counts[step],
            test_items=self.test_items[step],
            event_masks=self.event_masks[step],
            row_indices=self.row_indices[:, query_mask],
            step_indices=np.zeros_like(self.step_indices[query_mask]),
            response_events=self.response_events[:, query_mask],
            target_events=self.target_events[:, query_mask],
        )

    def accumulate_labels(self, forgetting: float) -> Floats:
        """The decayed sum of `label_balance` at each step, as (steps, stimulus types)."""
        sums = np.zeros((len(self.label_balance) + 1, self.type_count))
        np.cumsum(self.label_balance, axis=0, out=sums[1:])
        if forgetting:
            for trial_index, balance in enumerate(self.label_balance):
                sums[trial_index + 1] = (1 - forgetting) * sums[trial_index] + balance
        return sums[self.trial_counts]


def build_feedback_sequences(dataset: Judgments, segment_offsets: Array) -> list[StimulusSequence]:
    """Under `feedback`, each item is a query, which precedes its trial's labels."""
    types, labels, groups = (dataset.frame[name].to_numpy() for name in ("kind", "label", "group"))
    offsets = dataset.sequence_offsets
    starts_by_stimuli: dict[bytes, list[int]] = {}
    for start, stop in pairwise(offsets):
        block = slice(start, stop)
        stimuli = np.array([types[block], labels[block], groups[block] - groups[start]])
        starts_by_stimuli.setdefault(stimuli.tobytes(), []).append(start)

    sequences = []
    for starts in starts_by_stimuli.values():
        rows = np.arange(starts[0], offsets[np.searchsorted(offsets, starts[0]) + 1])
        trial_indices, query_indices = groups[rows] - groups[rows[0]], np.arange(len(rows))
        label_balance = np.zeros(
            (trial_indices[-1] + 1, dataset.domain.stimulus_type_count), np.int32
        )
        np.add.at(label_balance, (trial_indices, types[rows]), np.where(labels[rows], 1, -1))
        slots = (query_indices - np.searchsorted(trial_indices, trial_indices)) % MAX_ITEMS_PER_STEP
        step_starts, slot_count = np.flatnonzero(slots == 0), int(slots.max()) + 1
        slot_masks = (np.arange(1 << slot_count)[:, None] >> np.arange(slot_count) & 1).astype(
            float
        )
        events = np.broadcast_to(slots, (len(starts), len(rows)))
        sequences.append(
            StimulusSequence(
                label_balance=label_balance,
                trial_counts=trial_indices[step_starts],
                test_items=np.split(types[rows].astype(np.int32), step_starts[1:]),
                event_masks=np.broadcast_to(slot_masks, (len(step_starts), *slot_masks.shape)),
                segment_indices=np.searchsorted(segment_offsets, starts, side="right") - 1,
                row_indices=np.add.outer(starts, query_indices),
                step_indices=np.cumsum(slots == 0) - 1,
                response_events=events,
                target_events=events,
            )
        )
    return sequences


def build_prediction_sequences(
    dataset: Dataset, domain: Domain, segment_offsets: Array
) -> list[StimulusSequence]:
    """Under `predict`, each trial is one query about a whole group, after the trial's labels."""
    frame = dataset.frame
    modeled_rows = np.flatnonzero(frame[IS_PREDICTABLE_COLUMN])
    if not len(modeled_rows):
        return []
    columns: list[Array] = [
        frame[name].astype(str).to_numpy() for name in ("show", "passed", "test")
    ]
    block_starts = np.flatnonzero(np.diff(frame["sequence"].to_numpy()[modeled_rows])) + 1
    rows_by_stimuli: dict[tuple[str, ...], list[Array]] = {}
    for rows in np.split(modeled_rows, block_starts):
        stimuli = tuple(text for column in columns for text in column[rows])
        rows_by_stimuli.setdefault(stimuli, []).append(rows)

    responses = frame["response"].fillna(frame["truth"]).to_numpy(float)
    outcomes = np.array([responses, frame["truth"].to_numpy(float)])
    sequences = []
    for rows in map(np.array, rows_by_stimuli.values()):
        example_texts, label_texts, test_texts = (column[rows[0]] for column in columns)
        test_items = [domain.group(text.split(", ")) for text in test_texts]
        label_balance = np.zeros((len(example_texts), domain.stimulus_type_count), np.int32)
        for balance, items, labels in zip(label_balance, example_texts, label_texts, strict=True):
            signs = 2 * np.array(labels.split(), int) - 1
            np.add.at(balance, domain.group(items.split(", ")), signs)
        step_indices, events = np.arange(len(test_items)), outcomes[:, rows].astype(np.intp)
        distinct_outcomes = [np.unique(events[..., index]) for index in step_indices]
        outcome_count = 1 << max(map(len, test_items))
        event_masks = np.zeros((len(test_items), outcome_count, max(map(len, distinct_outcomes))))
        for index, step_outcomes in enumerate(distinct_outcomes):
            event_masks[index, step_outcomes, np.arange(len(step_outcomes))] = 1
            events[..., index] = np.searchsorted(step_outcomes, events[..., index])
        response_events, target_events = events
        sequences.append(
            StimulusSequence(
                label_balance=label_balance,
                trial_counts=step_indices + 1,
                test_items=test_items,
                event_masks=event_masks,
                segment_indices=np.searchsorted(segment_offsets, rows[:, 0], side="right") - 1,
                row_indices=rows,
                step_indices=step_indices,
                response_events=response_events,
                target_events=target_events,
            )
        )
    return sequences
