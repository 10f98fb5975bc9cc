"""The true value of a bare `free`, which each simulated study draws from a plausible range."""

from collections.abc import Mapping
from math import isfinite

import numpy as np

from boundedbayes._core import random_streams
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.config.parameter_spec import ParameterSpec, ValueRange
from boundedbayes.fitting import model_variants
from boundedbayes.fitting.parameter_keys import parse_parameter_key
from boundedbayes.fitting.summary_tables import format_parameter_label
from boundedbayes.scenario import Scenario, load_scenario
from boundedbayes.studies.resizing import resize_population
from boundedbayes.studies.simulated_fits import simulate_study
from boundedbayes.studies.simulation_design import SimulationDesign, list_bare_free_keys

type RangeOverrides = Mapping[str, tuple[float, float]]
"""The lowest and highest true value, by parameter name."""

_SPREAD_RANGE = (0.2, 0.6)
_REFERENCE_SAMPLE_SIZE = 50


def validate_range_overrides(overrides: RangeOverrides, scenarios: list[Scenario]) -> None:
    """Reject a range that is invalid, or whose parameter has no bare `free` in `scenarios`."""
    specs = [
        parameter.spec
        for scenario in scenarios
        for key in list_bare_free_keys(scenario)
        if (parameter := parse_parameter_key(scenario, key))
    ]
    names = dict.fromkeys(spec.name for spec in specs)
    for name in overrides:
        if name not in names:
            hint = suggest_name(name, names) if names else "Write `free` in place of its value."
            raise InputError(f"`ranges` has {name!r}, which no study draws. {hint}")
    for spec in specs:
        if spec.name in overrides:
            low, high = overrides[spec.name]
            if not (spec.lower <= low < high <= spec.upper and isfinite(high - low)):
                raise InputError(
                    f"`ranges[{spec.name!r}]` is ({low:g}, {high:g}). Expected finite values with "
                    f"low < high, each {spec.describe_bounds()}."
                )


def select_ranges(
    scenario: Scenario, design: SimulationDesign, overrides: RangeOverrides
) -> dict[str, ValueRange]:
    """The range of each bare `free` of `scenario`, by key."""
    return {
        key: _select_range(scenario, key, design, overrides)
        for key in list_bare_free_keys(scenario)
    }


def draw_true_values(scenario: Scenario, ranges: dict[str, ValueRange]) -> Scenario:
    """A seeded `scenario` with a value drawn for each key of `ranges`."""
    random_keys = random_streams.derive_keys(scenario.seed or 0, "true values", range(1))
    values = {}
    for key, value_range in ranges.items():
        (uniform_draw,) = random_streams.draw_uniforms(
            random_keys, random_streams.derive_stream(key)
        )
        values[key] = value_range.get_quantile(uniform_draw)
    return model_variants.fill_free_values(scenario, values) if values else scenario


def format_ranges(scenario: Scenario, ranges: dict[str, ValueRange]) -> str:
    return ", ".join(
        f"{format_parameter_label(scenario, key)} {value_range.low:.2g} to {value_range.high:.2g}"
        for key, value_range in ranges.items()
    )


def _select_range(
    scenario: Scenario, key: str, design: SimulationDesign, overrides: RangeOverrides
) -> ValueRange:
    parameter = parse_parameter_key(scenario, key)
    if parameter and (parameter.is_spread or parameter.is_coefficient):
        # The logarithm and the logit are dimensionless, but the identity has the parameter's unit.
        unit = 1.0
        if parameter.spec.link == "identity":
            low, high, _ = _resolve_value_range(parameter.spec, design, overrides)
            unit = (high - low) / 2
        if parameter.is_spread:
            return ValueRange(_SPREAD_RANGE[0] * unit, _SPREAD_RANGE[1] * unit)
        half_width = unit / _compute_max_predictor(scenario, key, design)
        return ValueRange(-half_width, half_width)
    if parameter is None or not (parameter.is_link_scale or parameter.is_natural_scale):
        raise InputError(
            f"{key} is `free`, so it has no value to simulate with. Write `{{free: 0.5}}` to "
            "simulate with 0.5 and still fit it."
        )
    value_range = _resolve_value_range(parameter.spec, design, overrides)
    if parameter.is_natural_scale:
        return value_range
    low, high = parameter.apply_link(value_range[:2]).tolist()
    if not isfinite(high - low):
        name = parameter.spec.name
        raise InputError(
            f"{key} cannot be drawn: the range of `{name}`, {value_range.low:g} to "
            f"{value_range.high:g}, is unbounded on the scale of that key. Pass a narrower one as "
            f"`ranges={{{name!r}: (LOW, HIGH)}}`."
        )
    return ValueRange(low, high)


def _resolve_value_range(
    spec: ParameterSpec, design: SimulationDesign, overrides: RangeOverrides
) -> ValueRange:
    """The range of the parameter's own values: from `overrides`, or else from its declaration."""
    if spec.name in overrides:
        return ValueRange(*overrides[spec.name])
    if spec.typical_range is None and not isfinite(spec.upper - spec.lower):
        raise InputError(
            f"`{spec.name}` is `free`, but has no range to draw its true value from. Declare "
            f"`typical_range` in its ParameterSpec, pass `ranges={{{spec.name!r}: (LOW, HIGH)}}`, "
            "or write `{free: VALUE}` to simulate with one value."
        )
    value_range = spec.get_typical_range()
    if spec.reference_column is None:
        return value_range
    reference = _estimate_bayesian_mean(design, spec.reference_column)
    low, high = np.clip(np.multiply(value_range[:2], reference), spec.lower, spec.upper).tolist()
    return value_range._replace(low=low, high=high)


def _compute_max_predictor(scenario: Scenario, key: str, design: SimulationDesign) -> float:
    """The largest magnitude of the predictor that coefficient `key` multiplies, or 1 if it is 0."""
    if covariate := key.partition(".log_linear.covariates.")[2]:
        predictor = design.population_sample[covariate]
    else:
        at_age_key = key.removesuffix("slope") + "at_age"
        reference_age = dict(scenario.iterate_leaves()).get(at_age_key, 0.0)
        predictor = design.population_sample["age"] - reference_age
    return float(predictor.abs().max()) or 1.0


def _estimate_bayesian_mean(design: SimulationDesign, column: str) -> float:
    """The mean of a trials `column` for exact Bayesian learners on the design's task."""
    scenario = model_variants.create_candidate_scenario(design.placeholder_scenario, "bayes")
    scenario = resize_population(scenario, _REFERENCE_SAMPLE_SIZE)
    scenario = load_scenario(scenario, overrides={"record": [column]})
    return float(np.mean(simulate_study(scenario).trials[column]))
