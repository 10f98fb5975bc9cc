"""A scenario's network as arrays."""

from array import array
from math import log1p
from random import Random

import numpy as np
lazy import networkx as nx

from boundedbayes._core.array_types import Array
from boundedbayes._core.random_streams import derive_keys, derive_stream, draw_uniforms
from boundedbayes.learners.social_messages import Graph
from boundedbayes.scenario.network import Network


def build_graph(network: Network, size: int, seed: int) -> Graph:
    """The scenario's network over `size` agents."""
    pairs = _generate_edges(network, size, seed) if network.edges is None else network.edges.pairs.T
    # A receiver and a sender make the high and low halves of one code, so one sort orders both.
    halves = np.empty((1 if network.is_one_way else 2, len(pairs[0]), 2), "<i4")
    for direction, endpoints in zip(halves, [pairs, pairs[::-1]], strict=False):
        direction[:, 0], direction[:, 1] = endpoints
    codes, (senders, receivers) = halves.view("<i8").ravel(), halves.reshape(-1, 2).T
    codes.sort()
    is_kept = senders != receivers
    is_kept[1:] &= codes[1:] != codes[:-1]
    if not is_kept.all():
        senders, receivers = senders[is_kept], receivers[is_kept]
    offsets = np.zeros(size + 1, np.int64)
    np.cumsum(np.bincount(receivers, minlength=size), out=offsets[1:])
    return Graph(offsets, senders.astype(np.int32))


def _generate_edges(network: Network, size: int, seed: int) -> Array:
    """A row of senders and a row of receivers. NetworkX's generators would outlast the run."""
    degree = network.get_degree(size)
    if network.generator in ("line", "complete"):
        pairs = _link_predecessors(size, degree)
        return pairs.compress(pairs[0] >= 0, axis=1)
    if network.generator in ("ring", "small_world"):
        pairs = _link_predecessors(size, degree // 2)
        pairs[0, pairs[0] < 0] += size
        return _rewire_edges(pairs, size, network.rewiring, seed) if network.rewiring else pairs
    if network.generator == "random":
        return _draw_independent_edges(size, degree / (size - 1), seed)
    if network.generator == "scale_free":
        return _attach_preferentially(size, degree, seed)
    graph = nx.random_regular_graph(degree, size, derive_stream(seed, "network"))
    return np.fromiter(graph.edges, (np.int32, 2)).T


def _attach_preferentially(size: int, degree: int, seed: int) -> Array:
    """Barabási and Albert's graph, with ``size * degree // 2`` edges.

    It starts as the complete graph of `degree` + 1 agents, and each further agent adds half of
    `degree` edges, rounded down and up in turn. The mean is thus `degree` at every size.
    """
    draw_uniform = Random(derive_stream(seed, "network")).random
    initial_edges = np.column_stack(np.triu_indices(degree + 1, 1))
    endpoints = array("i", initial_edges.astype(np.intc).tobytes())  # an agent once per edge
    for agent in range(degree + 1, size):
        endpoint_count = len(endpoints)
        new_edge_count = (agent + 1) * degree // 2 - endpoint_count // 2
        targets: set[int] = set()
        while len(targets) < new_edge_count:
            targets.add(endpoints[int(draw_uniform() * endpoint_count)])
        for target in sorted(targets):
            endpoints.extend((target, agent))
    return np.asarray(endpoints).reshape(-1, 2).T


def _link_predecessors(size: int, degree: int) -> Array:
    agents = np.arange(size, dtype=np.int32)
    pairs = np.empty((2, size, degree), np.int32)
    pairs[1] = agents[:, None]
    np.subtract(pairs[1], agents[:degree] + 1, out=pairs[0])
    return pairs.reshape(2, -1)


def _rewire_edges(pairs: Array, size: int, probability: float, seed: int) -> Array:
    """Watts and Strogatz (1998). An edge that finds no free agent in 50 tries stays where it is."""
    edges = derive_keys(seed, "network", range(len(pairs[0])))
    pending = np.flatnonzero(draw_uniforms(edges, derive_stream("rewire")) < probability)
    for attempt in range(50):
        if not pending.size:
            break
        targets = (draw_uniforms(edges[pending], derive_stream("target"), attempt) * size).astype(
            np.int64
        )
        owners = pairs[1, pending]
        is_owner = np.zeros(size, bool)
        is_owner[owners] = True
        is_incident = is_owner.take(pairs[0]) | is_owner.take(pairs[1])
        existing_codes = np.sort(_encode_undirected(*pairs.compress(is_incident, axis=1)))
        codes, first = np.unique(_encode_undirected(targets, owners), return_index=True)
        nearest_codes = existing_codes[
            np.searchsorted(existing_codes, codes).clip(max=len(existing_codes) - 1)
        ]
        accepted = first[(nearest_codes != codes) & (targets != owners)[first]]
        pairs[0, pending[accepted]] = targets[accepted]
        pending = np.delete(pending, accepted)
    return pairs


def _encode_undirected(first: Array, second: Array) -> Array:
    return np.asarray(np.minimum(first, second, dtype=np.int64) << 32 | np.maximum(first, second))


def _draw_independent_edges(size: int, probability: float, seed: int) -> Array:
    """Erdős and Rényi's graph, by geometric jumps through the list of all pairs."""
    total = size * (size - 1) // 2
    draw_count = int(total * probability + 10 * (total * probability) ** 0.5 + 100)
    uniform_draws = draw_uniforms(
        derive_keys(seed, "network", range(draw_count)), derive_stream("jump")
    )
    jumps = np.log(uniform_draws) / log1p(-probability) if probability < 1 else np.zeros(draw_count)
    index = np.cumsum(jumps.astype(np.int64) + 1) - 1
    index = index[: np.searchsorted(index, total)]
    starts = np.cumsum(np.arange(size))  # the pairs of agent i + 1 start at starts[i]
    counts = np.diff(np.searchsorted(index, starts))
    pairs = np.empty((2, len(index)), np.int32)
    pairs[0], pairs[1] = index - starts[:-1].repeat(counts), np.arange(1, size).repeat(counts)
    return pairs
