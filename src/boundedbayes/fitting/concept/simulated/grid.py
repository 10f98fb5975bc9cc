"""Simulated tables on a grid of parameter values, smoothed by cubic B-splines.

A table at any parameter value is a weighted mean of those at the surrounding nodes (Schoenberg's
approximation). The weights are not negative, so probabilities stay probabilities, and they are
twice differentiable. Monte Carlo noise thus varies only on the scale of the node spacing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.interpolate import BSpline

from boundedbayes._core.array_types import Array, Floats

GROUP_COUNT = 32
"""Replicate i is in group i % GROUP_COUNT. The jackknife omits one group at a time."""

type Node = dict[str, float]
type Tables = dict[str, Array]
type NodeSimulator = Callable[[Sequence[Node], int | None], list[Tables]]
"""The mean tables at each node, over all replicates or over those of one group."""


class AxisSpec(NamedTuple):
    """A parameter's range, and the node spacing in the increasing coordinate `encode`."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    low: float
    high: float
    spacing: float


class GridAxis(NamedTuple):
    """The nodes of one parameter. A value outside their range is treated as the nearer end."""

    nodes: Floats
    knots: Floats  # in the coordinate `encode`
    degree: int
    encode: Callable[[Any], Any]

    @classmethod
    def create_smoothing(cls, spec: AxisSpec, spacing_factor: float) -> Self:
        low, high = spec.encode(np.array([spec.low, spec.high], float))
        interval_count = ceil((high - low) / (spec.spacing * spacing_factor))
        knots = np.pad(np.linspace(low, high, interval_count + 1), 3, "edge")
        abscissae = np.convolve(knots[1:-1], np.full(3, 1 / 3), "valid")
        return cls(np.clip(spec.decode(abscissae), spec.low, spec.high), knots, 3, spec.encode)

    @classmethod
    def create_whole_numbers(cls, spec: AxisSpec) -> Self:
        """Linear interpolation between counts: exact where they are consecutive, as up to 8."""
        counts = [spec.low]
        while counts[-1] < spec.high:
            counts.append(min(counts[-1] + max(counts[-1] // 4, 1), spec.high))
        nodes = np.array(counts, float)
        return cls(nodes, np.pad(nodes, 1, "edge"), 1, np.asarray)

    def compute_weights(self, values: Floats) -> tuple[Array, Floats]:
        """The index of each value's first node, and its weights as (..., degree + 1)."""
        coordinates = self.encode(values.clip(*self.nodes[[0, -1]]).ravel())
        basis = BSpline.design_matrix(
            coordinates.clip(*self.knots[[0, -1]]), self.knots, self.degree
        )
        first_indices = basis.indices[:: self.degree + 1].reshape(values.shape)
        return first_indices, basis.data.reshape(*values.shape, self.degree + 1)


class SegmentWeights(NamedTuple):
    """The nodes that one segment depends on, as indices into the stacked tables."""

    node_indices: Array
    weights: Floats  # (nodes, points)

    def interpolate_entries(self, table: Array, entries: Array) -> Floats:
        """From a `table` of shape (nodes, entries, ...) to (len(entries), ..., points)."""
        selected = table[np.ix_(self.node_indices, entries)]
        return np.tensordot(selected.astype(float), self.weights, (0, 0))


class SimulationGrid:
    """Simulates each node once, on first use. `constants` are the parameters without an axis."""

    def __init__(
        self, axes: Mapping[str, GridAxis], constants: Node, simulate_nodes: NodeSimulator
    ) -> None:
        self._axes, self._constants, self._simulate_nodes = axes, constants, simulate_nodes
        self._shape = tuple(len(axis.nodes) for axis in axes.values())
        self._tables: dict[int, Tables] = {}  # by the node's flat index
        self._omitted_group: int | None = None
        self._group_tables: dict[int, Tables] = {}

    def omit_group(self, group: int) -> Self:
        """A grid without one group of replicates. It shares this grid's simulations."""
        reduced = copy(self)
        reduced._omitted_group, reduced._group_tables = group, {}
        return reduced

    def locate_values(
        self, values: Mapping[str, Floats], shape: tuple[int, ...]
    ) -> tuple[Tables, Iterator[SegmentWeights]]:
        """The tables that `values` need, stacked by node, and the weights of each segment.

        `values` has an array of `shape`, which is (segments, points), for each axis.
        """
        is_shared = all((values[name] == values[name][:1]).all() for name in self._axes)
        segment_count = 1 if is_shared else shape[0]
        cells, offsets = np.zeros((segment_count, shape[1]), np.int64), np.zeros(1, np.int64)
        axis_weights = []
        for name, axis in self._axes.items():
            first_indices, weights = axis.compute_weights(values[name][:segment_count])
            cells = cells * len(axis.nodes) + first_indices
            offsets = np.add.outer(offsets * len(axis.nodes), np.arange(axis.degree + 1)).ravel()
            axis_weights.append(weights)
        flat_indices = np.unique(np.add.outer(np.unique(cells), offsets))

        def compute_segment_weights(segment: int) -> SegmentWeights:
            products = np.ones((shape[1], 1))
            for weights in axis_weights:
                products = (products[:, :, None] * weights[segment, :, None]).reshape(shape[1], -1)
            distinct_cells, cell_indices = np.unique(cells[segment], return_inverse=True)
            corners = np.add.outer(distinct_cells, offsets)
            used_indices = np.unique(corners)
            dense = np.zeros((shape[1], len(used_indices)))
            np.put_along_axis(dense, used_indices.searchsorted(corners)[cell_indices], products, 1)
            return SegmentWeights(flat_indices.searchsorted(used_indices), dense.T)

        tables = self._stack_tables(flat_indices.tolist())
        if is_shared:
            return tables, iter([compute_segment_weights(0)] * shape[0])
        return tables, map(compute_segment_weights, range(segment_count))

    def _stack_tables(self, flat_indices: list[int]) -> Tables:
        tables = self._load_tables(self._tables, flat_indices, None)
        if self._omitted_group is None:
            return tables
        omitted = self._load_tables(self._group_tables, flat_indices, self._omitted_group)
        return {
            name: np.maximum(table + (table - omitted[name]) / (GROUP_COUNT - 1), 0)
            for name, table in tables.items()
        }

    def _load_tables(
        self, cache: dict[int, Tables], flat_indices: list[int], group: int | None
    ) -> Tables:
        if missing := [index for index in flat_indices if index not in cache]:
            nodes = [self._decode_node(index) for index in missing]
            cache.update(zip(missing, self._simulate_nodes(nodes, group), strict=True))
        names = cache[flat_indices[0]]
        return {name: np.stack([cache[index][name] for index in flat_indices]) for name in names}

    def _decode_node(self, flat_index: int) -> Node:
        indices = np.unravel_index(flat_index, self._shape) if self._axes else ()
        pairs = zip(self._axes.items(), indices, strict=True)
        return self._constants | {name: float(axis.nodes[index]) for (name, axis), index in pairs}
