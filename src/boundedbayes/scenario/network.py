"""The schema of a social network. Its edges are read in, so that a saved scenario is complete."""

import re
from itertools import chain
from os import PathLike
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import PlainValidator, ValidationInfo, model_validator

from boundedbayes._core.array_types import Array
from boundedbayes.config.base import (
    CaseInsensitive,
    ConfigModel,
    Probability,
    ScenarioValidationError,
    resolve_relative_path,
)
from boundedbayes.config.serialization import PackedValue
from boundedbayes.tasks.base import Count
lazy from boundedbayes.data.tables import read_table

_GENERATOR_KEYS = {
    "complete": set(),
    "ring": {"degree"},
    "line": {"degree"},
    "random": {"degree"},
    "regular": {"degree"},
    "small_world": {"degree", "rewiring"},
    "scale_free": {"degree"},
}
_ENDPOINT_COLUMNS = ("source", "target")


class Edges(PackedValue):
    """Pairs of agent numbers. Files hold them as text, "0-1 1-2": a long YAML list is too slow."""

    @property
    def pairs(self) -> Array:
        return np.frombuffer(self, "<i4").reshape(-1, 2)

    def __str__(self) -> str:
        return " ".join(f"{source}-{target}" for source, target in self.pairs.tolist())

    def __repr__(self) -> str:
        return f"<{len(self.pairs):,} edges>"


def _read_edges(source: Any, info: ValidationInfo) -> Edges | None:
    if source is None or isinstance(source, Edges):
        return source
    if isinstance(source, str) and re.fullmatch(r"[\d\s,-]*", source):
        pairs = _parse_edge_text(source)
    elif hasattr(source, "is_directed"):
        pairs = _list_graph_edges(source)
    elif isinstance(source, str | PathLike) or hasattr(source, "columns"):
        pairs = _read_edge_table(resolve_relative_path(source, info))
    else:
        pairs = _validate_pairs(source)
    return Edges(pairs.astype("<i4").tobytes())


def _parse_edge_text(text: str) -> Array:
    if not re.fullmatch(r"(?:[\s,]*+\d{1,9}+-\d{1,9}+)*+[\s,]*", text):
        raise ScenarioValidationError("Write the edges as pairs of agent numbers, such as 0-1 1-2.")
    return np.array(re.findall(r"\d+", text), int).reshape(-1, 2)


def _read_edge_table(source: Any) -> Array:
    table = read_table(source, expect=_ENDPOINT_COLUMNS)
    table.require_columns(*_ENDPOINT_COLUMNS)
    endpoints = [table.parse_integers(column) for column in _ENDPOINT_COLUMNS]
    for column, agents in zip(_ENDPOINT_COLUMNS, endpoints, strict=True):
        table.reject_rows(np.isnan(agents), column, "but an edge needs two agent numbers.")
    return np.column_stack(endpoints)


def _list_graph_edges(graph: Any) -> Array:
    """Nodes 0 to n-1 are agents by number; any other labels are agents in the graph's order."""
    nodes, adjacency = list(graph), [neighbors for _, neighbors in graph.adjacency()]
    targets = chain.from_iterable(adjacency)
    if set(nodes) != set(range(len(nodes))):
        indices = {node: index for index, node in enumerate(nodes)}
        nodes, targets = list(indices.values()), chain(map(indices.__getitem__, targets))
    sources = np.repeat(np.array(nodes, int), [len(neighbors) for neighbors in adjacency])
    pairs = np.column_stack([sources, np.fromiter(targets, int, len(sources))])
    if graph.is_directed():
        return pairs
    is_forward = pairs[:, 0] < pairs[:, 1]
    return pairs[is_forward]


def _validate_pairs(pairs: Any) -> Array:
    try:
        edges: Array = np.array(pairs, float).reshape(len(pairs), 2)
    except TypeError, ValueError:
        edges = np.array([np.nan])
    if not ((edges >= 0) & (edges < 1e9) & (np.floor(edges) == edges)).all():
        raise ScenarioValidationError(
            "Each edge is a pair of agent numbers, counted from 0, such as [0, 1]."
        )
    return edges


class Network(ConfigModel):
    """Who hears whose responses. Node i is agent i; each condition has its own copy."""

    generator: (
        Annotated[
            Literal["complete", "ring", "line", "random", "regular", "small_world", "scale_free"],
            CaseInsensitive,
        ]
        | None
    ) = None
    """A named graph. In a `line`, each agent hears only the `degree` agents before it."""
    degree: Count | None = None
    """The mean number of neighbours; even for ring and small_world."""
    rewiring: Probability | None = None
    """For small_world, the chance that an edge is moved. 0.1 by default."""
    edges: Annotated[
        Edges | None,
        PlainValidator(_read_edges, json_schema_input_type=str | list[tuple[int, int]] | None),
    ] = None
    """In place of a generator: pairs of agent numbers, a file of them, or a NetworkX graph."""
    directed: bool = False
    """Whether an edge carries responses only from its first agent to its second."""
    nodes: Count | None = None
    """The graph's size, which is checked against the population's."""
    update: Annotated[Literal["simultaneous", "sequential"], CaseInsensitive] = "simultaneous"
    """All hear the previous trial; or agents go in order, and hear those before them at once."""

    @property
    def is_one_way(self) -> bool:
        return self.directed or self.generator == "line"

    @property
    def is_sequential(self) -> bool:
        return self.update == "sequential"

    def get_degree(self, agent_count: int) -> int:
        """The generator's mean degree; 0 for a list of edges."""
        return agent_count - 1 if self.generator == "complete" else self.degree or 0

    @model_validator(mode="before")
    @classmethod
    def _describe_graph(cls, data: Any) -> Any:
        data = {"edges": data} if hasattr(data, "is_directed") else data
        graph = data.get("edges") if isinstance(data, dict) else None
        if graph is not None and hasattr(graph, "is_directed"):
            return {"directed": graph.is_directed(), "nodes": len(graph)} | data
        return data

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.generator is None) == (self.edges is None):
            raise ScenarioValidationError("Give either a `generator` or `edges`.")
        keys = _GENERATOR_KEYS.get(self.generator or "", set())
        for key in ("degree", "rewiring"):
            if getattr(self, key) is not None and key not in keys:
                raise ScenarioValidationError(
                    f"`{key}` does not apply to {self.generator or 'an edge list'}.", key
                )
        if "degree" in keys and self.degree is None:
            raise ScenarioValidationError(f"A {self.generator} network needs a `degree`.")
        if self.generator in ("ring", "small_world") and (self.degree or 0) % 2:
            raise ScenarioValidationError(
                f"A {self.generator} network needs an even degree.", "degree"
            )
        if self.generator and self.directed:
            raise ScenarioValidationError("`directed` applies to `edges` alone.", "directed")
        if self.generator == "small_world":
            self._fill_defaults(rewiring=0.1)
        return self
