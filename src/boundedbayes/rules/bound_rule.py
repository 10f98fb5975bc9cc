"""A rule bound to a chunk of agents' parameters. All calls to a rule are checked here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.errors import InputError, wrap_user_errors
from boundedbayes.config.parameter_values import ParameterValues, broadcast_constant
from boundedbayes.rules.base import FORGETTING, Exponents, UpdateRule

_MAX_EXPONENT = 1e6


class Tempering(NamedTuple):
    """A rule's exponents as belief states apply them. Arrays may have stride 0."""

    alpha_or_budget: Floats
    is_budgeted: bool = False
    forgetting: Floats | None = None
    beta: Floats | None = None  # None for 1

    @staticmethod
    def create_bayesian(agent_count: int) -> Tempering:
        return Tempering(broadcast_constant(1.0, agent_count))

    def freeze_inactive(self, active: Bools | None) -> Tempering:
        """The same, but leaving the beliefs of agents who are not `active` unchanged."""
        if active is None:
            return self
        return Tempering(
            np.where(active, self.alpha_or_budget, 0.0),
            self.is_budgeted,
            None if self.forgetting is None else np.where(active, self.forgetting, 0.0),
            None if self.beta is None else np.where(active, self.beta, 1.0),
        )


@dataclass(frozen=True)
class BoundRule:
    """`rule` with the `parameters` of a chunk of agents."""

    rule: UpdateRule
    parameters: ParameterValues = field(repr=False)

    @cached_property
    def tempering(self) -> Tempering:
        """The rule's exponents, which last until a parameter changes."""
        method, count = self._name_method("compute_exponents"), self.parameters.agent_count
        hint = f"It must return Exponents of numbers, or of arrays of shape ({count},)."
        with wrap_user_errors(method, hint):
            exponents: Any = self.rule.compute_exponents(self._get_rule_parameters())
        if not isinstance(exponents, Exponents):
            raise InputError(f"{method} returned {type(exponents).__name__}. {hint}")
        is_budgeted = exponents.kl_budget is not None
        is_beta_default = isinstance(exponents.beta, float) and exponents.beta == 1
        beta = None if is_beta_default else self._validate_exponent(exponents, "beta")
        return Tempering(
            self._validate_exponent(exponents, "kl_budget" if is_budgeted else "alpha"),
            is_budgeted,
            self.parameters.get_specified(FORGETTING),
            None if beta is None or (beta.strides == (0,) and beta[0] == 1) else beta,
        )

    def update_beliefs(self, log_belief: Floats, log_likelihood: Floats) -> Floats:
        """The rule's unnormalised log belief."""
        return self._call_belief_method("update_beliefs", log_belief, log_likelihood)

    def compute_response_beliefs(self, log_belief: Floats, log_likelihood: Floats) -> Floats:
        """The unnormalised log belief behind the responses, if the rule distorts it."""
        return self._call_belief_method("compute_response_beliefs", log_belief, log_likelihood)

    def _call_belief_method(self, name: str, log_belief: Floats, log_likelihood: Floats) -> Floats:
        """The rule gets copies of the arrays, which it may overwrite."""
        method, shape = self._name_method(name), log_belief.shape
        hint = f"It must return log probabilities of shape {shape}: (agents, hypotheses)."
        with wrap_user_errors(method, hint), np.errstate(all="ignore"):  # NaN is refused below
            returned: Any = getattr(self.rule, name)(
                log_belief.copy("K"), log_likelihood.copy("K"), self._get_rule_parameters()
            )
            updated = np.array(returned, float)
        if updated.shape != shape:
            description = "None" if returned is None else f"shape {updated.shape}"
            raise InputError(f"{method} returned {description}. {hint}")
        if not (is_valid := updated < np.inf).all():
            row = int(is_valid.all(axis=1).argmin())
            value = "NaN" if np.isnan(updated[row]).any() else "+inf"
            raise InputError(f"{method} returned {value} {self._describe_row(row)}. {hint}")
        if not (is_possible := (updated > -np.inf).any(axis=1)).all():
            raise InputError(
                f"{method} returned -inf for every hypothesis "
                f"{self._describe_row(int(is_possible.argmin()))}, which rules them all out. {hint}"
            )
        return updated

    def _get_rule_parameters(self) -> dict[str, Floats]:
        return self.parameters.get_read_only(self.rule.parameters)

    def _name_method(self, method: str) -> str:
        return f"The rule {type(self.rule).__name__}'s `{method}`"

    def _validate_exponent(self, exponents: Exponents, name: str) -> Floats:
        returned, count = getattr(exponents, name), self.parameters.agent_count
        upper = np.inf if name == "kl_budget" else _MAX_EXPONENT
        try:
            values = np.asarray(returned, float)
        except TypeError, ValueError:
            problem = f"{name}={returned!r:.60}"
        else:
            if values.shape == ():
                values = broadcast_constant(float(values), count)
            if values.shape != (count,):
                problem = f"`{name}` of shape {values.shape}"
            elif _is_within_range(values, upper):
                return values
            else:
                row = int(((values >= 0) & (values <= upper)).argmin())
                value = "NaN" if np.isnan(values[row]) else f"{values[row]:g}"
                problem = f"{name}={value} {self._describe_row(row)}"
        raise InputError(
            f"{self._name_method('compute_exponents')} returned {problem}. "
            f"Expected numbers from 0 to {upper:g}: one, or an array of shape ({count},)."
        )

    def _describe_row(self, row: int) -> str:
        return f"for {self.parameters.describe_agent(self.rule.parameters, row)}"


def _is_within_range(values: Floats, upper: float) -> bool:
    if values.strides == (0,):
        return bool(0 <= values[0] <= upper)
    return bool(np.minimum.reduce(values) >= 0 and np.maximum.reduce(values) <= upper)


def probe_tempering(rule: UpdateRule, values: Mapping[str, Sequence[float]]) -> Tempering:
    """A rule's exponents at these values of some parameters, and ordinary values of the others."""
    count = max(map(len, values.values()), default=1)
    required = (spec for spec in rule.parameters if spec.default is None)
    probe = {spec.name: np.full(count, spec.get_starting_values()[0], float) for spec in required}
    probe |= {name: np.array(numbers, float) for name, numbers in values.items()}
    return BoundRule(rule, ParameterValues(count, probe)).tempering


def list_exponent_parameters(rule: UpdateRule) -> tuple[list[str], list[str]]:
    """The names of the parameters that set α directly, and of those that set β."""
    alpha_names, beta_names = [], []
    for spec in rule.parameters if rule.has_exponents() else ():
        tempering = probe_tempering(rule, {spec.name: spec.get_typical_range()[:2]})
        if not tempering.is_budgeted and np.ptp(tempering.alpha_or_budget):
            alpha_names.append(spec.name)
        if tempering.beta is not None and np.ptp(tempering.beta):
            beta_names.append(spec.name)
    return alpha_names, beta_names
