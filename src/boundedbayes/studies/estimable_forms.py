"""Rewrite a parameter's specification in a form that a fit can estimate, with its true values."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core import random_streams
from boundedbayes._core.array_types import Floats
from boundedbayes.config.distributions import Free, Parameter, list_covariates
from boundedbayes.config.parameter_sampling import sample_parameter
from boundedbayes.config.serialization import iterate_leaves, to_plain_data
from boundedbayes.fitting.contrasts.terms import Specification
from boundedbayes.scenario import Scenario, load_scenario

_MAX_LINK_VALUE = 7.0  # replaces the infinite link of a value at a bound
_LINK_PREFIXES = {"log": "its logarithm", "logit": "its log-odds", "identity": "its value"}


class EstimableForm(NamedTuple):
    """A specification, with a `description` if it only approximates the scenario's."""

    data: Any
    description: str = ""
    extreme_ages: tuple[float, float] | None = None  # of a curve that has no single slope

    @property
    def is_exact(self) -> bool:
        return not self.description


def create_estimable_form(specification: Specification, sample: pd.DataFrame) -> EstimableForm:
    """The form of `specification` for the agents of `sample`."""
    spec, quantity = specification.spec, specification.quantity
    if isinstance(quantity, float):
        return EstimableForm(quantity)
    parameter = Parameter.from_quantity(quantity)
    data, names = to_plain_data(parameter, resolved=False), list_covariates(parameter)
    is_log_normal = parameter.lognormal and spec.link == "log"
    has_one_age = names == ["age"] and sample["age"].nunique() == 1
    if parameter.value is not None or is_log_normal or (parameter.log_linear and not has_one_age):
        return EstimableForm(data)

    random_terms = {key: data[key] for key in ("spread", "deviations") if key in data}
    median = parameter.model_copy(update={"spread": None, "deviations": {}})
    keys = random_streams.derive_keys(0, "estimable form", range(len(sample)))
    values = sample_parameter(spec, median, keys, {x: sample[x].to_numpy(float) for x in names})
    center = float(np.median(values))
    if np.ptp(values) == 0 or has_one_age:
        return EstimableForm({"value": center} | random_terms)
    limit = np.inf if spec.link == "identity" else _MAX_LINK_VALUE
    link_values = spec.apply_link(values).clip(-limit, limit)
    if names != ["age"]:
        spread = float(np.hypot(link_values.std(), parameter.spread or 0))
        form = random_terms | {"value": center, "spread": spread}
        return EstimableForm(form, "a median with a spread between people")

    ages = sample["age"].to_numpy(float)
    changes = np.diff(values[ages.argsort()])
    is_monotonic = changes.min() >= -1e-12 or changes.max() <= 1e-12
    is_free = any(isinstance(value, Free) for _, value in iterate_leaves(parameter))
    if parameter.spline or (parameter.by_age and (is_free or not is_monotonic)):
        if parameter.by_age:
            data["by_age"] = select_used_knots(data["by_age"], ages)
        first_age, second_age = sorted(ages[[values.argmin(), values.argmax()]].round(1).tolist())
        return EstimableForm(data, extreme_ages=(first_age, second_age))
    curve = {
        "intercept": float(spec.apply_link(center).clip(-limit, limit)),
        "slope": float(np.polyfit(ages, link_values, 1)[0]),
        "at_age": round(float(ages.mean()), 1),
    }
    description = f"a curve on which {_LINK_PREFIXES[str(spec.link)]} is linear in age"
    return EstimableForm({"log_linear": curve} | random_terms, description)


def select_used_knots(knots: Mapping[float, Any], ages: Floats) -> dict[float, Any]:
    """The `by_age` knots that have a nonzero weight at one of `ages`, and so an estimate."""
    knot_ages = sorted(knots)
    return {
        knot_age: knots[knot_age]
        for knot_age, basis in zip(knot_ages, np.eye(len(knot_ages)), strict=True)
        if np.interp(ages, knot_ages, basis).max()
    }


def list_numbers(scenario: Scenario, keys: Iterable[str]) -> dict[str, float]:
    """The numbers that can be free in the specifications at `keys`, by dotted key."""
    prefixes = tuple(f"{key}." for key in keys)
    return {
        key: value
        for key, value in scenario.iterate_leaves()
        if isinstance(value, float)
        and f"{key}.".startswith(prefixes)
        and not (key.endswith(".log_linear.at_age") or ".log_linear.spread_origins." in key)
    }


def replace_specifications(scenario: Scenario, specifications: Mapping[str, Any]) -> Scenario:
    """`scenario` with `specifications` at their dotted keys, whose names may contain dots."""
    document = scenario.to_dict()
    for key, specification in specifications.items():
        parent, remainder = document, key
        while "." in remainder:
            slots: Iterable[Any] = range(len(parent)) if isinstance(parent, list) else parent
            slot = max((x for x in slots if remainder.startswith(f"{x}.")), key=str)
            parent, remainder = parent[slot], remainder.removeprefix(f"{slot}.")
        parent[remainder] = to_plain_data(specification, resolved=False)
    return load_scenario(document)
