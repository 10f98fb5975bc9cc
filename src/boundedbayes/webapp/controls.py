"""The sliders for a scenario's update rules, and the scenario that their values define."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import ceil, floor, isfinite, log, log10
from typing import Any, NamedTuple, Self

import numpy as np

from boundedbayes.config.distributions import Parameter, list_covariates
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.serialization import to_plain_data
from boundedbayes.learners.settings import Learner
from boundedbayes.scenario import Scenario, load_scenario
from boundedbayes.simulation.engine import Simulation

_LINEAR_TICK_COUNT = 41
MAX_KNOTS = 8  # a longer `by_age` gets one scale factor for the whole curve

type SliderRole = str | float
"""``"level"``, ``"slope"``, ``"factor"``, ``"spread"``, or the age of a `by_age` knot."""
type SliderKey = tuple[int, SliderRole]
"""The index of a control, and the role of a slider in it."""
type KeyPath = tuple[str | int, ...]


def _generate_log_ticks(min_exponent: int, max_exponent: int) -> list[float]:
    ticks = [
        float(f"{mantissa}e{exponent}")
        for exponent in range(min_exponent, max_exponent)
        for mantissa in (1, 1.5, 2, 3, 5, 7)
    ]
    return [*ticks, 10.0**max_exponent]


def _generate_linear_ticks(low: float, high: float) -> list[float]:
    values = np.linspace(low, high, _LINEAR_TICK_COUNT)
    return [float(f"{value:.12g}") for value in values]


def _generate_parameter_ticks(spec: ParameterSpec) -> list[float]:
    """Round values within the parameter's bounds that extend beyond its typical range."""
    low, high, is_geometric = spec.get_typical_range()
    if is_geometric:
        ticks = [0.0, *_generate_log_ticks(floor(log10(low)) - 1, ceil(log10(high)) + 1)]
        return [tick for tick in ticks if spec.lower <= tick <= spec.upper]
    unit = 10.0 ** ceil(log10(high - low or 1))
    return _generate_linear_ticks(
        max(floor(low / unit) * unit, spec.lower), min((floor(high / unit) + 1) * unit, spec.upper)
    )


_SPREAD_TICKS = _generate_linear_ticks(0, 2)
_FACTOR_TICKS = _generate_log_ticks(-1, 1)
_SLOPE_TICKS = [index / 50 for index in range(-25, 26)]


class Slider(NamedTuple):
    """One scalar of a parameter. `ticks` always includes the scenario's `initial_value`."""

    label: str
    initial_value: float
    ticks: list[float]

    @classmethod
    def from_ticks(cls, ticks: list[float], label: str, initial_value: float) -> Self:
        value = float(initial_value)
        return cls(label, value, sorted({*ticks, value}))


class _AgeCurve(NamedTuple):
    """A function of age that is linear on the link's scale, equal to `level` at `reference_age`."""

    level: float
    slope: float
    reference_age: float | None  # None if the curve has no slope slider


@dataclass
class ParameterControl:
    """The sliders of one parameter, for the cohorts or the condition that specify it."""

    spec: ParameterSpec
    parameter: Parameter
    median_age: float | None  # None unless ages are known and vary
    owner_labels: list[str] = field(default_factory=list)
    key_paths: list[KeyPath] = field(default_factory=list)

    @property
    def sliders(self) -> dict[SliderRole, Slider]:
        symbol, parameter = self.spec.label, self.parameter
        ticks = _generate_parameter_ticks(self.spec)
        sliders: dict[SliderRole, Slider] = {}
        if curve := self._get_age_curve():
            age = curve.reference_age
            label = symbol if age is None else f"{symbol} at age {age:g}"
            sliders["level"] = Slider.from_ticks(ticks, label, curve.level)
            if age is not None:
                sliders["slope"] = Slider.from_ticks(_SLOPE_TICKS, "slope per year", curve.slope)
        elif parameter.by_age and len(parameter.by_age) <= MAX_KNOTS:
            for knot, value in sorted(parameter.by_age.items()):
                sliders[knot] = Slider.from_ticks(ticks, f"{symbol} at age {knot:g}", value)
        elif not (parameter.beta or parameter.column):
            sliders["factor"] = Slider.from_ticks(_FACTOR_TICKS, f"factor on {symbol}", 1)
        if parameter.spread is not None:
            sliders["spread"] = Slider.from_ticks(_SPREAD_TICKS, "spread", parameter.spread)
        return sliders

    def build_specification(self, changed_values: Mapping[SliderRole, float]) -> Any:
        """The parameter as scenario data, with `changed_values` replacing the initial values."""
        values = {role: slider.initial_value for role, slider in self.sliders.items()}
        values |= changed_values
        specification = to_plain_data(self.parameter, resolved=False)
        if curve := self._get_age_curve():
            level, slope = values["level"], values.get("slope", 0)
            log_linear = specification.get("log_linear")
            specification = {"value": level}
            intercept = float(self.spec.apply_link(level))
            if isfinite(intercept) and (slope or log_linear):
                at_age = curve.reference_age or 0
                coefficients = {"intercept": intercept, "slope": slope, "at_age": at_age}
                specification = {"log_linear": (log_linear or {}) | coefficients}
        elif "factor" in values:
            specification = _scale_parameter(self.parameter, values["factor"])
        elif self.parameter.by_age:
            specification = {"by_age": {age: values[age] for age in self.parameter.by_age}}
        return specification | ({"spread": values["spread"]} if "spread" in values else {})

    def _get_age_curve(self) -> _AgeCurve | None:
        """The curve of a log-linear or constant parameter; otherwise None."""
        if log_linear := self.parameter.log_linear:
            depends_on_age = log_linear.slope != 0 or self.median_age is not None
            reference_age = log_linear.at_age if depends_on_age else None
            level = float(self.spec.invert_link(log_linear.intercept))
            return _AgeCurve(level, log_linear.slope, reference_age)
        if self.parameter.value is None:
            return None
        return _AgeCurve(self.parameter.value, 0, self.median_age)


def _scale_parameter(parameter: Parameter, factor: float) -> dict[str, Any]:
    (form,) = parameter.forms
    definition = getattr(parameter, form)
    match form:
        case "function":
            return {form: lambda age: factor * definition(age)}
        case "by_age" | "spline":
            return {form: {age: factor * value for age, value in definition.items()}}
        case "lognormal":
            log_mean, log_sd = definition
            return {form: [log_mean + log(factor), log_sd]}
        case "gamma":
            shape, scale = definition
            return {form: [shape, factor * scale]}
    return {form: [factor * value for value in definition]}


@dataclass(frozen=True, eq=False)
class DashboardSettings:
    """A scenario, its controls, and the slider values that one browser tab has changed."""

    base_scenario: Scenario
    controls: list[ParameterControl]
    changed_values: Mapping[SliderKey, float] = field(default_factory=dict)

    @classmethod
    def from_scenario(cls, scenario: Scenario) -> Self:
        """A scenario without a seed is assigned one here, so that Reset repeats the run."""
        simulation = Simulation(scenario, keeps_tables=False)
        controls: list[ParameterControl] = []
        for owner in _iterate_rule_owners(simulation):
            specified = owner.learner.specified_parameters
            for spec in owner.specs:
                parameter = Parameter.from_quantity(specified.get(spec.name, spec.fill_value))
                control = ParameterControl(spec, parameter, owner.median_age)
                if shared_control := _find_shared_control(controls, control):
                    control = shared_control
                else:
                    controls.append(control)
                control.owner_labels.append(owner.label)
                control.key_paths.append(owner.key_path)
        return cls(simulation.scenario, [control for control in controls if control.sliders])

    def build_scenario(self) -> Scenario:
        """`base_scenario` with `changed_values` applied."""
        if not self.changed_values:
            return self.base_scenario
        data = self.base_scenario.to_dict()
        for control_index, control in enumerate(self.controls):
            values_by_role = {
                role: value
                for (index, role), value in self.changed_values.items()
                if index == control_index
            }
            if not values_by_role:
                continue
            for key_path in control.key_paths:
                learner: Any = data
                for key in key_path:
                    learner = learner[key]
                learner[control.spec.name] = control.build_specification(values_by_role)
        return load_scenario(data)


def _find_shared_control(
    controls: list[ParameterControl], candidate: ParameterControl
) -> ParameterControl | None:
    """Cohorts with the same age-dependent parameter share one control."""
    if "age" in list_covariates(candidate.parameter):
        for control in controls:
            if control.spec == candidate.spec and control.parameter == candidate.parameter:
                return control
    return None


class _RuleOwner(NamedTuple):
    """A cohort or condition that specifies an update rule."""

    label: str
    key_path: KeyPath
    learner: Learner
    specs: list[ParameterSpec]  # the parameters that get sliders
    median_age: float | None


def _iterate_rule_owners(simulation: Simulation) -> Iterator[_RuleOwner]:
    """Yield cohorts and conditions, with the rule parameters that they set for some agent."""
    scenario = simulation.scenario
    # Each condition's learner settings, and the cohorts that result from them.
    arms = [
        (scenario.conditions[arm.condition].set if arm.condition else Learner(), arm)
        for arm in scenario.list_arms()
    ]
    for index, cohort in enumerate(scenario.population):
        inherited_specs = [
            spec
            for spec in _list_adjustable_specs(cohort)
            if any(
                override.rule is None
                and spec.name not in override.specified_parameters
                and spec in arm.cohorts[index].update_rule.parameters
                for override, arm in arms
            )
        ]
        median_age = _compute_median_age(simulation, cohort.cohort)
        yield _RuleOwner(cohort.cohort, ("population", index), cohort, inherited_specs, median_age)
    for override, arm in arms:
        overridden_specs = {
            spec.name: spec
            for cohort in arm.cohorts
            for spec in cohort.update_rule.parameters
            if override.rule is not None or spec.name in override.specified_parameters
        }
        if arm.condition and overridden_specs:
            label, key_path = f"Condition {arm.condition}", ("conditions", arm.condition, "set")
            specs = list(overridden_specs.values())
            yield _RuleOwner(label, key_path, override, specs, _compute_median_age(simulation))


def _list_adjustable_specs(learner: Learner) -> list[ParameterSpec]:
    """Every parameter of a `rule`; otherwise the specified ones, or the default rule's."""
    specs = list(learner.update_rule.parameters)
    if learner.rule is not None:
        return specs
    return [spec for spec in specs if spec.name in learner.specified_parameters] or specs


def _compute_median_age(simulation: Simulation, cohort: str | None = None) -> float | None:
    """The median age in whole years, or None if ages are constant or missing."""
    agents = simulation.defer_agent_table()()
    ages = (agents if cohort is None else agents[agents.cohort == cohort]).age.to_numpy()
    return float(np.median(ages).round()) if np.ptp(ages) > 0 else None
