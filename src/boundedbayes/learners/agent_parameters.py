"""The ages, covariates and parameters of a group's agents."""

from collections.abc import Sequence

import numpy as np

from boundedbayes._core.agent_keys import MAX_CACHED_AGENTS, AgentKeys
from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.config.distributions import Quantity, list_covariates
from boundedbayes.config.parameter_sampling import sample_parameter
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.parameter_values import ParameterValues, broadcast_constant
from boundedbayes.learners.cohort import AGE, Cohort
from boundedbayes.learners.settings import Parameters
from boundedbayes.rules.bound_rule import BoundRule


class AgentParameters:
    """One array per specified parameter. A constant takes no memory, and a write copies first.

    The cohorts specify the same keys, and only a single cohort can have a table.
    """

    def __init__(self, cohorts: Sequence[Cohort], agents: AgentKeys) -> None:
        first = cohorts[0]
        self._agents, self._rule, self.specs = agents, first.update_rule, first.parameter_specs
        self._quantities = [
            cohort.drawn_covariates | cohort.specified_parameters for cohort in cohorts
        ]
        self.covariates: dict[str, Array] = {}
        for name, values in (first.table or {}).items():
            column = np.array(values, float if name in first.numeric_covariates else object)
            self.covariates[name] = column[agents.members[0][1]]
        if (ages := self.covariates.get("age")) is not None:
            AGE.validate_agent_values(ages[~np.isnan(ages)])
        for name in first.drawn_covariates:
            self.covariates[name] = self._sample_by_cohort(name)
        self._initial_ages = self.covariates.get("age")
        self._run_values = {
            name: self._sample_by_cohort(name) for name in first.specified_parameters
        }
        self._block_values: dict[str, Floats] = {}
        self._bound_rules: dict[tuple[int, int], BoundRule] = {}
        self._age_dependent: list[str] = []  # directly, or through a covariate
        for name in [*first.covariates, *self._run_values]:
            if {"age", *self._age_dependent}.intersection(
                list_covariates(self._quantities[0][name])
            ):
                self._age_dependent.append(name)
        # Each agent's factor on its age curve, or NaN once a value has replaced the curve.
        self._curve_factors: dict[str, Floats] = {}

    def bind_rule(self, rows: slice) -> BoundRule:
        """The rule with these agents' parameters, as they stand."""
        bound_rule = self._bound_rules.get((rows.start, rows.stop))
        if bound_rule is None:
            specified = ParameterValues(len(self._agents), self._run_values | self._block_values)
            bound_rule = BoundRule(self._rule, specified.select_agents(rows))
            if len(self._agents) <= MAX_CACHED_AGENTS:
                self._bound_rules[rows.start, rows.stop] = bound_rule
        return bound_rule

    def is_specified(self, name: str) -> bool:
        return name in self._run_values or name in self._block_values

    def get_values(self, name: str) -> Floats:
        """The parameter's values, defaults included; NaN if it belongs to another rule."""
        if (values := self._block_values.get(name, self._run_values.get(name))) is not None:
            return values
        value = self.specs[name].fill_value if name in self.specs else np.nan
        return broadcast_constant(value, len(self._agents))

    def sample_values(self, name: str, quantity: Quantity) -> Floats:
        if isinstance(quantity, float):
            return broadcast_constant(quantity, len(self._agents))
        keys = self._agents.get_keys()
        return sample_parameter(self._get_spec(name), quantity, keys, self.covariates)

    def set_values(
        self, name: str, selected: Bools | int, new_values: Floats, factor: float = np.nan
    ) -> None:
        """Change some agents' values. If they are `factor` times the old, ageing keeps them so."""
        self._bound_rules.clear()
        if name in self._age_dependent and name not in self._block_values:
            if name not in self._curve_factors:
                self._curve_factors[name] = np.ones(len(self._agents))
            self._curve_factors[name][selected] *= factor
        layer = self._block_values if name in self._block_values else self._run_values
        values = self.get_values(name)
        layer[name] = values if values.flags.writeable else values.copy()
        layer[name][selected] = new_values

    def take_snapshot(self) -> dict[str, Array]:
        """Covariates and parameters as they are now, safe from later writes."""
        for values in self._run_values.values():
            values.flags.writeable = False
        rule_names = self._rule.list_parameter_names()
        # A rule is always represented, by its first parameter if none is specified.
        defaults = rule_names[:1] if self._run_values.keys().isdisjoint(rule_names) else []
        return self.covariates | {n: self.get_values(n) for n in defaults} | self._run_values

    def begin_block(self, changes: Parameters | None) -> None:
        specified = changes.specified_parameters if changes else {}
        self._bound_rules.clear()  # ages, too, change only between blocks
        self._block_values = {name: self.sample_values(name, q) for name, q in specified.items()}

    def advance_ages(self, years: float) -> None:
        """Move every agent to `years` after its specified age, and along its curves."""
        if self._initial_ages is None:
            return
        self.covariates = self.covariates | {"age": self._initial_ages + years}
        for name in self._age_dependent:
            values = self._sample_by_cohort(name)
            if (factors := self._curve_factors.get(name)) is not None:
                with np.errstate(over="ignore"):  # infinity is refused below
                    values = np.where(np.isnan(factors), self._run_values[name], factors * values)
                self._get_spec(name).validate_agent_values(values)
            (self._run_values if name in self.specs else self.covariates)[name] = values

    def _sample_by_cohort(self, name: str) -> Floats:
        """Each agent's value, as its own cohort specifies it."""
        quantities = [by_name[name] for by_name in self._quantities]
        if all(quantity == quantities[0] for quantity in quantities):
            return self.sample_values(name, quantities[0])
        values = np.empty(len(self._agents))
        for quantity, cohort_rows in zip(quantities, self._agents.cohort_rows, strict=True):
            rows = slice(cohort_rows.start, cohort_rows.stop)
            if isinstance(quantity, float):
                values[rows] = quantity
            else:
                covariates = {key: column[rows] for key, column in self.covariates.items()}
                keys = self._agents.get_keys(rows)
                values[rows] = sample_parameter(self._get_spec(name), quantity, keys, covariates)
        return values

    def _get_spec(self, name: str) -> ParameterSpec:
        return self.specs.get(name) or (AGE if name == "age" else ParameterSpec(name))
