"""The models of a comparison, with the same responses, nuisance parameters and pooling."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.config import serialization
from boundedbayes.config.base import format_location
from boundedbayes.data import Choices, Dataset, ReportDataset, Source
from boundedbayes.data.confidence_ratings import has_ratings
from boundedbayes.fitting import model_variants
from boundedbayes.fitting.default_parameters import (
    add_default_parameters,
    find_unidentified_default,
)
from boundedbayes.fitting.fit import (
    Pooling,
    create_marginal_likelihood,
    has_free_choice_parameter,
    prepare_dataset,
)
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate, maximize_likelihood
from boundedbayes.fitting.response_constraints import has_nonuniform_priors
from boundedbayes.fitting.strata import stratify_dataset
from boundedbayes.rules import COHORT_KEY_RULES, FORGETTING
from boundedbayes.rules.bound_rule import list_exponent_parameters
from boundedbayes.rules.free_exponents import BETA
from boundedbayes.scenario import Scenario, ScenarioSource, load_scenario

type ModelSources = Mapping[str, ScenarioSource]
"""By label, a scenario or one of `model_variants.list_model_names`."""
type _Defaults = dict[str, dict[str, Any]]
"""By a default parameter's name, the scenario overrides that make it free."""


@dataclass(frozen=True)
class Candidate:
    """A model, the data as its task reads them, and the default parameters to add to it."""

    scenario: Scenario
    dataset: Dataset
    defining_names: list[str]  # the parameters that distinguish it from a Bayesian
    is_derived: bool  # from the scenario of the comparison, by a model's name
    defaults: _Defaults = field(default_factory=dict)

    def omit_default(self, name: str) -> Candidate:
        return replace(self, defaults={k: v for k, v in self.defaults.items() if k != name})

    def prepare_model(self, level: Pooling | None) -> PreparedModel:
        """With those of the default parameters that the design allows."""
        overrides = {key: form for forms in self.defaults.values() for key, form in forms.items()}
        scenario = load_scenario(self.scenario, overrides=overrides)
        try:
            likelihood = create_marginal_likelihood(scenario, self.dataset, level)
        except InputError:
            if not self.defaults:
                raise
            return self.omit_default(list(self.defaults)[-1]).prepare_model(level)
        return PreparedModel(self, level, likelihood)


class PreparedModel(NamedTuple):
    """A candidate whose likelihood has been validated."""

    candidate: Candidate
    level: Pooling | None
    likelihood: MarginalLikelihood

    def estimate_parameters(self) -> MaximumLikelihoodEstimate:
        """Maximize the likelihood, and again without any default that is then unidentified."""
        is_per_participant, defaults = self.level == "participant", list(self.candidate.defaults)
        solution = maximize_likelihood(self.likelihood, is_per_participant=is_per_participant)
        if defaults and (name := find_unidentified_default(solution, defaults)):
            return self.candidate.omit_default(name).prepare_model(self.level).estimate_parameters()
        return solution


def resolve_model_sources(models: str | Sequence[str] | ModelSources | None) -> ModelSources:
    """The argument `models` by label, with every scenario loaded. None gives an empty mapping."""
    known_names = model_variants.list_model_names()
    if isinstance(models, Mapping):
        return {
            label: source if source in known_names else _load_model(label, source)
            for label, source in models.items()
        }
    names = [models] if isinstance(models, str) else models or []
    for name in names:
        if name not in known_names:
            raise InputError(f"There is no model {name!r}. {suggest_name(name, known_names)}")
    return {name: name for name in names}


def create_candidates(
    scenario: Scenario,
    sources: ModelSources,
    data: Source | Dataset,
    options: Mapping[str, Any],
    level: Pooling | None,
) -> dict[str, Candidate]:
    """The candidates of `sources` or, if it is empty, the default ones."""
    candidates = {}
    scenarios = {
        label: scenario if isinstance(source, str) else load_scenario(source)
        for label, source in sources.items()
    }
    prefers_choices = any(map(has_free_choice_parameter, scenarios.values()))
    if not sources or any(isinstance(source, str) for source in sources.values()):
        scenario, dataset = prepare_dataset(
            scenario, data, options, prefers_choices=prefers_choices
        )
        # The rows that lack a covariate are excluded even if only `bayes` is fitted.
        dataset, _ = stratify_dataset(_create_reference(scenario), dataset)
        report_models = [model_variants.SLIDER_MODEL] if isinstance(dataset, ReportDataset) else []
        rule_names = model_variants.list_candidate_rules(scenario)
        default_names = [model_variants.BAYES_MODEL, *rule_names, *report_models]
        sources = sources or {name: name for name in default_names}
    for label, source in sources.items():
        if isinstance(source, str):
            variant = model_variants.create_candidate_scenario(scenario, source)
            names = model_variants.list_model_parameters(scenario, source)
            candidates[label] = _fix_confounded_beta(
                Candidate(variant, dataset, names, is_derived=True)
            )
        else:
            variant, own_dataset = prepare_dataset(
                scenarios[label], data, options, prefers_choices=prefers_choices
            )
            names = model_variants.list_defining_parameters(variant)
            candidates[label] = Candidate(variant, own_dataset, names, is_derived=False)
    if not all(candidate.is_derived for candidate in candidates.values()):
        candidates = _restrict_to_common_rows(candidates)
    return candidates if level == "participant" else share_defaults(candidates, scenario)


def prepare_models(
    candidates: dict[str, Candidate], level: Pooling | None
) -> dict[str, PreparedModel]:
    """Create every likelihood before any is maximized, so that a refusal comes at once."""
    if level == "hierarchical":  # not passed on, since it would give `bayes` a spread of its own
        return _prepare_each_model(_add_default_spreads(candidates), None)
    first = next(iter(candidates.values()))
    has_participants = "participant" in first.dataset.frame
    if level is None and has_participants and not first.scenario.task.is_expensive_to_fit:
        with suppress(InputError):  # too few participants; any other error is raised again below
            return _prepare_each_model(_add_default_spreads(candidates), None)
    return _prepare_each_model(candidates, level)


def _prepare_each_model(
    candidates: dict[str, Candidate], level: Pooling | None
) -> dict[str, PreparedModel]:
    prepared = {}
    for label, candidate in candidates.items():
        try:
            prepared[label] = candidate.prepare_model(level)
        except InputError as error:
            raise InputError(f"Model {label!r}: {error}") from error.__cause__
    return prepared


def _add_default_spreads(candidates: dict[str, Candidate]) -> dict[str, Candidate]:
    """Let each model's first parameter differ between participants.

    If one of the user's own scenarios has a `spread`, all of those stay as they are written.
    """
    is_explicit = any(
        not candidate.is_derived and model_variants.has_spread(candidate.scenario)
        for candidate in candidates.values()
    )
    return {
        label: candidate
        if is_explicit and not candidate.is_derived
        else replace(
            candidate,
            scenario=model_variants.add_spread(candidate.scenario, candidate.defining_names),
        )
        for label, candidate in candidates.items()
    }


def _load_model(label: str, source: ScenarioSource) -> Scenario:
    try:
        return load_scenario(source)
    except InputError as error:
        raise InputError(f"Model {label!r}: {error}") from None


def _create_reference(scenario: Scenario) -> Scenario:
    """The scenario under the default rule, which has the curves that every candidate takes."""
    return model_variants.create_candidate_scenario(scenario, COHORT_KEY_RULES[0].get_kind())


def _fix_confounded_beta(candidate: Candidate) -> Candidate:
    """`candidate` without its free β, if the scenario's free `forgetting` has the same effect."""
    names = [name for name in candidate.defining_names if name != BETA.name]
    if not names or FORGETTING.name in names or not _is_defined_by_forgetting(candidate):
        return candidate
    document = model_variants.create_flat_document(candidate.scenario)
    all_settings = list(model_variants.iterate_learner_settings(document))
    if not any(model_variants.contains_free(x.get(FORGETTING.name)) for x in all_settings):
        return candidate
    for settings in all_settings:
        settings.pop(BETA.name, None)
    return replace(candidate, scenario=load_scenario(document), defining_names=names)


def _describe_responses(dataset: Dataset) -> str:
    if isinstance(dataset, ReportDataset):
        return "probability reports"
    return "choices and confidence ratings" if has_ratings(dataset) else "choices"


def _restrict_to_common_rows(candidates: dict[str, Candidate]) -> dict[str, Candidate]:
    """Exclude from every candidate the rows that lack a covariate of any."""
    first_label, first = next(iter(candidates.items()))
    restricted, first_rows = {}, None
    for label, candidate in candidates.items():
        responses, expected = map(_describe_responses, (candidate.dataset, first.dataset))
        if responses != expected:
            raise InputError(
                f"Model {first_label!r} scores {expected} and model {label!r} scores {responses}, "
                "so their likelihoods are not comparable. Ratings are scored if a confidence "
                "parameter is free: make one, such as `confidence_noise`, free in all models or "
                "in none."
            )
        dataset = candidate.dataset
        for other in candidates.values():
            dataset, _ = stratify_dataset(other.scenario, dataset)
        rows = dataset.frame["row"].to_numpy()[dataset.usable]
        first_rows = rows if first_rows is None else first_rows
        if not np.array_equal(rows, first_rows):
            raise InputError(
                f"The tasks of models {first_label!r} and {label!r} use different rows of "
                f"{dataset.table.name} ({len(first_rows):,} and {len(rows):,}), so their "
                "likelihoods are not comparable. Give both the same task."
            )
        restricted[label] = replace(candidate, dataset=dataset)
    return restricted


def share_defaults(candidates: dict[str, Candidate], scenario: Scenario) -> dict[str, Candidate]:
    """Give candidates of one design each default parameter in the most flexible form of any.

    Otherwise a model could win by its nuisance parameters, and `bayes` would have none.
    """
    is_contested = any(map(_is_defined_by_forgetting, candidates.values()))
    excluded_names = [FORGETTING.name] if is_contested else []
    shared: dict[str, _Defaults] = defaultdict(dict)
    references = {
        id(source): (source, candidate.dataset)
        for candidate in candidates.values()
        if not isinstance(candidate.dataset, ReportDataset)
        for source in [scenario if candidate.is_derived else candidate.scenario]
    }
    for source, dataset in references.values():
        defaults = shared[_describe_design(source)]
        for name, forms in _list_defaults(source, dataset, excluded_names).items():
            defaults[name] = max(defaults.get(name, {}), forms, key=model_variants.count_leaves)
    updated = {}
    for label, candidate in candidates.items():
        cohorts = [cohort for arm in candidate.scenario.list_arms() for cohort in arm.cohorts]
        omitted = {name for cohort in cohorts for name in cohort.update_rule.redundant_parameters}
        if not candidate.is_derived:
            document = model_variants.create_flat_document(candidate.scenario)
            omitted.update(*model_variants.iterate_learner_settings(document))
        available = shared[_describe_design(candidate.scenario)]
        defaults = {name: forms for name, forms in available.items() if name not in omitted}
        updated[label] = replace(candidate, defaults=defaults)
    return updated


def _is_defined_by_forgetting(candidate: Candidate) -> bool:
    """Whether a default `forgetting` in the other models would make them contain this one.

    From a uniform prior, β has the same effect as `forgetting`.
    """
    names, dataset = set(candidate.defining_names), candidate.dataset
    arms = candidate.scenario.list_arms()
    if FORGETTING.name in names:
        return True
    if isinstance(dataset, ReportDataset | Choices):
        has_priors = has_nonuniform_priors(dataset)
    else:
        has_priors = all(arm.task.has_nonuniform_prior for arm in arms)
    rules = (cohort.update_rule for arm in arms for cohort in arm.cohorts)
    return not has_priors and any(names & {*list_exponent_parameters(rule)[1]} for rule in rules)


def _describe_design(scenario: Scenario) -> str:
    """Equal for scenarios in which the same overrides are valid."""
    cohorts = [(cohort.cohort, cohort.numeric_covariates) for cohort in scenario.population]
    arms = [(arm.condition, len(arm.task.resolve_blocks())) for arm in scenario.list_arms()]
    return repr((cohorts, arms))


def _list_defaults(scenario: Scenario, dataset: Dataset, excluded_names: list[str]) -> _Defaults:
    reference = _create_reference(scenario)
    added = add_default_parameters(reference, dataset, excluded_names)
    new_keys, document = added.scenario.free.keys() - reference.free, added.scenario.to_dict()
    defaults: _Defaults = {name: {} for name in added.names}
    for location, _ in serialization.iterate_leaves(added.scenario):
        if format_location(location) in new_keys:
            depth = max(index for index, part in enumerate(location) if part in defaults) + 1
            form: Any = document
            for part in location[:depth]:
                form = form[part]
            defaults[str(location[depth - 1])][format_location(location[:depth])] = form
    return defaults
