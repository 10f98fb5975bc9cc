"""Draw one trial of the concept task, as it is displayed to participants."""

from collections.abc import Mapping, Sequence
from math import ceil, nan, pi
from textwrap import wrap
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CSS4_COLORS
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch, Patch, Rectangle, RegularPolygon

from boundedbayes import lot
from boundedbayes._core.errors import InputError
from boundedbayes._core.validation import validate_arguments
from boundedbayes.data.block_types import STACKED_BLOCK
from boundedbayes.data.probability_scales import ProbabilityScale
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.plotting.style import NotebookFigure, create_axes
from boundedbayes.runs.replay_input import RunOrFile, open_replay_input
from boundedbayes.scenario import ScenarioSource
from boundedbayes.tasks.concept.task import require_concept_task

# CSS colors, with shades of red, green and blue that color-blind readers can distinguish.
_COLORS = CSS4_COLORS | {"red": "#D5381E", "green": "#33B58C", "blue": "#1F5FBF"}
_SIDE_COUNTS = {
    "circle": 0,
    "triangle": 3,
    "square": 4,
    "rectangle": 4,
    "pentagon": 5,
    "hexagon": 6,
}
_SIZE_FACTORS = {"big": 1.0, "large": 1.0, "medium": 0.75, "small": 0.52}
MAX_ITEM_COUNT = 64
_FILTER_HEIGHT = 1.7  # in cells, including the arrows
_DEFAULT_CELL_WIDTH = 45  # in points, when `ax` is None


class TrialPanel(NamedTuple):
    """Items above the filter, and for each whether it is drawn below it (None for no output)."""

    title: str
    items: list[str]
    passed: list[bool] | None
    caption: str


@validate_arguments
def plot_trial(
    source: RunOrFile,
    agent: int | str = 0,
    block: int | str = 1,
    trial: int = 1,
    *,
    test: bool = True,
    reveal: bool = False,
    scenario: ScenarioSource | None = None,
    columns: Mapping[str, str] | None = None,
    scale: ProbabilityScale = None,
    where: RowFilter | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a trial of the concept task: the items, the filter, and what passed.

    Colours, common shapes and sizes are drawn. Any other feature value is written in its cell.

    Parameters
    ----------
    source
        A `Result`, a results directory or a participant file.
    agent, block, trial
        Which trial. For a file, `agent` is the participant.
    test
        Also draw the group to predict, and the response.
    reveal
        Write the concept on the filter, and whether the response was right.
    scenario, columns, scale, where
        For a file, as in `replay`.
    """
    replay_input = open_replay_input(
        source, scenario=scenario, columns=columns, scale=scale, where=where
    )
    task = require_concept_task(replay_input.scenario.task, "`plot_trial`")
    responses = replay_input.responses
    agent_column = "participant" if replay_input.is_from_file else "agent"
    response_row = _select_row(responses, {agent_column: agent, "block": block, "trial": trial})
    stimulus_row = replay_input.stimuli.loc[response_row.index[0]]
    response = response_row.iloc[0]

    panels = []
    if stimulus_row["show"]:
        labels = [bit == "1" for bit in stimulus_row["passed"].split()]
        panels.append(TrialPanel("Example", stimulus_row["show"].split(", "), labels, "Passed"))
    if test or not panels:
        test_items = stimulus_row["test"].split(", ")
        if test and pd.notna(response.get("response", nan)):
            true_output = stimulus_row["truth"] if reveal else None
            panels.append(_build_response_panel(test_items, response, true_output))
        else:
            panels.append(TrialPanel("Prediction", test_items, None, ""))
    if task.protocol == "feedback":
        panels.reverse()
    if reveal:
        filter_label = stimulus_row["concept"]
    else:
        filter_label = "Two filters" if response.get("block_type") == STACKED_BLOCK else "Filter"
    return _draw_panels(task.domain, panels, filter_label, ax)


def _select_row(frame: pd.DataFrame, keys: Mapping[str, int | str]) -> pd.DataFrame:
    """The row of `frame` whose columns equal `keys`, compared as strings."""
    for name, value in keys.items():
        valid_values = frame[name].drop_duplicates()
        matches = valid_values[valid_values.astype(str) == str(value)]
        if matches.empty:
            raise InputError(
                f"There is no {name} {value!r} in the data. Its values range from "
                f"{valid_values.iloc[0]} to {valid_values.iloc[-1]}."
            )
        frame = frame[frame[name] == matches.iloc[0]]
    return frame


def _build_response_panel(
    items: list[str], response: pd.Series[Any], true_output: int | None
) -> TrialPanel:
    """The prediction panel. Its caption scores the response, unless `true_output` is None."""
    bitmask = int(response["response"])
    caption = "Response"
    if true_output is not None:
        caption += " (right)" if bitmask == true_output else " (wrong)"
    if pd.notna(rating := response.get("confidence")):
        caption += f", confidence {rating:.0f}"
    passed = [bool(bitmask >> slot & 1) for slot in range(len(items))]
    return TrialPanel("Prediction", items, passed, caption)


def _draw_panels(
    domain: lot.Domain, panels: Sequence[TrialPanel], filter_label: str, ax: Axes | None
) -> Figure:
    item_count = max(len(panel.items) for panel in panels)
    if item_count > MAX_ITEM_COUNT:
        raise InputError(
            f"The trial has {item_count:,} items, but at most {MAX_ITEM_COUNT} can be drawn."
        )
    if domain.layout:
        _, column_count = domain.layout
    else:
        column_count = 4 if item_count <= 16 else 8
    row_count, panel_width = ceil(item_count / column_count), max(column_count, 4)
    width, height = len(panels) * (panel_width + 0.8), 2 * row_count + _FILTER_HEIGHT + 1.4
    ax = create_axes(ax, size=(0.62 * width, 0.62 * height))
    ax.set(xlim=(0, width), ylim=(height - 0.7, -0.7), aspect="equal")
    output_offset = row_count + _FILTER_HEIGHT
    for panel_index, panel in enumerate(panels):
        center_x = (panel_index + 0.5) * (panel_width + 0.8)
        for slot, item in enumerate(panel.items):
            x = center_x + slot % column_count + 0.5 - min(column_count, len(panel.items)) / 2
            y = slot // column_count + 0.5
            _draw_cell(ax, x, y, item)
            output_item = item if panel.passed and panel.passed[slot] else ""
            _draw_cell(ax, x, y + output_offset, output_item)
        _draw_text(ax, center_x, -0.35, panel.title, fontsize=10, fontweight="bold")
        _draw_text(ax, center_x, output_offset + row_count + 0.35, panel.caption, fontsize=9)
        _draw_filter(ax, center_x, row_count, panel_width, filter_label)
    ax.set_axis_off()
    return ax.figure.figure


def _draw_filter(ax: Axes, center_x: float, top: float, width: int, label: str) -> None:
    corner = center_x - width / 2 + 0.1, top + 0.6
    ax.add_patch(FancyBboxPatch(corner, width - 0.2, 0.5, "round,pad=0.1", fc="0.25", lw=0))
    text = "\n".join(wrap(label, 10 * width, max_lines=2, placeholder=" …"))
    _draw_text(ax, center_x, top + 0.85, text, color="white", fontsize=7 if len(label) > 28 else 9)
    for y in (top + 0.08, top + 1.28):
        ax.arrow(center_x, y, 0, 0.16, width=0.04, head_length=0.18, head_width=0.2, color="0.5")


def _draw_cell(ax: Axes, x: float, y: float, item: str) -> None:
    ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc="0.97", ec="0.82", lw=0.7))
    feature_values = item.split()
    color = _pop_style(feature_values, _COLORS)
    side_count = _pop_style(feature_values, _SIDE_COUNTS)
    size_factor = _pop_style(feature_values, _SIZE_FACTORS)
    has_shape = (color, side_count, size_factor) != (None, None, None)
    if has_shape:
        # The remaining feature values are written under a smaller shape.
        radius, center = (0.27, (x, y - 0.17)) if feature_values else (0.4, (x, y))
        is_oblong = "rectangle" in item.lower().split()
        radius *= size_factor or 0.85
        shape = _create_shape(side_count or 0, center, radius, is_oblong=is_oblong)
        shape.set(facecolor=color or "0.6", edgecolor="0.2", linewidth=0.6)
        ax.add_patch(shape)
    if feature_values:
        max_lines, font_size, text_y = (2, 6.0, y + 0.3) if has_shape else (4, 7.0, y)
        text = "\n".join(wrap(" ".join(feature_values), 11, max_lines=max_lines, placeholder="…"))
        if not isinstance(ax.figure, NotebookFigure):  # the caller's axes may have narrower cells
            _, column_span = ax.get_xlim()
            cell_width = ax.bbox.width * 72 / ax.figure.dpi / column_span
            font_size *= min(cell_width / _DEFAULT_CELL_WIDTH, 1)
        _draw_text(ax, x, text_y, text, fontsize=font_size, linespacing=0.95)


def _pop_style[T](feature_values: list[str], styles: Mapping[str, T]) -> T | None:
    """Remove the first of `feature_values` that is a key of `styles`, and return its style."""
    for value in feature_values:
        if value.lower() in styles:
            feature_values.remove(value)
            return styles[value.lower()]
    return None


def _create_shape(
    side_count: int, center: tuple[float, float], radius: float, *, is_oblong: bool
) -> Patch:
    x, y = center
    if side_count == 0:
        return Circle(center, 0.92 * radius)
    if side_count == 4:
        width, height = (2 * radius, 1.2 * radius) if is_oblong else (1.65 * radius, 1.65 * radius)
        return Rectangle((x - width / 2, y - height / 2), width, height)
    y_offset, radius_factor = (0.27, 1.1) if side_count == 3 else (0.0, 1.0)
    # The y axis is inverted, so a rotation by π puts a vertex at the top.
    return RegularPolygon(
        (x, y + y_offset * radius), side_count, radius=radius_factor * radius, orientation=pi
    )


def _draw_text(ax: Axes, x: float, y: float, text: str, **style: Any) -> None:
    ax.text(x, y, text, ha="center", va="center", parse_math=False, **style)
