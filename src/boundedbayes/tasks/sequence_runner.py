"""Take simulated learners through the stimuli of recorded sequences."""

from typing import Any

from boundedbayes._core.array_types import Array
from boundedbayes.inference.base import BeliefState, TrialContext
from boundedbayes.tasks.recorded_sequences import SequenceBatch


class SequenceRunner:
    """The counterpart of `TrialRunner` for agents that each follow one sequence of `batch`."""

    def __init__(self, batch: SequenceBatch[Any], belief_state: BeliefState[Any]) -> None:
        self.batch, self.belief_state = batch, belief_state

    def begin_trial(self, position: int, sequences: Array) -> int:
        """Present a trial to the first agents, and return its number of outcomes."""
        self.evidence, outcome_count = self.batch.present_trial(
            self.belief_state, position, sequences
        )
        return outcome_count

    def run_trial(self, context: TrialContext) -> None:
        """Update those agents, and fill the columns of `context.outputs` that the task provides."""
        self.belief_state.advance_trial(context, self.evidence)
