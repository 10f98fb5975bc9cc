"""The agents that an event selects, and the validation that it selects at least one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.errors import InputError
from boundedbayes._core.random_streams import derive_stream, draw_uniforms
from boundedbayes.learners.agent_parameters import AgentParameters
from boundedbayes.scenario import Scenario
from boundedbayes.scenario.design import Event, Waves
from boundedbayes.simulation.partitioning import GroupSpec, partition_agents

_SAMPLE_SEEDS = range(20)  # tried in turn when the seed of a run is not known
_SELECTOR_KEYS = ("cohort", "age", "fraction", "block")  # in the order that they are applied


def create_agent_parameters(scenario: Scenario, spec: GroupSpec) -> AgentParameters:
    """A group's covariates and parameters, drawn with `population_seed` if there is one."""
    seed = scenario.population_seed
    keys = spec.agents if seed is None else replace(spec.agents, seed=seed)
    return AgentParameters(spec.cohorts, keys)


def draw_retention_mask(waves: Waves, spec: GroupSpec, wave_index: int) -> Bools:
    """False for each agent that drops out just before the wave at `wave_index`."""
    stream = derive_stream("attrition", wave_index + 1)
    return draw_uniforms(spec.agents.get_keys(), stream) >= waves.attrition


def compute_selector_masks(
    event: Event, event_index: int, spec: GroupSpec, ages: Floats | None
) -> dict[str, Bools]:
    """A mask over a group's agents for each selector. The event selects their intersection."""
    uniforms = draw_uniforms(spec.agents.get_keys(), derive_stream("event", event_index))
    masks = {"fraction": uniforms < event.fraction}
    if event.cohort:
        masks["cohort"] = spec.select_cohorts(event.cohort)
    if event.age:
        assert ages is not None
        masks["age"] = (event.age[0] <= ages) & (ages < event.age[1])
    return masks


def validate_event_selections(scenario: Scenario, *, is_replicated: bool = False) -> None:
    """Raise `InputError` for an event that selects no agent.

    Without a seed, an event is refused only if it selects no agent under any of `_SAMPLE_SEEDS`.
    The same holds if the scenario `is_replicated` by a study. A positive `fraction` is a
    probability, which may draw no agent. A study may also have `fraction: 0`, as a control.
    """
    if not scenario.events:
        return
    has_seed = scenario.seed is not None and not is_replicated
    events = {
        index: event.model_copy(update={"fraction": float(is_replicated or event.fraction > 0)})
        for index, event in enumerate(scenario.events)
    }
    problems: dict[int, str] = {}
    for seed in [scenario.seed] if has_seed else _SAMPLE_SEEDS:
        seeded_scenario = scenario.model_copy(update={"seed": seed})
        specs = partition_agents(seeded_scenario)
        problems = {
            index: problem
            for index, event in events.items()
            if (problem := _describe_empty_selection(seeded_scenario, specs, index, event))
        }
        if not problems:
            return
        events = {index: events[index] for index in problems}
    raise InputError("\n".join(problems.values()))


def _describe_empty_selection(
    scenario: Scenario, specs: Sequence[GroupSpec], event_index: int, event: Event
) -> str | None:
    """An error message that names the selector which leaves no agent; None if an agent is left."""
    counts = dict.fromkeys(_SELECTOR_KEYS, 0)  # the agents left after each selector
    age_extremes: list[float] = []
    for spec in specs:
        is_in_condition = event.applies_to_condition(spec.arm.condition)
        if not is_in_condition or not any(map(event.applies_to_cohort, spec.cohorts)):
            continue
        wave_index = (event.block - 1) // len(spec.blocks)
        ages = None
        if event.age:
            initial_ages = create_agent_parameters(scenario, spec).covariates["age"]
            ages = initial_ages + scenario.wave_years[wave_index]
        masks = compute_selector_masks(event, event_index, spec, ages)
        if scenario.waves and wave_index:
            masks["block"] = np.logical_and.reduce(
                [draw_retention_mask(scenario.waves, spec, i) for i in range(1, wave_index + 1)]
            )
        is_selected = np.ones(len(spec.agents), bool)
        for key in _SELECTOR_KEYS:
            is_selected &= masks.get(key, True)
            counts[key] += int(is_selected.sum())
        if is_selected.any():
            return None
        if ages is not None and (is_known := masks.get("cohort", True) & ~np.isnan(ages)).any():
            age_extremes += [ages[is_known].min(), ages[is_known].max()]
    key = next(key for key, count in counts.items() if not count)
    ages_text = f"{min(age_extremes):.4g} to {max(age_extremes):.4g}" if age_extremes else "missing"
    causes = {
        "cohort": "`assignment: split` puts no agent of its cohorts in its conditions. Enlarge "
        "the cohorts, or use `assignment: paired`",
        "age": f"At block {event.block}, the ages in its cohorts and conditions are {ages_text}, "
        f"and none is in {list(event.age or ())}, whose upper end is excluded. Change the range",
        "fraction": "`fraction` is 0. Raise it",
        "block": f"Every eligible agent drops out before block {event.block}. Choose an earlier "
        "block, or lower `waves.attrition`",
    }
    return (
        f"events.{event_index}.{key}: The event selects no agent. {causes[key]}, "
        "or remove the event."
    )
