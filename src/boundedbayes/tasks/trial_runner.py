"""What joins a task's stimuli to a belief state, for one group of agents."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

lazy import pandas as pd

from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes._core.array_types import Array, Bools
from boundedbayes.inference.base import BeliefState, HypothesisSpace, TrialContext
from boundedbayes.learners.agent_parameters import AgentParameters
from boundedbayes.learners.settings import Learner
from boundedbayes.learners.social_messages import NetworkSlice
from boundedbayes.tasks.recorded_stimuli import ReplayCursor


class CategoricalColumn(NamedTuple):
    """A column of text, as codes into `names`."""

    codes: Array
    names: Sequence[str]


class TrialStimuli(Protocol):
    """One trial's stimuli for a whole group, in a form that is cheap to keep."""

    def get_columns(self, rows: slice) -> dict[str, Array | CategoricalColumn]:
        """The columns of the stimuli table for these agents."""


@dataclass(frozen=True)
class RunnerSetup:
    """All that a task needs to know of a group of agents."""

    learner: Learner
    agents: AgentKeys
    parameters: AgentParameters
    network: NetworkSlice | None = None
    event_changes: Sequence[Mapping[str, Any]] = ()  # of every event that may reach the group
    replay: ReplayCursor | None = None  # the source of stimuli, if they are not generated


class TrialRunner[BlockType, Stimuli: TrialStimuli](ABC):
    """A group's stimuli and beliefs, block after block. Only `run_chunk` is called from threads."""

    hypothesis_space: HypothesisSpace[Any]
    belief_state: BeliefState[Any]
    outcome_count: int
    """The size of the latest trial's predictive."""

    @property
    def chunk_size(self) -> int:
        return self.belief_state.chunk_size

    @abstractmethod
    def get_category_names(self) -> dict[str, Sequence[str]]:
        """The names behind this block's codes, for each column of text."""

    @abstractmethod
    def begin_block(self, block: BlockType, number: int) -> None:
        """Start a block. `number` keys its random streams."""

    @abstractmethod
    def apply_event(self, changes: Mapping[str, Any], trial: int, selected: Bools) -> None:
        """Apply an event's keys that belong to the task."""

    @abstractmethod
    def begin_trial(self, trial: int, required_columns: frozenset[str]) -> Stimuli:
        """Generate a trial's stimuli, or read them in a replay."""

    @abstractmethod
    def run_chunk(self, context: TrialContext, stimuli: Stimuli) -> Array:
        """Fill the columns of the task and the belief state, and return each agent's truth."""

    @abstractmethod
    def encode_responses(self, responses: pd.Series[Any], rows: Array) -> Array:
        """These rows of a table's column of responses, as this block's outcome indices."""

    def compute_predictive(self, agent: int) -> Array:
        return self.belief_state.compute_predictive(slice(agent, agent + 1)).ravel()

    def get_diagnostics(self) -> Mapping[str, float]:
        return self.belief_state.get_diagnostics()
