"""The contrasts that `power` tests: the model that estimates them, and their true values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from math import isfinite, nan
from typing import Any, Self

import pandas as pd

from boundedbayes._core.errors import InputError
from boundedbayes.fitting import model_variants
from boundedbayes.fitting.contrasts.expression import Expression, parse_expression
from boundedbayes.fitting.contrasts.reference_covariates import ReferenceCovariates
from boundedbayes.fitting.contrasts.terms import Level, Specification, TermResolver, list_levels
from boundedbayes.fitting.linear_predictors import list_required_covariates
from boundedbayes.fitting.summary_tables import format_parameter_label
from boundedbayes.scenario import Scenario
from boundedbayes.studies.estimable_forms import (
    EstimableForm,
    create_estimable_form,
    list_numbers,
    replace_specifications,
)
from boundedbayes.studies.null_values import solve_null_values
from boundedbayes.studies.simulation_design import SimulationDesign

_EXAMPLE_CURVE = "{log_linear: {intercept: 0.5, slope: -0.1, at_age: 8}, spread: 0.4}"
_FACTORS = ("cohort", "condition", "block")


@dataclass
class EffectModel:
    """A design's scenario with every number free, so that any contrast can be evaluated in it.

    `design` is `original` or, if all cohorts have the same settings, one cohort with their ages.
    """

    original: SimulationDesign
    design: SimulationDesign
    forms: dict[str, EstimableForm]  # by dotted key
    samples: dict[str, pd.DataFrame]  # the agents that each specification applies to
    scenario: Scenario
    resolver: TermResolver

    @classmethod
    def from_design(cls, original: SimulationDesign, design: SimulationDesign) -> Self:
        levels, sample = list_levels(design.scenario), design.population_sample
        specified_names = {
            name
            for level in levels
            for name, specification in level.specifications.items()
            if specification.is_specified
        }
        specifications: dict[str, Specification] = {}
        cohort_names: dict[str, set[str]] = {}
        for level in levels:
            for name, specification in level.specifications.items():
                # A value that is only a default is estimated where another level specifies one.
                is_comparable = level.condition is None and name in specified_names
                if specification.is_specified or (is_comparable and _has_value(specification)):
                    specifications[specification.key] = specification
                    cohort_names.setdefault(specification.key, set()).add(level.cohort)
        samples = {key: sample[sample["cohort"].isin(names)] for key, names in cohort_names.items()}
        forms = {key: create_estimable_form(specifications[key], samples[key]) for key in samples}
        scenario = replace_specifications(design.scenario, {k: f.data for k, f in forms.items()})
        scenario = model_variants.fill_free_values(scenario, list_numbers(scenario, forms))
        reference = ReferenceCovariates.from_samples(
            (key, {name: samples[key][name].to_numpy(float) for name in names})
            for key, specification in _index_specifications(scenario).items()
            if key in samples and (names := list_required_covariates(specification.quantity))
        )
        return cls(original, design, forms, samples, scenario, TermResolver(scenario, reference))

    def list_own_effects(self) -> list[str]:
        """The scenario's slopes and coefficients, then the differences between its levels."""
        levels = [level for level in self.resolver.levels if level.has_trials]
        used_keys = {
            specification.key
            for level in levels
            for name, specification in level.specifications.items()
            if specification.key in self.forms and self.design.can_estimate(name)
        }
        declared_keys, texts = self.design.scenario.free, []
        for key, form in self.forms.items():
            if key in used_keys:
                label = format_parameter_label(self.scenario, key)
                texts += [
                    format_parameter_label(self.scenario, coefficient_key)
                    for coefficient_key, value in self._list_coefficients(key).items()
                    if value != 0 or coefficient_key in declared_keys
                ]
                if ages := form.extreme_ages:
                    texts.append(f"{label}({ages[1]:g}) - {label}({ages[0]:g})")
        differences: dict[tuple[str, str], list[str]] = {}
        for factor in _FACTORS:
            references: dict[tuple[str | None, ...], Level] = {}
            for level in levels:
                others = tuple(getattr(level, other) for other in _FACTORS if other != factor)
                reference = references.setdefault(others, level)
                for name, specification in level.specifications.items():
                    baseline = reference.specifications.get(name, specification)
                    keys = specification.key, baseline.key
                    is_different = specification.quantity != baseline.quantity
                    if is_different and used_keys.issuperset(keys) and keys not in differences:
                        differences[keys] = [*self._format_differences(level, reference, name)]
        return texts + [text for group in differences.values() for text in group]

    def parse_effects(self, texts: Sequence[str]) -> dict[str, Expression]:
        expressions = {text.strip(): parse_expression(text, self.resolver) for text in texts}
        specifications = _index_specifications(self.scenario)
        for text, expression in expressions.items():
            if not expression.keys:
                raise InputError(f"The effect {text!r} depends on no parameter of the scenario.")
            if not isfinite(expression.compute_scalar(self.scenario.free)):
                raise InputError(f"The effect {text!r} is not finite at the scenario's values.")
            for key in self._list_source_keys([expression]):
                if not self.design.can_estimate(name := specifications[key].spec.name):
                    raise InputError(
                        f"The effect {text!r} needs `{name}`, which a fit to the scenario's "
                        f"{self.design.response_type} cannot estimate. Choose other `responses`."
                    )
        return expressions

    def compute_true_value(self, expression: Expression) -> float:
        """NaN if the model only approximates the scenario."""
        is_exact = all(self.forms[key].is_exact for key in self._list_source_keys([expression]))
        return expression.compute_scalar(self.scenario.free) if is_exact else nan

    def build_model(self, expressions: Sequence[Expression]) -> Scenario:
        """The design's model, in which the parameters of `expressions` are free too."""
        source_keys, declared_keys = self._list_source_keys(expressions), self.design.scenario.free
        values: dict[str, float] = {
            key: self.scenario.free[key] for x in expressions for key in x.keys
        }
        for key in source_keys:
            numbers = list_numbers(self.scenario, [key])
            if not numbers.keys() & declared_keys.keys():
                values |= numbers
        notes = self.original.notes
        if self.design is not self.original:
            notes.append("The cohorts have the same settings, so one curve is fitted to everyone.")
        for key in source_keys:
            if description := self.forms[key].description:
                label = format_parameter_label(self.scenario, key)
                notes.append(f"{label} is fitted as {description}.")
        notes += dict.fromkeys(term.note for x in expressions for term in x.terms if term.note)
        forms = {key: self.forms[key].data for key in source_keys}
        return self.design.replace_scenario(
            replace_specifications(self.design.scenario, forms)
        ).build_model(values)

    def build_null_scenario(self, expressions: dict[str, Expression]) -> Scenario:
        """The scenario to simulate, changed as little as possible to remove every effect."""
        source_keys = self._list_source_keys([*expressions.values()])
        specifications = _index_specifications(self.scenario)
        sources = [(specifications[key], self.samples[key]) for key in source_keys]
        values = solve_null_values(expressions, self.scenario, sources)
        null_model = _index_specifications(model_variants.fill_free_values(self.scenario, values))
        replacements: dict[str, Any] = {key: null_model[key].quantity for key in source_keys}
        if self.design is not self.original:
            replacements |= {
                key.replace("population.0.", f"population.{index}.", 1): quantity
                for key, quantity in replacements.items()
                for index in range(len(self.original.scenario.population))
            }
        changes = (
            f"{format_parameter_label(self.scenario, key)} = {value:.3g}"
            for key, value in values.items()
            if value != self.scenario.free[key]
        )
        if listing := ", ".join(changes):
            self.original.notes.append(f"The studies with no effect have {listing}.")
        scenario = replace_specifications(self.original.scenario, replacements)
        return model_variants.fill_free_values(scenario, values)

    def _list_source_keys(self, expressions: Sequence[Expression]) -> list[str]:
        """The keys of the specifications that `expressions` have a free parameter of."""
        keys = [f"{key}." for expression in expressions for key in expression.keys]
        return [key for key in self.forms if any(x.startswith(f"{key}.") for x in keys)]

    def _list_coefficients(self, key: str) -> dict[str, float]:
        prefixes = f"{key}.log_linear.slope", f"{key}.log_linear.covariates."
        return {x: value for x, value in self.scenario.free.items() if x.startswith(prefixes)}

    def _format_differences(self, level: Level, reference: Level, name: str) -> Iterator[str]:
        """The nonzero differences in the value of parameter `name`, and in its coefficients."""
        key, reference_key = (x.specifications[name].key for x in (level, reference))
        pairs = [
            (self._format_name(level, reference, name), self._format_name(reference, level, name))
        ]
        for coefficient_key in self._list_coefficients(key):
            keys = coefficient_key, reference_key + coefficient_key.removeprefix(key)
            if keys[1] in self.scenario.free:
                first, second = (format_parameter_label(self.scenario, x) for x in keys)
                pairs.append((first, second))
        for text in map(" - ".join, pairs):
            if abs(parse_expression(text, self.resolver).compute_scalar(self.scenario.free)) > 1e-9:
                yield text

    def _format_name(self, level: Level, other: Level, name: str) -> str:
        """The shortest name of a parameter of `level` that distinguishes it from `other`."""
        required = set(level.qualifiers) - set(other.qualifiers)
        key, qualifiers = level.specifications[name].key, level.qualifiers
        texts = (
            ".".join([*subset, name])
            for size in range(len(qualifiers) + 1)
            for subset in combinations(qualifiers, size)
            if required.issubset(subset)
        )
        return next(
            (x for x in texts if [s.key for s in self.resolver.find_specifications(x)] == [key]),
            ".".join([*qualifiers, name]),
        )


def select_effects(
    design: SimulationDesign, texts: Sequence[str] | None
) -> tuple[EffectModel, dict[str, Expression]]:
    """The contrasts `texts` or, if they are None, the scenario's own effects."""
    if merged_design := design.merge_cohorts():
        with suppress(InputError):  # a contrast may name the cohorts
            return _parse_effects(EffectModel.from_design(design, merged_design), texts)
    return _parse_effects(EffectModel.from_design(design, design), texts)


def _parse_effects(
    model: EffectModel, texts: Sequence[str] | None
) -> tuple[EffectModel, dict[str, Expression]]:
    if not (texts := model.list_own_effects() if texts is None else texts):
        cohort = model.design.scenario.population[0]
        name = next(iter(cohort.update_rule.list_parameter_names()), "PARAMETER")
        raise InputError(
            f"The scenario has no effect to detect in its {model.design.response_type}: "
            f"`{name}` does not change with age, and no parameter that they depend on differs "
            "between cohorts, conditions or block types. Choose other `responses`, name an "
            "`effect`, or write the one that you expect, as in:\n"
            f"  age: {{uniform: [4, 12]}}\n  {name}: {_EXAMPLE_CURVE}"
        )
    return model, model.parse_effects(texts)


def _index_specifications(scenario: Scenario) -> dict[str, Specification]:
    levels = list_levels(scenario)
    return {x.key: x for level in levels for x in level.specifications.values()}


def _has_value(specification: Specification) -> bool:
    """Whether the value of an unspecified parameter is one that a scenario could specify."""
    spec = specification.spec
    return isfinite(spec.fill_value) and spec.lower <= spec.fill_value <= spec.upper
