"""The source of one block's stimuli in a task with a finite list of hypotheses."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from boundedbayes._core.array_types import Bools, Floats, Ints, Keys
from boundedbayes._core.random_streams import derive_stream, draw_categories, draw_uniforms
from boundedbayes.inference.finite.base import FiniteEvidence
from boundedbayes.inference.finite.space import FiniteHypothesisSpace
from boundedbayes.tasks.recorded_stimuli import ReplayCursor
from boundedbayes.tasks.trial_runner import RunnerSetup, TrialStimuli

ANY_OTHER_HYPOTHESIS = "other"


class FiniteStimuli(TrialStimuli, Protocol):
    @property
    def truth(self) -> Ints:
        """Each agent's true hypothesis on this trial."""

    def get_evidence(self, rows: slice, keys: Keys) -> FiniteEvidence:
        """What these agents, whose keys are given, observe."""


class FiniteStimulusSource(ABC):
    """One block's hypotheses, which is true for each agent, and what each agent observes."""

    def __init__(
        self, space: FiniteHypothesisSpace, setup: RunnerSetup, number: int, *, is_shared: bool
    ) -> None:
        self.space, self.agents, self.block_number = space, setup.agents, number
        self._is_shared = is_shared
        self._has_common_truth = is_shared or setup.network is not None

    @abstractmethod
    def generate_stimuli(self, trial: int) -> FiniteStimuli: ...

    @abstractmethod
    def count_observations(self, trial_count: int) -> int:
        """The counted observations that each agent makes in this many trials."""

    def read_stimuli(self, trial: int, replay: ReplayCursor) -> FiniteStimuli:
        """A recorded trial. By default it is generated again, from the recorded `truth`."""
        return self.generate_stimuli(trial)

    def draw_truth(self, fixed_name: str | None, is_possible: ArrayLike) -> None:
        if fixed_name is not None:
            truth = np.array([self.space.names.index(fixed_name)], np.int32)
        else:
            # If a script rules everything out, the belief states report on which trial.
            weights = self.space.prior * np.asarray(is_possible)
            cumulative = accumulate_weights(weights if weights.any() else self.space.prior)
            stream = derive_stream("truth", self.block_number)
            truth = draw_categories(self._get_truth_keys(), stream, cumulative)
        self.truth: Ints = np.ascontiguousarray(np.broadcast_to(truth, len(self.agents)))

    def change_truth(self, selected: Bools, name: str, trial: int) -> None:
        names = self.space.names
        if name in names:
            new_truth: Ints | int = names.index(name)
        else:
            stream = derive_stream(ANY_OTHER_HYPOTHESIS, trial, self.block_number)
            uniform_draws = draw_uniforms(self._get_truth_keys(), stream)
            offset = 1 + (uniform_draws * (len(names) - 1)).astype(np.int32)
            new_truth = (self.truth + offset) % len(names)
        # A new array, since the stimuli of earlier trials hold the old one.
        self.truth = np.where(selected, new_truth, self.truth).astype(np.int32)

    def get_stimulus_keys(self, keys: Keys) -> Keys:
        return np.repeat(self.agents.derive_common_key(), len(keys)) if self._is_shared else keys

    def _get_truth_keys(self) -> Keys:
        agents = self.agents
        return agents.derive_common_key() if self._has_common_truth else agents.get_keys()


type StimulusSourceFactory[BlockType] = Callable[[BlockType, int], FiniteStimulusSource]
"""From a block and the number that keys its random streams."""


def accumulate_weights(weights: Floats) -> Floats:
    """Cumulative probabilities down the first axis: exactly 1 from the last positive weight on."""
    totals = np.cumsum(weights, axis=0)
    return np.asarray(totals / totals[-1])
