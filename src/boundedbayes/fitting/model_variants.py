"""Scenarios derived from the fitted one: another pooling level, another rule, or the estimates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from boundedbayes._core.errors import InputError
from boundedbayes.config import serialization
from boundedbayes.config.base import ScenarioValidationError, format_location
from boundedbayes.config.distributions import Free
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.registry import BoundKind, list_implementations
from boundedbayes.inference.concepts.parameters import NESTED_PARAMETERS
from boundedbayes.learners.settings import BUILT_IN_PARAMETERS, RULE_BY_PARAMETER, Learner
from boundedbayes.responses.probability_report import REPORT_GAIN
from boundedbayes.rules import COHORT_KEY_RULES, FORGETTING, UpdateRule
from boundedbayes.scenario import Scenario, load_scenario

BAYES_MODEL, SLIDER_MODEL = "bayes", "slider"
_BAYESIAN_MODELS = {BAYES_MODEL: (), FORGETTING.name: (FORGETTING,), SLIDER_MODEL: (REPORT_GAIN,)}
"""The free parameters of the candidates that keep Bayes's rule. Others are named by their rule."""


def fill_free_values(scenario: Scenario, values: Mapping[str, float]) -> Scenario:
    """The scenario with `values`, by dotted key, for its free parameters, which stay free."""
    document = scenario.to_dict()
    for location, _ in serialization.iterate_leaves(scenario):
        if (key := format_location(location)) in values:
            parent: Any = document
            for component in location[:-1]:
                parent = parent[component]
            parent[location[-1]] = Free(values[key])
    return load_scenario(document)


def apply_pooling(scenario: Scenario, pooling: str) -> Scenario:
    """The scenario at the level `pooling`.

    "pooled" removes every spread, "hierarchical" adds one to the first free parameter, and
    "participant" reduces each free parameter to a scalar.
    """
    document = create_flat_document(scenario)
    names = dict.fromkeys(
        [*list_rule_parameters(scenario), *BUILT_IN_PARAMETERS, *scenario.list_parameter_specs()]
    )
    for settings in iterate_learner_settings(document):
        nested = {  # moved beside the other parameters, and back below
            spec.name: (settings[section], key)
            for spec, (section, key) in NESTED_PARAMETERS.items()
            if isinstance(settings.get(section), dict) and key in settings[section]
        }
        settings |= {name: section[key] for name, (section, key) in nested.items()}
        free_names = [name for name in names if name in settings and contains_free(settings[name])]
        for name in names.keys() & settings.keys():
            form = _expand_shorthand(settings[name])
            if pooling == "participant" and name in free_names:
                settings[name] = "free"
            elif pooling != "hierarchical" and "lognormal" in form:
                settings[name] = {"log_linear": {"intercept": form["lognormal"][0]}}
            elif pooling != "hierarchical":
                for section in (form, form.get("log_linear", {})):
                    for key in ("spread", "deviations", "spreads", "spread_origins"):
                        section.pop(key, None)
            elif pooling == "hierarchical" and free_names and name == free_names[0]:
                settings[name] = form | {"spread": "free"}
        for name, (section, key) in nested.items():
            section[key] = settings.pop(name)
    return scenario if document == create_flat_document(scenario) else load_scenario(document)


def list_candidate_rules(scenario: Scenario) -> dict[str, type[UpdateRule]]:
    """The built-in rules and those that the scenario uses, by kind."""
    cohorts = (cohort for arm in scenario.list_arms() for cohort in arm.cohorts)
    rules = (*COHORT_KEY_RULES, *(type(cohort.update_rule) for cohort in cohorts))
    return {rule.get_kind(): rule for rule in rules}


def list_model_names() -> list[str]:
    return list(dict.fromkeys([*_BAYESIAN_MODELS, *list_implementations(UpdateRule)]))


def list_model_parameters(scenario: Scenario, model_name: str) -> list[str]:
    """The parameters that `create_candidate_scenario` makes free."""
    return [spec.name for spec in _list_model_specs(scenario, model_name)]


def list_defining_parameters(scenario: Scenario) -> list[str]:
    """The free parameters of the scenario's rules or, without any, of a Bayesian candidate."""
    rules = (cohort.update_rule for arm in scenario.list_arms() for cohort in arm.cohorts)
    rule_names = dict.fromkeys(name for rule in rules for name in rule.list_parameter_names())
    other_names = (spec.name for specs in _BAYESIAN_MODELS.values() for spec in specs)
    free_components = {component for key in scenario.free for component in key.split(".")}
    return [name for name in rule_names if name in free_components] or [
        name for name in other_names if name in free_components
    ]


def add_spread(scenario: Scenario, names: Sequence[str]) -> Scenario:
    """Give the first of `names` that is free a free `spread`, wherever it states none."""
    document = create_flat_document(scenario)
    for settings in iterate_learner_settings(document):
        if name := next((name for name in names if contains_free(settings.get(name))), None):
            form = _expand_shorthand(settings[name])
            if not form.keys() & {"spread", "lognormal"}:
                settings[name] = form | {"spread": "free"}
    return load_scenario(document)


def has_spread(scenario: Scenario) -> bool:
    """Whether any learner parameter has a random effect."""
    return apply_pooling(scenario, "pooled") is not scenario


def create_candidate_scenario(
    scenario: Scenario, model_name: str, *, use_scalar_parameters: bool = False
) -> Scenario:
    """The scenario under `model_name`: one of `list_model_names`.

    The model's first parameter varies with age and between participants as the scenario's rule
    does. With `use_scalar_parameters` it is a scalar, and every other spread is removed too.
    A `rule` for which the scenario already has a free parameter stays as it is written.
    """
    if use_scalar_parameters:
        scenario = apply_pooling(scenario, "pooled")
    document, rule_keys = create_flat_document(scenario), {}
    rule, specs = _find_rule(scenario, model_name), _list_model_specs(scenario, model_name)
    free_names = [spec.name for spec in specs]
    if rule and rule not in COHORT_KEY_RULES:
        if _is_fitted_by_all_cohorts(scenario, rule):
            return scenario
        rule_keys = {"rule": {"kind": BoundKind.from_class(rule)}}
    for settings in iterate_learner_settings(document):
        replaced_names = [*list_rule_parameters(scenario), *free_names]
        if contains_free(settings.get(REPORT_GAIN.name)):
            replaced_names.append(REPORT_GAIN.name)
        forms = [settings.pop(name) for name in replaced_names if name in settings]
        had_rule = settings.pop("rule", None) is not None
        is_cohort = any(settings is cohort for cohort in document["population"])
        if is_cohort:
            settings |= rule_keys
        if forms or had_rule or is_cohort:
            settings |= dict.fromkeys(free_names, "free")
            if free_names and not use_scalar_parameters:
                form = max(filter(contains_free, forms), key=count_leaves, default="free")
                if specs[0].link != "log" and "lognormal" in _expand_shorthand(form):
                    form = {"value": "free", "spread": "free"}
                settings[free_names[0]] = free_all_values(form)
    return load_scenario(document)


def iterate_learner_settings(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Every dict in a scenario's `document` that specifies learner parameters."""
    yield from document["population"]
    conditions = list(document.get("conditions", {}).values())
    tasks = [document["task"], *(condition.get("task", {}) for condition in conditions)]
    blocks = [
        block for task in tasks if isinstance(task.get("blocks"), list) for block in task["blocks"]
    ]
    yield from (section["set"] for section in (*conditions, *blocks) if section.get("set"))


def create_flat_document(scenario: Scenario) -> dict[str, Any]:
    """The scenario's keys, with the parameters of each rule and choice model beside it."""
    document = scenario.to_dict()
    for settings in iterate_learner_settings(document):
        for key in ("rule", "response"):
            if isinstance(component := settings.get(key), dict):
                settings[key] = {"kind": component.pop("kind")}
                settings |= component
    return document


def list_rule_parameters(scenario: Scenario) -> list[str]:
    rules = list_candidate_rules(scenario).values()
    names = (name for rule in rules for name in rule.list_parameter_names())
    return list(dict.fromkeys([*RULE_BY_PARAMETER, *names]))


def _find_rule(scenario: Scenario, model_name: str) -> type[UpdateRule] | None:
    """None for a Bayesian candidate. A user's rule can take the name "forgetting"."""
    rules = list_implementations(UpdateRule) | list_candidate_rules(scenario)
    return None if model_name in (BAYES_MODEL, SLIDER_MODEL) else rules.get(model_name)


def _list_model_specs(scenario: Scenario, model_name: str) -> list[ParameterSpec]:
    """Without redundant parameters, or optional ones after the first that the task refuses."""
    if (rule := _find_rule(scenario, model_name)) is None:
        return list(_BAYESIAN_MODELS[model_name])
    learner, specs = Learner.model_construct(rule=rule()), []
    for index, spec in enumerate(rule.parameters):
        try:
            if index and spec.default is not None:
                scenario.task.validate_parameter(learner, spec, None)
        except ScenarioValidationError:
            continue
        if spec.name not in rule.redundant_parameters:
            specs.append(spec)
    return specs


def _is_fitted_by_all_cohorts(scenario: Scenario, rule: type[UpdateRule]) -> bool:
    cohorts = [cohort for arm in scenario.list_arms() for cohort in arm.cohorts]
    free_components = {component for key in scenario.free for component in key.split(".")}
    return all(type(cohort.update_rule) is rule for cohort in cohorts) and bool(
        free_components.intersection(rule.list_parameter_names())
    )


def _expand_shorthand(quantity: Any) -> dict[str, Any]:
    if isinstance(quantity, dict) and set(quantity) != {"free"}:
        return quantity
    return {"function" if callable(quantity) else "value": quantity}


def count_leaves(quantity: Any) -> int:
    """The number of values in a form, as a measure of its flexibility."""
    return sum(1 for _ in serialization.iterate_leaves(quantity))


def contains_free(quantity: Any) -> bool:
    leaves = serialization.iterate_leaves(quantity)
    return any(value == "free" or location[-1:] == ("free",) for location, value in leaves)


def free_all_values(quantity: Any) -> Any:
    """The same form with every nonzero value free: one parameter's values do not suit another."""
    if isinstance(quantity, list):
        return [free_all_values(element) for element in quantity]
    if isinstance(quantity, dict) and set(quantity) != {"free"}:
        if quantity.keys() & {"column", "function"}:
            raise InputError("Models are compared on a `value`, `by_age` or `log_linear` curve.")
        for name in quantity.keys() & {"by_age", "spline"}:
            if isinstance(knots := quantity[name], dict):  # a knot at 0 is a value like any other
                quantity = quantity | {name: dict.fromkeys(knots, "free")}
        return {
            key: value if key in ("at_age", "spread_origins") else free_all_values(value)
            for key, value in quantity.items()
        }
    return "free" if quantity != 0 else quantity
