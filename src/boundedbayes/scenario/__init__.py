"""Scenarios: the schema that joins a task to a population, and loading it from files."""

from boundedbayes.scenario.loading import (
    ScenarioSource,
    bundled,
    load_scenario,
    locate_scenario,
    parse_value,
)
from boundedbayes.scenario.schema import Scenario

__all__ = [
    "Scenario",
    "ScenarioSource",
    "bundled",
    "load_scenario",
    "locate_scenario",
    "parse_value",
]
