"""The responses that agents on a social network pass to their neighbours."""

from dataclasses import dataclass

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats, Ints
from boundedbayes._kernels.common.social_messages import NeighborEvidence

_NO_MESSAGE = -1


@dataclass(frozen=True)
class Graph:
    """Agent i receives the responses of ``neighbors[offsets[i]:offsets[i + 1]]``, each once."""

    offsets: Array
    neighbors: Ints

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def list_edges(self) -> Array:
        """(sender, receiver) pairs."""
        receivers = np.repeat(np.arange(self.size), np.diff(self.offsets))
        return np.column_stack([self.neighbors, receivers])


class ResponseBuffer:
    """The latest responses of one condition's agents, and the `item_count` items they were to.

    Agents read the incoming arrays and write the outgoing ones, which are the same arrays if they
    respond in sequence.
    """

    def __init__(self, graph: Graph, *, is_sequential: bool, item_count: int) -> None:
        self.graph = graph
        self.incoming = np.full(graph.size, _NO_MESSAGE, np.int32)
        self.incoming_items = np.full((graph.size, item_count), _NO_MESSAGE, np.int32)
        self.outgoing = self.incoming if is_sequential else self.incoming.copy()
        self.outgoing_items = self.incoming_items if is_sequential else self.incoming_items.copy()

    def begin_trial(self, trial: int) -> None:
        self.incoming, self.outgoing = self.outgoing, self.incoming
        self.incoming_items, self.outgoing_items = self.outgoing_items, self.incoming_items
        if trial == 1:
            self.incoming[:] = _NO_MESSAGE  # the last block's responses were about something else


@dataclass(frozen=True)
class NetworkSlice:
    """One group's nodes in a network: its agents are numbered from `first_node`."""

    buffer: ResponseBuffer
    first_node: int

    def create_evidence(self, rows: slice, trust: Floats, active: Bools | None) -> NeighborEvidence:
        buffer, graph = self.buffer, self.buffer.graph
        active = np.broadcast_to(True, len(trust)) if active is None else active
        first = self.first_node + rows.start
        return NeighborEvidence(
            graph.offsets, graph.neighbors, buffer.incoming, buffer.outgoing, first, trust, active
        )

    def publish_items(self, rows: slice, stimulus_types: Ints) -> None:
        nodes = slice(self.first_node + rows.start, self.first_node + rows.stop)
        slots = self.buffer.outgoing_items[nodes]
        slots[:] = _NO_MESSAGE
        slots[:, : stimulus_types.shape[1]] = stimulus_types
