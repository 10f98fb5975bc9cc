"""The parameters that a fit to choices estimates unless the scenario states them.

Lapses, forgetting and noisy choices all make choices less extreme, as a larger λ does. If one of
them were assumed absent, its change with age would be reported as a change in λ.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from boundedbayes.data import Choices, Dataset, ReportDataset
from boundedbayes.data.confidence_ratings import has_ratings
from boundedbayes.fitting import model_variants
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.response_constraints import has_nonuniform_priors
from boundedbayes.responses import ProbabilityMatching
from boundedbayes.responses.choice import LAPSE, TEMPERATURE
from boundedbayes.responses.confidence import CONFIDENCE_BIAS, CONFIDENCE_NOISE
from boundedbayes.rules import FORGETTING
from boundedbayes.rules.bound_rule import list_exponent_parameters
from boundedbayes.scenario import Scenario, load_scenario

_CURVE_FORMS = {"by_age", "log_linear", "spline"}
_TEMPERATURE_NOTE = (
    "The fit holds `temperature` at 1, so a change in choice noise with age or between groups "
    "would be reported as a change in the rule's parameter. To estimate it, make it free in the "
    "same form. With two bags, that needs blocks with unequal priors, or confidence ratings."
)


class _Template(NamedTuple):
    """The settings of a cohort, condition or block, and the form of its rule's free parameter."""

    settings: dict[str, Any]
    form: Any


class DefaultParameters(NamedTuple):
    """A scenario, and the names of the parameters that were made free in it."""

    scenario: Scenario
    names: list[str]
    assumes_temperature: bool = False  # although the rule's parameter varies

    def list_notes(self) -> list[str]:
        notes = [_describe_default_names(self.names)] if self.names else []
        return notes + [_TEMPERATURE_NOTE] * self.assumes_temperature


def add_default_parameters(
    scenario: Scenario, dataset: Dataset, excluded_names: Collection[str] = ()
) -> DefaultParameters:
    """Free each unstated nuisance parameter wherever a rule's parameter is free, in its form."""
    if isinstance(dataset, ReportDataset):
        return DefaultParameters(scenario, [])
    document = model_variants.create_flat_document(scenario)
    templates = _list_templates(scenario, document)
    is_varying = len(templates) > 1 or any(form != "free" for _, form in templates)
    candidates = _list_candidate_names(scenario, dataset, is_varying=is_varying)
    names = [
        name
        for name in candidates
        if name not in excluded_names and _free_parameter(name, document, templates)
    ]
    is_assumed = is_varying and TEMPERATURE.name not in names and _has_default_temperature(scenario)
    return DefaultParameters(load_scenario(document) if names else scenario, names, is_assumed)


def add_default_rating_noise(scenario: Scenario) -> tuple[Scenario, list[str]]:
    """Free the `confidence_noise` of each cohort that states none, and a note if any was."""
    document, name = model_variants.create_flat_document(scenario), CONFIDENCE_NOISE.name
    unstated_indices = {
        index
        for arm in scenario.list_arms()
        for index, cohort in enumerate(arm.cohorts)
        if name not in cohort.specified_parameters
    }
    if not unstated_indices:
        return scenario, []
    _free_parameter(name, document, _list_templates(scenario, document))
    for index in unstated_indices:
        document["population"][index].setdefault(name, "free")
    return load_scenario(document), [_describe_default_names([name])]


def find_unidentified_default(
    solution: MaximumLikelihoodEstimate, default_names: Sequence[str]
) -> str | None:
    """The last of `default_names` with a coefficient that is confounded or has no effect."""
    keys, intervals = list(solution.likelihood.transforms), solution.intervals
    for name in reversed(default_names):
        for predictor in solution.likelihood.predictors:
            indices = [keys.index(key) for key in predictor.transforms if predictor.name == name]
            if intervals.is_unidentified[:, indices].any():
                return name
    return None


def _list_templates(scenario: Scenario, document: dict[str, Any]) -> list[_Template]:
    rule_names, templates = model_variants.list_rule_parameters(scenario), []
    for settings in model_variants.iterate_learner_settings(document):
        forms = (settings.get(name) for name in rule_names)
        if (form := next(filter(model_variants.contains_free, forms), None)) is not None:
            templates.append(_Template(settings, _create_population_form(form)))
    return templates


def _free_parameter(name: str, document: dict[str, Any], templates: list[_Template]) -> bool:
    """Add parameter `name` to each template that lacks it. Returns whether any did."""
    cohorts, is_added = document["population"], False
    # A condition or block must not override a value that a cohort states.
    is_stated = any(name in settings for settings in cohorts)
    for settings, form in templates:
        is_cohort = any(settings is cohort for cohort in cohorts)
        if name not in settings and (is_cohort or not is_stated):
            settings[name], is_added = form, True
    return is_added


def _describe_default_names(names: list[str]) -> str:
    listing = ", ".join(f"`{name}`" for name in names)
    return (
        f"The scenario does not state {listing}, so the fit estimates "
        f"{'each' if len(names) > 1 else 'it'} in the form of the rule's parameter. "
        "State a value to hold one fixed."
    )


def _has_default_temperature(scenario: Scenario) -> bool:
    """Whether every cohort samples its choices from the predictive, and states no temperature."""
    return all(
        type(cohort.choice_model) is ProbabilityMatching
        and TEMPERATURE.name not in cohort.specified_parameters
        for arm in scenario.list_arms()
        for cohort in arm.cohorts
    )


def _can_separate_temperature(scenario: Scenario, dataset: Dataset) -> bool:
    """From a flat prior, choices show only α / temperature. Ratings depend on α alone."""
    if has_ratings(dataset):
        return True
    if isinstance(dataset, Choices):
        return has_nonuniform_priors(dataset)
    return all(arm.task.has_nonuniform_prior for arm in scenario.list_arms())


def _list_candidate_names(scenario: Scenario, dataset: Dataset, *, is_varying: bool) -> list[str]:
    arms = scenario.list_arms()
    cohorts = [cohort for arm in arms for cohort in arm.cohorts]
    # In an expensive task, forgetting is estimated only where it could fake an effect.
    is_expensive = any(arm.task.is_expensive_to_fit for arm in arms)
    has_sequences = np.bincount(dataset.frame["sequence"]).max() > 1 and "trial" in dataset.frame
    specifies_beta = any(
        name in cohort.specified_parameters
        for cohort in cohorts
        for name in list_exponent_parameters(cohort.update_rule)[1]
    )
    is_candidate = {
        LAPSE.name: True,
        CONFIDENCE_BIAS.name: has_ratings(dataset),
        FORGETTING.name: has_sequences and not specifies_beta and (is_varying or not is_expensive),
        TEMPERATURE.name: is_varying
        and not is_expensive
        and all(type(cohort.choice_model) is ProbabilityMatching for cohort in cohorts)
        and _can_separate_temperature(scenario, dataset),
    }
    return [name for name, is_selected in is_candidate.items() if is_selected]


def _create_population_form(form: Any) -> Any:
    """`form` with its values free, and without differences between people."""
    if not isinstance(form, dict) or not (curves := form.keys() & _CURVE_FORMS):
        return "free"
    (curve_name,) = curves
    if isinstance(curve := form[curve_name], dict):  # unlike `spline: free`
        curve = {k: v for k, v in curve.items() if k not in ("spreads", "spread_origins")}
    return {curve_name: model_variants.free_all_values(curve)}
