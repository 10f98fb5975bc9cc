"""The interface of response models."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats, Ints, Keys
from boundedbayes._core.random_streams import derive_stream, draw_normals
from boundedbayes.config.component import Component
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.parameter_values import ParameterValues

NO_RESPONSE = -1


@dataclass(slots=True)
class ResponseContext:
    """One trial of a chunk of agents. `outputs` has an array to fill for each required column."""

    block: int  # the number that keys the block's random streams
    trial: int
    keys: Keys
    parameters: ParameterValues
    outputs: dict[str, Array]
    active: Bools | None = None  # None if every agent is
    observed_responses: Ints | None = None  # in a replay, scored instead of sampled ones
    previous_responses: Ints | None = None  # in this block, or NO_RESPONSE

    def draw_noise(self, spec: ParameterSpec) -> Floats | None:
        """This trial's Gaussian noise with the parameter as its SD, or None if unspecified."""
        deviation = self.parameters.get_specified(spec)
        if deviation is None:
            return None
        if self.active is not None:
            deviation = np.where(self.active, deviation, 0.0)
        return deviation * draw_normals(self.keys, derive_stream(spec.name, self.block, self.trial))

    def select_agents(self, indices: slice | Array, outputs: dict[str, Array]) -> ResponseContext:
        """The context of some of these agents, who write to `outputs`."""
        return ResponseContext(
            self.block,
            self.trial,
            self.keys[indices],
            self.parameters.select_agents(indices),
            outputs,
            None if self.active is None else self.active[indices],
            None if self.observed_responses is None else self.observed_responses[indices],
            None if self.previous_responses is None else self.previous_responses[indices],
        )


class ResponseModel[Response](Component):
    """From what a learner believes to what it answers. Simulation samples it, and fits score it.

    Both methods take the same `belief`: the summary of a belief state that the model responds to.
    """

    description: ClassVar[str] = "response model"

    @abstractmethod
    def sample_responses(self, belief: Floats, context: ResponseContext) -> None:
        """Write each agent's response to the model's columns in `context.outputs`."""

    @abstractmethod
    def compute_log_probability(
        self, belief: Floats, responses: Response, parameters: ParameterValues
    ) -> Floats:
        """The log probability, or log density, of each agent's response."""
