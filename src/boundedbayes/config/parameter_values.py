"""The parameter values of a chunk of agents."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from struct import pack

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes.config.parameter_spec import ParameterSpec


def broadcast_constant(value: float, length: int) -> Floats:
    """A read-only array that takes no memory. It is quicker to make than `np.broadcast_to`'s."""
    return np.ndarray(length, float, pack("d", value), strides=(0,))


@dataclass(frozen=True, slots=True)
class ParameterValues:
    """An array of `agent_count` values for each parameter that is specified, by name."""

    agent_count: int
    specified: Mapping[str, Floats]

    def get_specified(self, spec: ParameterSpec) -> Floats | None:
        """The parameter's values, or None if every agent has its default."""
        return self.specified.get(spec.name)

    def get_values(self, spec: ParameterSpec) -> Floats:
        values = self.specified.get(spec.name)
        return broadcast_constant(spec.fill_value, self.agent_count) if values is None else values

    def get_read_only(self, specs: Iterable[ParameterSpec]) -> dict[str, Floats]:
        """These parameters' values, as user code receives them."""
        views = {spec.name: self.get_values(spec).view() for spec in specs}
        for view in views.values():
            view.flags.writeable = False
        return views

    def describe_agent(self, specs: Iterable[ParameterSpec], row: int) -> str:
        """An agent by its values of these parameters, for an error message."""
        values = ", ".join(f"{spec.name}={self.get_values(spec)[row]:g}" for spec in specs)
        return f"an agent with {values}" if values else "an agent"

    def select_agents(self, indices: slice | Array) -> ParameterValues:
        selected = range(self.agent_count)[indices] if isinstance(indices, slice) else indices
        specified = {name: values[indices] for name, values in self.specified.items()}
        return ParameterValues(len(selected), specified)
