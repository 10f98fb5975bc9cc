"""The dashboard's figures. They have no legends: the page's table names each series."""

from itertools import accumulate
from typing import NamedTuple

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from boundedbayes._core.array_types import Array, Floats
from boundedbayes.learners.social_messages import Graph
from boundedbayes.plotting.run_plots import MAX_SCATTER_POINTS
from boundedbayes.plotting.style import create_axes, label_axes
from boundedbayes.rules.computation_cost import LAM
from boundedbayes.webapp.model import LiveModel

MAX_NODES = 150
MAX_EDGES = 1500
_MAX_BLOCK_BOUNDARIES = 40
_INITIAL_STEP_RANGE = 60  # the x range doubles whenever the steps fill it


def _create_panel_axes() -> Axes:
    ax = create_axes(size=(3.7, 2.6))
    # Fixed margins halve the drawing time, and keep the axes stationary between frames.
    ax.figure.figure.set_layout_engine("none")
    ax.set_position((0.12, 0.17, 0.82, 0.8))
    return ax


def plot_measure(model: LiveModel, measure_index: int) -> Figure:
    """One of the model's `measures` over the completed steps, with a gap between blocks."""
    ax = _create_panel_axes()
    step_count = len(model.step_means)
    doubling_count = (step_count // _INITIAL_STEP_RANGE).bit_length()
    x_max = min(model.simulation.total_steps, _INITIAL_STEP_RANGE << doubling_count)
    boundaries = _find_block_boundaries(model)
    gap_indices = [boundary for boundary in boundaries if boundary < step_count]
    steps = np.insert(np.arange(1.0, step_count + 1), gap_indices, np.nan)
    means = np.reshape(
        [step[measure_index] for step in model.step_means], (-1, len(model.series_names))
    )
    means = np.insert(means, gap_indices, np.nan, axis=0)
    marker_size = 3 if x_max <= _INITIAL_STEP_RANGE else 0
    for values, color in zip(means.T, model.series_colors, strict=True):
        ax.plot(steps, values, color=color, linewidth=1.6, marker="o", markersize=marker_size)
    ax.vlines(np.add(boundaries, 0.5), -5, 105, color="0.88", linewidth=0.8, zorder=0)
    y_max = model.measures[measure_index].maximum
    ax.set(xlim=(0.5, x_max + 0.5), ylim=(-0.02 * y_max, 1.03 * y_max))
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    return label_axes(ax, x_label="Trial, over all blocks" if boundaries else "Trial", y_label="")


def _find_block_boundaries(model: LiveModel) -> list[int]:
    """The step count before each later block. Empty if groups differ, or there are too many."""
    waves = model.simulation.scenario.waves
    schedules = {
        tuple(block.trials or 0 for block in group.spec.blocks) for group in model.simulation.groups
    }
    if len(schedules) != 1:
        return []
    (block_lengths,) = schedules
    wave_count = len(waves.years) if waves else 1
    boundaries = list(accumulate(block_lengths * wave_count))[:-1]
    return boundaries if len(boundaries) <= _MAX_BLOCK_BOUNDARIES else []


class LamSample(NamedTuple):
    """The current age and λ of a sample of the agents that have both."""

    series_indices: Array
    ages: Floats
    lams: Floats


def sample_lam_by_age(model: LiveModel) -> LamSample:
    stride = -(-model.simulation.agent_count // MAX_SCATTER_POINTS)
    group_samples = []
    for group in model.simulation.groups:
        parameters = group.parameters
        columns = (
            model.series_indices[group.spec.first_agent : group.spec.first_agent + group.size],
            parameters.covariates.get("age", np.full(group.size, np.nan)),
            parameters.get_values(LAM.name),
        )
        group_samples.append(np.column_stack([column[::stride] for column in columns]))
    rows = np.concatenate(group_samples)
    series_indices, ages, lams = rows[~np.isnan(rows).any(axis=1)].T
    return LamSample(series_indices.astype(int), ages, lams)


def plot_lam_by_age(model: LiveModel, sample: LamSample) -> Figure:
    ax = _create_panel_axes()
    colors = np.take(model.series_colors, sample.series_indices)
    ax.scatter(sample.ages, sample.lams, 10, colors, alpha=0.5, linewidths=0)
    if 0 < 20 * sample.lams.min() < sample.lams.max():
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.yaxis.set_minor_locator(NullLocator())
    else:
        y_max = sample.lams.max() or 1
        ax.set_ylim(-0.02 * y_max, 1.08 * y_max)
    return label_axes(ax, x_label="Age (years)", y_label="")


class NetworkLayout(NamedTuple):
    """The displayed subgraph. `edges` holds pairs of indices into `nodes` and `positions`."""

    nodes: Array
    positions: Floats
    edges: Array


def compute_layout(graph: Graph, center: int, *, is_circular: bool) -> NetworkLayout:
    """Lay out the graph or, if it is larger, the `MAX_NODES` nodes fewest hops from `center`."""
    nodes = np.arange(graph.size) if graph.size <= MAX_NODES else _find_nearest_nodes(graph, center)
    subgraph: nx.Graph[int] = nx.empty_graph(len(nodes))
    for target, node in enumerate(nodes.tolist()):
        sources = np.flatnonzero(np.isin(nodes, _get_neighbors(graph, node)))
        subgraph.add_edges_from((source, target) for source in sources.tolist())
    positions = nx.circular_layout(subgraph) if is_circular else nx.spring_layout(subgraph, seed=0)
    edges = np.array(subgraph.edges, int).reshape(-1, 2)
    edges = edges[:: 1 + len(edges) // MAX_EDGES]
    return NetworkLayout(nodes, np.array([positions[index] for index in subgraph]), edges)


def _get_neighbors(graph: Graph, node: int) -> Array:
    """The nodes whose responses `node` observes."""
    return graph.neighbors[graph.offsets[node] : graph.offsets[node + 1]]


def _find_nearest_nodes(graph: Graph, center: int) -> Array:
    queue = [center]
    for node in queue:  # breadth-first search: the loop also visits the nodes that it appends
        unvisited = np.setdiff1d(_get_neighbors(graph, node), queue)
        queue += unvisited[: MAX_NODES - len(queue)].tolist()
    return np.sort(queue)


def plot_network(model: LiveModel, layout: NetworkLayout, graph: Graph, agent_id: int) -> Figure:
    """The network in the agent's condition. A node is filled if its last response was correct."""
    nodes, positions, edges = layout
    ax = _create_panel_axes()
    ax.set_position((0, 0, 1, 1))
    ax.set_axis_off()
    selected_node = agent_id % graph.size
    agent_ids = nodes + agent_id - selected_node
    row_indices = model.last_row_indices[agent_ids]
    colors = np.take(model.series_colors, model.series_indices[agent_ids])
    is_correct = model.simulation.table["correct"][row_indices]
    fill_colors = np.where(row_indices < 0, "#d9d9d9", np.where(is_correct, colors, "#ffffff"))
    (selected_position,) = positions[nodes == selected_node]
    neighbor_positions = positions[np.isin(nodes, _get_neighbors(graph, selected_node))]
    selected_edges = [(selected_position, position) for position in neighbor_positions]
    ax.add_collection(LineCollection(list(positions[edges]), color="0.8", linewidth=0.5, zorder=0))
    ax.add_collection(LineCollection(selected_edges, color="0.3", linewidth=0.7, zorder=1))
    marker_area = min(90, 2400 / len(nodes))
    x, y = positions.T
    ax.scatter(x, y, marker_area, fill_colors, edgecolors=colors, linewidths=1.1, zorder=2)
    selected_x, selected_y = selected_position
    ax.scatter(selected_x, selected_y, 3 * marker_area + 30, "none", edgecolors="black", zorder=3)
    ax.margins(0.08)
    return ax.figure.figure
