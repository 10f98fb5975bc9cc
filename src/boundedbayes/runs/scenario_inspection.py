"""Inspect a scenario without running it: `check` and `show`."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from boundedbayes._core.validation import validate_arguments
from boundedbayes.scenario import Scenario, ScenarioSource, load_scenario, locate_scenario
lazy from boundedbayes.simulation.event_selection import validate_event_selections
lazy from boundedbayes.simulation.memory_estimate import estimate_run_size


@dataclass(frozen=True, repr=False)
class ScenarioEstimate:
    """A valid scenario and the estimated size of its run.

    Attributes
    ----------
    scenario : Scenario
        The validated scenario.
    agents : int
        The number of agents.
    rows : int
        The number of rows in `trials`, if no agent stops early.
    bytes : int
        The memory that those rows occupy.
    """

    scenario: Scenario
    agents: int
    rows: int
    bytes: int

    def __repr__(self) -> str:
        unit, unit_bytes = ("GB", 1e9) if self.bytes >= 1e9 else ("MB", 1e6)
        size = max(self.bytes / unit_bytes, 0.1)
        text = (
            f"{self.scenario.name} is valid: {self.agents:,} agents and {self.rows:,} trials of a "
            f"{self.scenario.task.kind} task.\n"
            f"Its trials table takes about {size:,.1f} {unit} in memory."
        )
        if free_parameters := self.scenario.free:
            names = ", ".join(free_parameters)
            text += f"\nIt is a scenario to fit. Its free parameters are {names}."
        return text


@validate_arguments
def check(
    scenario: ScenarioSource, *, overrides: Mapping[str, Any] | None = None
) -> ScenarioEstimate:
    """Validate a scenario and estimate the size of its run. An invalid one raises `InputError`.

    Parameters
    ----------
    scenario
        A bundled name, a path, a dict or a `Scenario`.
    overrides
        Values by dotted key, such as ``{"task.trials": 10}``.
    """
    loaded_scenario = load_scenario(scenario, overrides=overrides)
    if not loaded_scenario.free:  # the agents of a scenario to fit come from the data
        validate_event_selections(loaded_scenario)
    return ScenarioEstimate(loaded_scenario, *estimate_run_size(loaded_scenario))


@validate_arguments
def show(scenario: ScenarioSource, *, resolved: bool = False) -> str:
    """A scenario as YAML, to copy and edit.

    Parameters
    ----------
    scenario
        A bundled name or a path, which is shown as written, or a dict or a `Scenario`.
    resolved
        Write out every default, instead of the file's own text and comments.
    """
    if resolved or not isinstance(scenario, str | PathLike):
        return load_scenario(scenario).to_yaml()
    return locate_scenario(scenario).read_text(encoding="utf-8-sig", errors="replace")
