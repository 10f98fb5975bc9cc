"""The grid axis of each parameter that changes a simulation."""

from collections.abc import Iterable

import numpy as np

from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.fitting.concept.simulated.grid import AxisSpec, Node
from boundedbayes.fitting.transforms import create_value_transform
from boundedbayes.inference.concepts.parameters import (
    MAX_ESTIMATED_PARTICLES,
    PARTICLES,
    RATER_NOISE,
    RATER_TRUST,
)
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.choice import SAMPLES, TEMPERATURE
from boundedbayes.responses.sample_counts import MAX_FITTED_SAMPLES
from boundedbayes.rules import FORGETTING
from boundedbayes.rules.bound_rule import probe_tempering

STRENGTH = "update strength"
"""The axis of α or of the budget, which stands for all the parameters of the rule."""


def _create_log_axis(low: float, high: float, offset: float, spacing: float) -> AxisSpec:
    """Nodes that are equally spaced in ln(value + offset)."""
    return AxisSpec(
        lambda value: np.log(value + offset), lambda x: np.exp(x) - offset, low, high, spacing
    )


_ALPHA_AXIS = _create_log_axis(0, 30, offset=0.03, spacing=0.5)
_BUDGET_AXIS = _create_log_axis(0, 30, offset=0.01, spacing=0.7)
_AXES = {
    FORGETTING: _create_log_axis(0, 1, offset=0.15, spacing=0.55),
    PARTICLES: _create_log_axis(1, MAX_ESTIMATED_PARTICLES, offset=0, spacing=0.5),
    SAMPLES: _create_log_axis(1, MAX_FITTED_SAMPLES, offset=0, spacing=0.5),
    TEMPERATURE: _create_log_axis(0.05, 50, offset=0, spacing=0.3),
    RATER_NOISE: _create_log_axis(0, RATER_NOISE.upper, offset=0.03, spacing=0.7),
    RATER_TRUST: AxisSpec(
        lambda trust: -np.log(1.01 - trust), lambda x: 1.01 - np.exp(-x), 0.5, 0.9999, 0.3
    ),
}


def select_axes(cohort: Cohort, specs: Iterable[ParameterSpec]) -> tuple[dict[str, AxisSpec], Node]:
    """The axes of those `specs` that are free or vary, and the values of the constant ones."""
    axes, constants = {}, {}
    specified = cohort.specified_parameters | {s.name: v for s, v in cohort.nested_settings.items()}
    for spec in specs:
        if (value := specified.get(spec.name)) is None:
            continue
        if isinstance(value, int | float) and type(value) in (int, float):  # not `Free`
            constants[spec.name] = float(value)
        else:
            axes[spec.name] = _AXES.get(spec) or _create_default_axis(spec)
    return axes, constants


def select_rule_axes(cohort: Cohort) -> tuple[dict[str, AxisSpec], Node]:
    """Like `select_axes`, with `STRENGTH` in place of the rule's parameters."""
    rule = cohort.update_rule
    axes, constants = select_axes(cohort, rule.parameters)
    tempering = probe_tempering(rule, {name: [value] for name, value in constants.items()})
    if axes:
        return {STRENGTH: _BUDGET_AXIS if tempering.is_budgeted else _ALPHA_AXIS}, {}
    return {}, {STRENGTH: float(tempering.alpha_or_budget[0])}


def _create_default_axis(spec: ParameterSpec) -> AxisSpec:
    """Three intervals across the typical range, in the optimizer's coordinate."""
    transform = create_value_transform(spec)
    low, high = transform.decode(np.array([transform.low, transform.high]))
    typical_width = np.ptp(transform.encode(np.array(spec.get_typical_range()[:2], float)))
    return AxisSpec(transform.encode, transform.decode, low, high, typical_width / 3)
