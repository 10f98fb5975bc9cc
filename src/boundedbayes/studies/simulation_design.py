"""Derive the two scenarios of a simulated study from a user's: one to generate, and one to fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from math import isnan
from typing import Any, Self

import pandas as pd

from boundedbayes._core.errors import InputError
from boundedbayes.config import serialization
from boundedbayes.config.distributions import Free, Parameter, Quantity
from boundedbayes.data.bookbag import COLUMN_NAMES
from boundedbayes.fitting import model_variants
from boundedbayes.fitting.fit import has_free_choice_parameter, has_free_rating_parameter
from boundedbayes.fitting.parameter_keys import parse_parameter_key
from boundedbayes.fitting.report_constraints import NOISE_PARAMETERS, REPORT_PARAMETERS
from boundedbayes.fitting.summary_tables import format_parameter_label
from boundedbayes.inference.base import TRUST
from boundedbayes.learners.cohort import Cohort
from boundedbayes.learners.settings import BUILT_IN_PARAMETERS
from boundedbayes.responses.choice import CHOICE_PARAMETERS
from boundedbayes.responses.confidence import CONFIDENCE_NOISE, STOP_AT, ConfidenceRating
from boundedbayes.responses.probability_report import REPORT_GAIN
from boundedbayes.rules import FORGETTING
from boundedbayes.scenario import Scenario, load_scenario
from boundedbayes.scenario.columns import DESIGN_COLUMNS
from boundedbayes.scenario.overrides import apply_override
from boundedbayes.simulation.engine import Simulation
from boundedbayes.studies.estimable_forms import select_used_knots
from boundedbayes.studies.resizing import count_agents, resize_population
from boundedbayes.studies.simulated_fits import (
    ResponseType,
    complete_model,
    has_reports,
    is_paired,
    list_report_inputs,
    simulate_study,
)

# A task without log-odds has only the design and `response`: its evidence is in the stimuli table.
_FIT_INPUT_COLUMNS = {*DESIGN_COLUMNS, *COLUMN_NAMES}
_RATING_COLUMN = "confidence"
_POPULATION_KEYS = ("cohort", "size", "age", "table", "covariates")
_PLACEHOLDER_VALUE = 0.1
_POPULATION_SAMPLE_SIZE = 5000
_VALIDATION_AGENTS_PER_COHORT = 20


@dataclass
class SimulationDesign:
    """The generating scenario of simulated studies, and notes on the assumptions it needed."""

    scenario: Scenario
    response_type: ResponseType
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_scenario(cls, scenario: Scenario, response_type: ResponseType | None) -> Self:
        notes: list[str] = []
        if not has_reports(scenario):
            if response_type == "reports":
                raise InputError(
                    f"This {scenario.task.kind} task has no reports to fit. Omit `responses`."
                )
            response_type = "choices"
        if response_type is None and has_free_choice_parameter(scenario):
            response_type = "choices"
        if response_type is None:
            cohorts = [cohort for arm in scenario.list_arms() for cohort in arm.cohorts]
            has_noise = any(map(_list_nonzero_noise, cohorts))
            response_type = "reports" if has_noise else "choices"
            if not has_noise:
                notes.append(
                    "The scenario's reports have no noise and would give the parameters away, so "
                    "the choices are fitted. To plan for reports, state their noise, as in "
                    "`report_noise: {free: 0.3}`."
                )
        if is_paired(scenario):
            notes.append(
                "Each participant takes part in every condition, with independent stimuli and "
                "response noise. For a between-subjects design, write `assignment: split`."
            )
        inputs = set(_FIT_INPUT_COLUMNS)
        if response_type == "reports":
            inputs.update(list_report_inputs(scenario))
        elif has_free_rating_parameter(scenario) or _has_noisy_ratings(scenario):
            inputs.add(_RATING_COLUMN)
        record = [name for name in scenario.list_recordable_columns() if name in inputs]
        return cls(load_scenario(scenario, overrides={"record": record}), response_type, notes)

    @cached_property
    def placeholder_scenario(self) -> Scenario:
        """The scenario with a valid value for each bare `free`, so that it can be simulated."""
        keys = list_bare_free_keys(self.scenario)
        values = {key: _select_placeholder(self.scenario, key) for key in keys}
        return model_variants.fill_free_values(self.scenario, values).model_copy(update={"seed": 0})

    @cached_property
    def population_sample(self) -> pd.DataFrame:
        """A large sample of the population, with a row for each agent and wave."""
        scenario = load_scenario(self.placeholder_scenario, overrides={"network": None})
        agent_count = _POPULATION_SAMPLE_SIZE + len(scenario.population)
        agents = Simulation(
            resize_population(scenario, agent_count), keeps_tables=False
        ).defer_agent_table()()
        years = scenario.waves.years if scenario.waves else [0]
        return pd.concat([agents.assign(age=agents["age"] + year) for year in years])

    def replace_scenario(self, scenario: Scenario) -> Self:
        """A design with the same agents and the same list of notes."""
        design = replace(self, scenario=scenario)
        design.population_sample = self.population_sample
        return design

    def merge_cohorts(self) -> Self | None:
        """The design with one cohort, if several differ only in their members.

        None also if a slope is declared free, since each cohort then has its own.
        """
        first, *others = self.scenario.population
        has_free_slope = any(key.endswith(".log_linear.slope") for key in self.scenario.free)
        data = self.scenario.to_dict()
        irrelevant_keys = {*_POPULATION_KEYS, *filterfalse(self.can_estimate, BUILT_IN_PARAMETERS)}
        settings = [
            {key: value for key, value in cohort.items() if key not in irrelevant_keys}
            for cohort in data["population"]
        ]
        if not others or has_free_slope or any(other != settings[0] for other in settings):
            return None
        events = [event | {"cohort": []} for event in data.get("events", ())]
        design = self.replace_scenario(
            load_scenario(data | {"population": data["population"][:1], "events": events})
        )
        design.population_sample = self.population_sample.assign(cohort=first.cohort)
        return design

    def can_estimate(self, name: str) -> bool:
        """Whether the fitted responses depend on the learner parameter `name`."""
        if self.response_type == "reports":
            rule_names = model_variants.list_rule_parameters(self.scenario)
            return name in {*rule_names, FORGETTING.name, *REPORT_PARAMETERS}
        if name in ConfidenceRating.list_parameter_names():
            return _RATING_COLUMN in (self.scenario.record or ())
        choice_names = {spec.name for spec in CHOICE_PARAMETERS}
        return name not in {STOP_AT.name, TRUST.name, *REPORT_PARAMETERS} - choice_names

    def build_model(self, tested_values: Mapping[str, float] | None = None) -> Scenario:
        """The scenario to fit. If nothing is declared free, each cohort's rule and noise are.

        The numbers at the dotted keys of `tested_values` are free in either case. If none of them
        belongs to a rule, the rules are taken as known.
        """
        data = self.scenario.to_dict()
        for settings in data["population"]:
            settings.pop(STOP_AT.name, None)
        if self.scenario.free:
            return model_variants.fill_free_values(load_scenario(data), tested_values or {})

        rule_names = set(model_variants.list_rule_parameters(self.scenario))
        tested = [parse_parameter_key(self.scenario, key) for key in tested_values or ()]
        fits_rule = not tested or any(x and x.spec.name in rule_names for x in tested)
        for cohort, settings in zip(self.scenario.population, data["population"], strict=True):
            names = list_fitted_rule_parameters(cohort) if fits_rule else []
            specified = cohort.specified_parameters
            for name in names + self.list_noise_parameters(cohort):
                quantity = specified.get(name, cohort.parameter_specs[name].fill_value)
                free_quantity = self._free_parameter(cohort, quantity)
                apply_override(settings, cohort.get_parameter_key(name), free_quantity)
        rule_keys = {"rule"}.union(
            *(
                cohort.update_rule.list_parameter_names()
                for arm in self.scenario.list_arms()
                for cohort in arm.cohorts
            )
        )
        # The cohorts come first, and the rest are the overrides of conditions and blocks.
        learner_settings = list(model_variants.iterate_learner_settings(data))
        for overrides in learner_settings[len(data["population"]) :] if fits_rule else ():
            overrides |= {key: _free_numbers(overrides[key]) for key in rule_keys & {*overrides}}
        model = model_variants.fill_free_values(load_scenario(data), tested_values or {})
        if not model.free:
            raise InputError(
                "The scenario declares nothing free, and its update rules have no parameters to "
                "fit. Write `{free: 0.5}` in place of a number."
            )
        noise_clause = ", with the noise" if self.response_type == "reports" else ""
        subject = "each cohort's updating rule" if fits_rule else "only what is tested"
        self.notes.append(
            f"The scenario declares nothing free, so {subject} is fitted"
            f"{noise_clause}. To choose, write `{{free: 0.5}}` in place of a number."
        )
        return model

    def list_noise_parameters(self, cohort: Cohort) -> list[str]:
        """The noise parameters that a fit to real data from `cohort` would have to estimate."""
        if self.response_type != "reports":
            return []
        specified = cohort.specified_parameters
        # The gain is confounded with the rule in many designs, so it is taken as known.
        names = sorted(REPORT_PARAMETERS - {REPORT_GAIN.name})
        return [name for name in names if specified.get(name, 0.0) != 0.0]

    def complete_model(self, model: Scenario) -> Scenario:
        """`model` with the parameters that `fit` adds by default, which the notes then list.

        Raises `InputError`, before any run, if `model` can never be fitted to this design.
        """
        scenario = self.placeholder_scenario
        if scenario.network is None:
            max_agent_count = _VALIDATION_AGENTS_PER_COHORT * len(scenario.population)
            agent_count = min(count_agents(scenario), max_agent_count)
            scenario = resize_population(scenario, agent_count, min_size=2)
        completed = complete_model(model, simulate_study(scenario), self.response_type)
        labels, completed_labels = (
            [format_parameter_label(x, key) for key in x.free] for x in (model, completed)
        )
        if added_labels := [label for label in completed_labels if label not in labels]:
            self.notes.append(
                f"As in `fit`, each fit also estimates {', '.join(added_labels)}. State a value "
                "to hold a parameter fixed."
            )
        return completed

    def _free_parameter(self, cohort: Cohort, quantity: Quantity) -> Any:
        """The specification that estimates `quantity`, in the same form where that is possible."""
        if isinstance(quantity, float):
            return Free(quantity)
        specification = serialization.to_plain_data(
            Parameter.from_quantity(quantity), resolved=False
        )
        sample = self.population_sample
        ages = sample["age"][sample["cohort"] == cohort.cohort]
        if knots := specification.get("by_age"):
            specification["by_age"] = select_used_knots(knots, ages.to_numpy(float))
        elif "function" in specification:
            curve = {"intercept": "free", "slope": "free", "at_age": round(ages.mean(), 1)}
            return {"log_linear": curve, "spread": "free"}
        elif not specification.keys() & {"value", "log_linear", "lognormal", "spline"}:
            return {"value": "free", "spread": "free"}
        return _free_numbers(specification)


def format_model_yaml(model: Scenario) -> str:
    """The scenario to fit, as users would write it for their own data."""
    return model.model_copy(update={"record": None, "seed": None}).to_yaml()


def list_bare_free_keys(scenario: Scenario) -> list[str]:
    """The keys that are a bare `free`, with no value to simulate."""
    return [key for key, value in scenario.free.items() if isnan(value)]


def list_fitted_rule_parameters(cohort: Cohort) -> list[str]:
    """The specified parameters of the cohort's update rule or, if there are none, all of them."""
    names = cohort.update_rule.list_parameter_names()
    return [name for name in names if name in cohort.specified_parameters] or names


def _select_placeholder(scenario: Scenario, key: str) -> float:
    """A valid value for the bare `free` at `key`."""
    parameter = parse_parameter_key(scenario, key)
    if parameter is None or parameter.is_spread:
        return _PLACEHOLDER_VALUE
    if parameter.is_coefficient:
        return 0.0
    if parameter.spec.lower <= _PLACEHOLDER_VALUE <= parameter.spec.upper:
        return _PLACEHOLDER_VALUE
    value = parameter.spec.get_starting_values()[0]
    return float(parameter.apply_link(value)) if parameter.is_link_scale else value


def _has_noisy_ratings(scenario: Scenario) -> bool:
    cohorts = (cohort for arm in scenario.list_arms() for cohort in arm.cohorts)
    return any(x.specified_parameters.get(CONFIDENCE_NOISE.name, 0.0) != 0.0 for x in cohorts)


def _list_nonzero_noise(cohort: Cohort) -> list[str]:
    return [name for name in NOISE_PARAMETERS if cohort.specified_parameters.get(name, 0.0) != 0.0]


def _free_numbers(specification: Any) -> Any:
    """`specification` with every float but `at_age` wrapped in `Free`."""
    if isinstance(specification, dict):
        return {
            key: value if key in ("at_age", "spread_origins") else _free_numbers(value)
            for key, value in specification.items()
        }
    if isinstance(specification, list):
        return [_free_numbers(item) for item in specification]
    return Free(specification) if isinstance(specification, float) else specification
