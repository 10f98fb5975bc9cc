"""Recorded concept data as sequences of evidence, for the sequential likelihood."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boundedbayes import lot
from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes.config.limits import MAX_GROUP_SIZE
from boundedbayes.data import Dataset, Judgments
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.inference.base import BeliefState
from boundedbayes.inference.concepts.base import ConceptBeliefState, ConceptEvidence, Examples
from boundedbayes.inference.concepts.space import ProgramHypothesisSpace
from boundedbayes.inference.enumeration.grouping import find_unique_rows
from boundedbayes.learners.settings import Learner
from boundedbayes.tasks.concept.recorded_stimuli import ListColumn
from boundedbayes.tasks.recorded_sequences import RecordedChoices, ResponseTally, SequenceBatch

type SpaceFactory = Callable[[Learner], ProgramHypothesisSpace]

_MAX_PREDICTIVE_ELEMENTS = 1 << 19  # agents × outcomes on one trial
_MAX_AGENT_COUNT = 1 << 14  # bounds the evidence that a belief state stores per agent


class TrialStimuli(NamedTuple):
    """One trial's stimulus types and labels, each as (stimulus sequences, items)."""

    example_types: Ints
    labels: Array
    test_types: Ints


@dataclass(frozen=True)
class ConceptSequenceBatch(SequenceBatch[ConceptEvidence]):
    """Sequences with equal numbers of trials, and equal numbers of items on each trial.

    A belief state requires this, so `rows` has no padding.
    """

    create_space: SpaceFactory
    trials: list[TrialStimuli]
    stimulus_indices: Array  # each sequence's row in the arrays of `trials`

    @property
    def max_agent_count(self) -> int:
        max_test_size = max(trial.test_types.shape[1] for trial in self.trials)
        return min(_MAX_PREDICTIVE_ELEMENTS >> max_test_size, _MAX_AGENT_COUNT)

    def create_belief_state(self, learner: Learner, agent_count: int) -> ConceptBeliefState:
        # All nodes of a sequence share its stimuli, and stacked blocks are not modeled.
        space = replace(self.create_space(learner), has_shared_stimuli=True, pair_count=0)
        agents = AgentKeys(0, (("", range(agent_count)),))
        return space.create_belief_state(agents, learner.update_rule)

    @abstractmethod
    def get_outputs(self, trial_rows: Array) -> Array:
        """The response to each trial of `list_trial_rows`, with slot 0 as bit 0."""

    def _prepare_trial(
        self,
        state: BeliefState[ConceptEvidence],
        position: int,
        sequences: Array,
        *,
        responds_first: bool,
    ) -> tuple[ConceptEvidence, int]:
        assert isinstance(state, ConceptBeliefState)
        distinct_indices, inverse = np.unique(self.stimulus_indices[sequences], return_inverse=True)
        trial = TrialStimuli(*(array[distinct_indices] for array in self.trials[position]))
        examples = Examples(inverse.astype(np.int32), trial.example_types, trial.labels)
        state.prepare_trial(position + 1, examples, trial.test_types)
        evidence = ConceptEvidence(examples, trial.test_types, responds_first)
        return evidence, 1 << trial.test_types.shape[1]


@dataclass(frozen=True)
class FeedbackBatch(ConceptSequenceBatch):
    """`protocol: feedback`: a row for each item, which is judged before its trial's labels."""

    response_counts: Floats  # of "no" and of "yes", as (2, rows of the data set)

    def present_trial(
        self, state: BeliefState[ConceptEvidence], position: int, sequences: Array
    ) -> tuple[ConceptEvidence, int]:
        return self._prepare_trial(state, position, sequences, responds_first=True)

    def match_choices(self, position: int, sequences: Array, predictive: Floats) -> RecordedChoices:
        rows = self.list_trial_rows(position, sequences)
        item_count = rows.shape[1]
        bits = np.arange(1 << item_count)[:, None] >> np.arange(item_count) & 1
        marginals = np.stack([predictive @ (1.0 - bits), predictive @ bits.astype(float)], axis=2)
        counts = self.response_counts[:, rows]
        is_listed = counts > 0
        is_listed[1] |= ~is_listed[0]  # a row with no response still has a prediction
        responses, agents, slots = np.nonzero(is_listed)
        return RecordedChoices(
            rows[agents, slots],
            agents,
            marginals[agents, slots],
            responses.astype(np.int32),
            counts=counts[is_listed],
            targets=1,
            is_item=True,
        )

    def tally_responses(self) -> ResponseTally:
        positions = range(len(self.trials))
        rows = np.hstack([self.list_trial_rows(index, slice(None)) for index in positions]).ravel()
        no_counts, yes_counts = self.response_counts[:, rows]
        return ResponseTally(rows, yes_counts, no_counts + yes_counts)

    def get_outputs(self, trial_rows: Array) -> Array:
        is_yes = self.response_counts[1, trial_rows] > 0
        return np.asarray(is_yes @ (1 << np.arange(trial_rows.shape[1])))

    def list_trial_rows(self, position: int, sequences: Array | slice) -> Array:
        item_count = self.trials[position].test_types.shape[1]
        return np.asarray(self.rows[sequences, position, None] + np.arange(item_count))


@dataclass(frozen=True)
class PredictionBatch(ConceptSequenceBatch):
    """`protocol: predict`: a row for each test group, which is predicted after the labels."""

    responses: Ints  # of every row of the data set
    true_outputs: Ints

    def present_trial(
        self, state: BeliefState[ConceptEvidence], position: int, sequences: Array
    ) -> tuple[ConceptEvidence, int]:
        return self._prepare_trial(state, position, sequences, responds_first=False)

    def match_choices(self, position: int, sequences: Array, predictive: Floats) -> RecordedChoices:
        rows = self.rows[sequences, position]
        agents, targets = np.arange(len(rows)), self.true_outputs[rows]
        return RecordedChoices(rows, agents, predictive, self.responses[rows], targets=targets)

    def tally_responses(self) -> ResponseTally:
        rows = self.rows.ravel()
        is_correct = self.responses[rows] == self.true_outputs[rows]
        return ResponseTally(rows, is_correct.astype(float), np.ones(len(rows)))

    def get_outputs(self, trial_rows: Array) -> Array:
        return self.responses[trial_rows[:, 0]]


def batch_concept_sequences(
    dataset: Dataset, domain: lot.Domain, create_space: SpaceFactory
) -> Iterator[ConceptSequenceBatch]:
    if isinstance(dataset, Judgments):
        return _batch_feedback_sequences(dataset, create_space)
    return _batch_prediction_sequences(dataset, domain, create_space)


def _batch_feedback_sequences(
    dataset: Judgments, create_space: SpaceFactory
) -> Iterator[FeedbackBatch]:
    frame = dataset.frame
    stimulus_types, labels = frame["kind"].to_numpy(np.int32), frame["label"].to_numpy(bool)
    response_counts = frame[["no", "yes"]].to_numpy(float).T
    first_rows = np.flatnonzero(np.diff(frame["group"].to_numpy(), prepend=-1))
    item_counts = np.diff(first_rows, append=len(frame))
    if item_counts.max() > MAX_GROUP_SIZE:
        dataset.table.raise_row_error(
            int(frame["row"].iloc[first_rows[item_counts.argmax()]]),
            f"this trial has {item_counts.max()} items, but this learner can be fitted to "
            f"at most {MAX_GROUP_SIZE} items per trial. `response: sample` with `inference: "
            "enumerate` has no such limit.",
        )
    for trial_indices in _group_by_shape(frame["sequence"].to_numpy()[first_rows], item_counts):
        rows, trials = first_rows[trial_indices], []
        for trial_rows, item_count in zip(rows.T, item_counts[trial_indices[0]], strict=True):
            item_rows = trial_rows[:, None] + np.arange(item_count)
            item_types = stimulus_types[item_rows]
            trials.append(TrialStimuli(item_types, labels[item_rows], item_types))
        rows, trials, stimulus_indices = _deduplicate_stimuli(rows, trials)
        yield FeedbackBatch(rows, create_space, trials, stimulus_indices, response_counts)


def _batch_prediction_sequences(
    dataset: Dataset, domain: lot.Domain, create_space: SpaceFactory
) -> Iterator[PredictionBatch]:
    frame = dataset.frame
    modeled_rows = np.flatnonzero(frame[IS_PREDICTABLE_COLUMN])
    if not len(modeled_rows):
        return
    examples = ListColumn(frame["show"].astype("category"), ", ", domain.item_number)
    labels = ListColumn(frame["passed"].astype("category"), " ", int)
    tests = ListColumn(frame["test"].astype("category"), ", ", domain.item_number)
    true_outputs = frame["truth"].fillna(0).to_numpy(np.int32)
    responses = frame["response"].fillna(0).to_numpy(np.int32)
    item_counts = np.column_stack(
        [column.lengths[column.codes[modeled_rows]] for column in (examples, tests)]
    )
    for trial_indices in _group_by_shape(frame["sequence"].to_numpy()[modeled_rows], item_counts):
        rows = modeled_rows[trial_indices]
        trials = [
            TrialStimuli(
                domain.kinds(examples.take_rows(trial_rows)),
                labels.take_rows(trial_rows).astype(bool),
                domain.kinds(tests.take_rows(trial_rows)),
            )
            for trial_rows in rows.T
        ]
        rows, trials, stimulus_indices = _deduplicate_stimuli(rows, trials)
        yield PredictionBatch(rows, create_space, trials, stimulus_indices, responses, true_outputs)


def _group_by_shape(sequence_ids: Array, item_counts: Array) -> Iterator[Array]:
    """Trial indices as (sequences, trials), for each distinct series of `item_counts`."""
    offsets = np.flatnonzero(np.diff(sequence_ids, prepend=-1, append=-1))
    ranges_by_shape: dict[bytes, list[range]] = {}
    for start, stop in pairwise(offsets):
        ranges_by_shape.setdefault(item_counts[start:stop].tobytes(), []).append(range(start, stop))
    return map(np.array, ranges_by_shape.values())


def _deduplicate_stimuli(
    rows: Array, trials: list[TrialStimuli]
) -> tuple[Array, list[TrialStimuli], Array]:
    """`rows` sorted by stimulus sequence, the distinct stimuli, and each row's index into them."""
    distinct = find_unique_rows(np.hstack([array for trial in trials for array in trial]))
    order = np.argsort(distinct.inverse, kind="stable")
    distinct_trials = [
        TrialStimuli(*(array[distinct.first_indices] for array in trial)) for trial in trials
    ]
    return rows[order], distinct_trials, distinct.inverse[order]
