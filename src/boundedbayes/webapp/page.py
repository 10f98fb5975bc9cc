"""The page: Mesa's SolaraViz for Play, Step and Reset, with the sliders and panels around it.

Users' names enter the page only as the text children of elements, never as Markdown or HTML.
"""

from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from importlib.resources import files
from io import BytesIO
from typing import Any, TypedDict

import numpy as np
import solara
from matplotlib.figure import Figure
from mesa.visualization import SolaraViz
from mesa.visualization.utils import update_counter
from reacton.core import Element, get_render_context

from boundedbayes._core.errors import InputError
from boundedbayes.learners.social_messages import Graph
from boundedbayes.webapp import figures
from boundedbayes.webapp.controls import DashboardSettings, Slider, SliderKey
from boundedbayes.webapp.model import LiveModel

MAX_HYPOTHESES = 6
_STYLESHEET = files(__package__).joinpath("page.css").read_text("utf-8")


@dataclass
class ServerState:
    """Set by the server, since Solara calls `Page` without arguments."""

    initial_settings: DashboardSettings | None = None
    is_stopping: Callable[[], bool] = lambda: False  # whether Ctrl-C has been pressed


server_state = ServerState()


class TabState(TypedDict):
    """The mutable state of one browser tab. Mesa's `model_params` accepts a dict, not an object."""

    settings: DashboardSettings
    render_lock: AbstractContextManager[Any]


class TabModel(LiveModel):
    """The model of one tab. Mesa's Reset reuses the arguments, so they hold the mutable `tab`."""

    def __init__(self, tab: TabState) -> None:
        super().__init__(tab["settings"])
        self.render_lock = tab["render_lock"]

    def step(self) -> None:
        # Wait for the current render: if Play stepped faster, the render loop would never end.
        with self.render_lock:
            pass
        if server_state.is_stopping():
            self.running = False  # ends Mesa's Play thread, which would keep the process alive
        else:
            super().step()


def _define_component[**P](function: Callable[P, object]) -> Callable[P, Any]:
    """`solara.component` with type annotations, so that mypy checks each component's calls."""
    component: Callable[P, Any] = solara.component(function)
    return component


def _create_tab_state() -> TabState:
    assert server_state.initial_settings is not None
    render_lock = get_render_context().thread_lock
    return TabState(settings=server_state.initial_settings, render_lock=render_lock)


def _create_element(
    tag: str, *children: Any, css_class: str = "", style: str = "", **attributes: str
) -> Element[Any]:
    return solara.v.Html(
        tag=tag, children=list(children), class_=css_class, style_=style, attributes=attributes
    )


def _encode_data_url(figure: Figure) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=170, pil_kwargs={"compress_level": 3})
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def _render_figure_panel(title: str, image_url: str, *notes: Element[Any]) -> Element[Any]:
    heading = _create_element("h3", title)
    image = _create_element("img", src=image_url, alt=title)
    return _create_element("section", heading, image, *notes, css_class="bb-panel")


@_define_component
def Page() -> None:
    tab = solara.use_memo(_create_tab_state, [])
    model = solara.use_reactive(solara.use_memo(lambda: TabModel(tab), []))
    name = tab["settings"].base_scenario.name
    with solara.Div():
        solara.Title(name)
        solara.Style(_STYLESHEET)
        # Rendering limits the rate of Play, so the interval can be minimal.
        SolaraViz(model, model_params={"tab": tab}, name=name, play_interval=1)
        with solara.Sidebar():
            SliderCard(tab, model)
        PanelGrid(model.value)


@_define_component
def SliderCard(tab: TabState, model: solara.Reactive[TabModel]) -> Any:
    error_message, set_error_message = solara.use_state("")
    attempt_count, set_attempt_count = solara.use_state(0)
    settings = tab["settings"]

    def apply_values(changed_values: Mapping[SliderKey, float]) -> None:
        new_settings = replace(settings, changed_values=changed_values)
        try:
            new_model = TabModel(TabState(settings=new_settings, render_lock=nullcontext()))
        except InputError as error:
            set_error_message(str(error))
        else:
            new_model.advance_to_match(model.value)
            new_model.render_lock = tab["render_lock"]
            tab["settings"] = new_settings
            model.set(new_model)
            set_error_message("")
        set_attempt_count(lambda count: count + 1)

    def render_slider(key: SliderKey, slider: Slider) -> Any:
        def apply_value(value: float) -> None:
            changed_values = {**tab["settings"].changed_values, key: value}
            if value == slider.initial_value:
                del changed_values[key]
            apply_values(changed_values)

        value = settings.changed_values.get(key, slider.initial_value)
        return SliderRow(slider, value, attempt_count, apply_value)

    rows = []
    for index, control in enumerate(settings.controls):
        rows.append(_create_element("h3", ", ".join(control.owner_labels)))
        rows += [render_slider((index, role), slider) for role, slider in control.sliders.items()]
    restore_button = solara.Button(
        "Restore the scenario's values",
        lambda: apply_values({}),
        disabled=not settings.changed_values,
        text=True,
        small=True,
    )
    alert = _create_element("p", error_message, css_class="bb-error")
    return solara.Card(children=[*rows, alert, restore_button], classes=["bb-sliders"])


@_define_component
def SliderRow(
    slider: Slider, value: float, attempt_count: int, on_release: Callable[[float], None]
) -> Any:
    """The displayed value follows the drag; the model is rerun only on release.

    A change in `attempt_count` returns the thumb to `value` after a rejected value.
    """
    tick_index, set_tick_index = solara.use_state(slider.ticks.index(value))
    solara.use_effect(lambda: set_tick_index(slider.ticks.index(value)), [value, attempt_count])
    track = solara.v.Slider(
        v_model=tick_index,
        on_v_model=set_tick_index,
        max=len(slider.ticks) - 1,
        dense=True,
        hide_details=True,
    )
    solara.v.use_event(
        track, "change", lambda _widget, _event, index: on_release(slider.ticks[index])
    )
    label = _create_element("span", slider.label)
    output = _create_element("output", f"{slider.ticks[tick_index]:.4g}")
    css_class = "bb-slider" if value == slider.initial_value else "bb-slider bb-changed"
    return _create_element("div", label, track, output, css_class=css_class)


@_define_component
def PanelGrid(model: LiveModel) -> Any:
    update_counter.get()  # subscribes to the counter that Mesa increments after each step
    agent_id, set_agent_id = solara.use_state(0)

    def encode_measure_plots() -> dict[str, str]:
        return {
            measure.label: _encode_data_url(figures.plot_measure(model, index))
            for index, measure in enumerate(model.measures)
        }

    with model.lock:
        image_urls = solara.use_memo(encode_measure_plots, [model, len(model.step_means)])
        panels = [
            *(_render_figure_panel(title, url) for title, url in image_urls.items()),
            _render_agent_panel(model, agent_id, set_agent_id),
            *_render_network_panels(model, agent_id),
            *_use_lam_panels(model),
        ]
        grid = _create_element("div", *panels, css_class="bb-grid")
        alert = _create_element("p", model.error_message, css_class="bb-error")
        return _create_element("div", _render_status(model), alert, _render_table(model), grid)


def _render_status(model: LiveModel) -> Element[Any]:
    simulation = model.simulation
    progress = f"Trial {len(model.step_means):,} of {simulation.total_steps:,}"
    details = [simulation.scenario.description, f"seed {simulation.scenario.seed}"]
    subtitle = _create_element("span", " · ".join(filter(None, details)))
    heading = _create_element("h2", progress)
    return _create_element("header", heading, subtitle, css_class="bb-status")


def _render_table(model: LiveModel) -> Element[Any]:
    """The legend of every figure, with the means of the latest trial."""
    if model.step_means:
        latest_means = model.step_means[-1]
    else:
        latest_means = np.full((len(model.measures), len(model.series_names)), np.nan)
    headers = ["Cohort", "Agents", *(measure.label for measure in model.measures)]
    rows = [_create_element("tr", *(_create_element("th", header) for header in headers))]
    agent_offsets = [0, *np.cumsum(np.bincount(model.series_indices))]
    for index, name in enumerate(model.series_names):
        swatch = _create_element("i", style=f"background: {model.series_colors[index]}")
        agent_range = f"{agent_offsets[index]}–{agent_offsets[index + 1] - 1}"
        means = [
            "–" if np.isnan(mean) else f"{mean:.{measure.decimal_places}f}"
            for mean, measure in zip(latest_means[:, index], model.measures, strict=True)
        ]
        cells = (_create_element("td", text) for text in [agent_range, *means])
        rows.append(_create_element("tr", _create_element("td", swatch, name), *cells))
    return _create_element("div", _create_element("table", *rows), css_class="bb-panel bb-table")


def _render_agent_panel(
    model: LiveModel, agent_id: int, on_select: Callable[[int], None]
) -> Element[Any]:
    max_id = model.simulation.agent_count - 1
    id_input = solara.InputInt(
        f"Agent (0–{max_id})",
        agent_id,
        lambda entered_id: on_select(min(max(entered_id, 0), max_id)),
        dense=True,
    )
    color = model.series_colors[model.series_indices[agent_id]]
    hypotheses = [] if model.error_message else model.list_top_hypotheses(agent_id, MAX_HYPOTHESES)
    bars = [_render_hypothesis_bar(name, probability, color) for name, probability in hypotheses]
    truth = model.get_true_hypothesis(agent_id)
    notes = [
        _create_element("p", _describe_agent(model, agent_id)),
        _create_element("p", "" if truth is None else f"Truth: {truth}"),
    ]
    title = _create_element("h3", "Top hypotheses")
    heading = _create_element("div", title, id_input, css_class="bb-heading")
    return _create_element("section", heading, *notes, *bars, css_class="bb-panel bb-agent")


def _describe_agent(model: LiveModel, agent_id: int) -> str:
    group = model.find_group(agent_id)
    index = agent_id - group.spec.first_agent
    details = [f"Agent {agent_id}: {model.series_names[model.series_indices[agent_id]]}"]
    covariates = group.parameters.covariates
    if "age" in covariates and np.isfinite(age := covariates["age"][index]):
        details.append(f"age {age:.1f}")
    for spec in group.spec.cohort.update_rule.parameters:
        details.append(f"{spec.label} = {group.parameters.get_values(spec.name)[index]:.3g}")
    return " · ".join(details)


def _render_hypothesis_bar(name: str, probability: float, color: str) -> Element[Any]:
    width = f"{probability:.1%}"
    style = f"background: linear-gradient(to right, {color}40 {width}, #8881 {width})"
    label = _create_element("span", name, title=name)
    output = _create_element("output", f"{probability:.3f}")
    return _create_element("div", label, output, css_class="bb-bar", style=style)


def _render_network_panels(model: LiveModel, agent_id: int) -> list[Any]:
    """The network panel, or no panel if the agent is not in a network."""
    network_slice = model.find_group(agent_id).network
    if model.simulation.scenario.network is None or network_slice is None:
        return []
    return [NetworkPanel(model, len(model.step_means), network_slice.buffer.graph, agent_id)]


@_define_component
def NetworkPanel(model: LiveModel, step_count: int, graph: Graph, agent_id: int) -> Any:
    """`step_count` is passed only to trigger a render after each step."""
    is_truncated = graph.size > figures.MAX_NODES
    center = agent_id % graph.size if is_truncated else 0
    generator = getattr(model.simulation.scenario.network, "generator", None)
    is_circular = generator in ("complete", "ring", "line")
    layout = solara.use_memo(
        lambda: figures.compute_layout(graph, center, is_circular=is_circular), [center]
    )
    with model.lock:
        image_url = _encode_data_url(figures.plot_network(model, layout, graph, agent_id))
    note = f"Filled: right. Hollow: wrong. Ringed: agent {agent_id}."
    if is_truncated:
        note += f" The nearest {len(layout.nodes)} of {graph.size:,} agents."
    return _render_figure_panel("Network", image_url, _create_element("p", note))


def _use_lam_panels(model: LiveModel) -> list[Element[Any]]:
    """A hook that returns the panel of λ by age, or no panel if age does not vary."""
    sample = figures.sample_lam_by_age(model)
    has_varying_age = len(sample.ages) > 0 and np.ptp(sample.ages) > 0
    image_url = solara.use_memo(
        lambda: _encode_data_url(figures.plot_lam_by_age(model, sample)) if has_varying_age else "",
        [column.tobytes() for column in sample],
    )
    return [_render_figure_panel("Cost of updating, λ", image_url)] if has_varying_age else []
