"""The names that a contrast can use: labels of estimates, and values of learner parameters."""

from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.distributions import Parameter, Quantity
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.fitting.contrasts.reference_covariates import ReferenceCovariates
from boundedbayes.fitting.linear_predictors import LinearPredictor, list_required_covariates
from boundedbayes.fitting.summary_tables import format_parameter_label
from boundedbayes.scenario import Scenario

type Values = Mapping[str, Floats]
"""The values of free parameters by dotted key, each as (points,)."""

_UNUSED_VALUE = 0.5  # of a coefficient whose basis is 0; finite under every link
_EXTRAPOLATION_MARGIN = 0.25  # as a fraction of the range of ages


class Specification(NamedTuple):
    """A learner parameter as one cohort, condition or block type specifies it."""

    key: str
    spec: ParameterSpec
    quantity: Quantity
    is_specified: bool  # otherwise `quantity` is the default


class Level(NamedTuple):
    """One cohort in one condition and block type. None selects the cohort's own settings."""

    cohort: str
    condition: str | None
    block: str | None
    specifications: dict[str, Specification]  # by name, unspecified parameters included
    has_trials: bool  # False for a cohort's own settings if conditions or named blocks cover it

    @property
    def qualifiers(self) -> list[str]:
        return [name for name in (self.cohort, self.condition, self.block) if name is not None]


class Term(NamedTuple):
    """A named function of the free parameters `keys`."""

    name: str
    keys: tuple[str, ...]
    compute_values: Callable[[Values], Floats]
    source_key: str  # of the estimate, or of the parameter's specification
    note: str = ""


def list_levels(scenario: Scenario) -> list[Level]:
    """Every cohort, alone and in each condition and named block type."""
    levels = []
    arms = [arm for arm in scenario.list_arms() if arm.condition is not None]
    for name, task, cohorts in [(None, scenario.task, scenario.population), *arms]:
        condition = scenario.conditions.get(name or "")
        has_own_blocks = condition and "blocks" in condition.task
        task_key = f"conditions.{name}.task" if has_own_blocks else "task"
        blocks = {b.name: (i, b) for i, b in reversed([*enumerate(task.resolve_blocks())])}
        for index, cohort in enumerate(cohorts):
            specified, specifications = cohort.specified_parameters, {}
            for parameter, spec in cohort.parameter_specs.items():
                key = f"population.{index}.{cohort.get_parameter_key(parameter)}"
                if condition and parameter in condition.set.specified_parameters:
                    key = f"conditions.{name}.set.{condition.set.get_parameter_key(parameter)}"
                quantity = specified.get(parameter, float(spec.fill_value))
                specifications[parameter] = Specification(
                    key, spec, quantity, parameter in specified
                )
            is_run = name is not None or not arms
            levels.append(
                Level(cohort.cohort, name, None, specifications, is_run and None in blocks)
            )
            for block_index, block in sorted(blocks.values(), key=itemgetter(0)):
                changes = block.set.specified_parameters if block.set else {}
                overrides = {
                    parameter: specifications[parameter]._replace(
                        key=f"{task_key}.blocks.{block_index}.set.{parameter}",
                        quantity=quantity,
                        is_specified=True,
                    )
                    for parameter, quantity in changes.items()
                    if parameter in specifications
                }
                if block.name is not None:
                    levels.append(
                        Level(cohort.cohort, name, block.name, specifications | overrides, is_run)
                    )
    return levels


class TermResolver:
    """Finds the name at a position of a contrast, and creates its `Term`."""

    def __init__(self, scenario: Scenario, reference: ReferenceCovariates) -> None:
        self.reference, self.levels = reference, list_levels(scenario)
        self._keys_by_label: dict[str, list[str]] = {}
        for key in scenario.free:
            self._keys_by_label.setdefault(format_parameter_label(scenario, key), []).append(key)
        self.labels = list(self._keys_by_label)
        self._keys_by_label |= {key: [key] for key in scenario.free}
        self._qualifiers = {name for level in self.levels for name in level.qualifiers}
        self._parameter_names = {name for level in self.levels for name in level.specifications}

    def match_name(self, text: str) -> str | None:
        """The longest known name at the start of `text`."""
        names = [*self._keys_by_label, *(".".join(path) for path in self._iterate_paths(text))]
        matches = (name for name in names if _starts_with_name(text, name))
        return max(matches, key=len, default=None)

    def create_term(self, name: str, age: float | None) -> Term:
        keys = self._keys_by_label.get(name, [])
        specifications = self.find_specifications(name)
        if len(keys) == 1 and (age is None or specifications):
            (key,) = keys
            return Term(name, (key,), lambda values: values[key], key)
        if not keys and len(specifications) == 1:
            return create_value_term(name, specifications[0], age, self.reference)
        if len(options := keys or self._list_full_names(specifications)) > 1:
            raise InputError(f"{name!r} is ambiguous. Write one of: {', '.join(options)}.")
        if keys:
            raise InputError(f"{name!r} is not a curve, so it takes no age. Write it without one.")
        raise InputError(f"No cohort, condition and block type together match {name!r}.")

    def _iterate_paths(self, text: str, depth: int = 3) -> Iterator[tuple[str, ...]]:
        """Each sequence of up to `depth` qualifiers and a parameter's name that starts `text`."""
        yield from ((name,) for name in self._parameter_names if text.startswith(name))
        for qualifier in self._qualifiers if depth else ():
            if text.startswith(f"{qualifier}."):
                paths = self._iterate_paths(text[len(qualifier) + 1 :], depth - 1)
                yield from ((qualifier, *path) for path in paths)

    def find_specifications(self, name: str) -> list[Specification]:
        """The distinct specifications that `name` matches. The cohort may be omitted."""
        matches = {
            level.specifications[parameter].key: level.specifications[parameter]
            for *qualifiers, parameter in self._iterate_paths(name)
            if ".".join([*qualifiers, parameter]) == name
            for level in self.levels
            if parameter in level.specifications
            and sorted(qualifiers) in (sorted(level.qualifiers), sorted(level.qualifiers[1:]))
        }
        return list(matches.values())

    def _list_full_names(self, specifications: list[Specification]) -> list[str]:
        return [
            next(
                ".".join([*level.qualifiers, spec.name])
                for level in self.levels
                if any(other.key == key for other in level.specifications.values())
            )
            for key, spec, *_ in specifications
        ]


def create_value_term(
    name: str, specification: Specification, age: float | None, reference: ReferenceCovariates
) -> Term:
    """The median of a learner parameter at `age`, or else at `at_age` or the default age."""
    key, spec, quantity, _ = specification
    covariate_names, conditions = list_required_covariates(quantity), []
    if any(x != "age" and x not in reference.covariates for x in covariate_names):
        raise InputError(f"No row of the data depends on {name!r}, so it has no estimate.")
    if age is None:
        curve = Parameter.from_quantity(quantity).log_linear
        age = curve.at_age if curve and curve.at_age else reference.get_default_age(key)
        conditions += [f"age {age:.3g}"] * ("age" in covariate_names)
    covariates = {x: reference.compute_covariate(x, age) for x in covariate_names if x != "age"}
    conditions += [f"{covariate} = {value:.3g}" for covariate, value in covariates.items()]
    notes = [f"{name} is at {' and '.join(conditions)}."] if conditions else []
    if ages := reference.age_ranges.get(key):
        margin = _EXTRAPOLATION_MARGIN * (ages.high - ages.low)
        if not ages.low - margin <= age <= ages.high + margin:
            notes.append(
                f"{name} at age {age:.3g} is extrapolated from ages {ages.low:.3g} to "
                f"{ages.high:.3g}."
            )
    row = {x: np.array([value]) for x, value in (covariates | {"age": age}).items()}
    predictor = LinearPredictor(spec, key, quantity, row)
    columns = predictor.get_design_columns(1)
    keys = tuple(free_key for free_key, basis in columns.items() if abs(basis[0]) > 1e-12)

    def compute_values(values: Values) -> Floats:
        arguments = dict.fromkeys(columns, np.full((1, 1), _UNUSED_VALUE))
        medians = predictor.compute_median(arguments | {x: values[x][None] for x in keys})
        return np.ravel(medians)

    return Term(name, keys, compute_values, key, " ".join(notes))


def _starts_with_name(text: str, name: str) -> bool:
    following = text[len(name) : len(name) + 1]
    return text.startswith(name) and not (following.isalnum() or following in ("_", "."))
