"""A learner parameter as a function of the free parameters, for each segment of the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.distributions import Free, LogLinear, Parameter, Quantity, list_covariates
from boundedbayes.config.parameter_sampling import sample_parameter
from boundedbayes.config.parameter_spec import MAX_LOG_VALUE, ParameterSpec
from boundedbayes.config.splines import compute_spline_basis
from boundedbayes.fitting import transforms
from boundedbayes.fitting.transforms import ParameterTransform

type FreeValues = Mapping[str, Floats]
"""The values of the free parameters by dotted key, each as (segments or 1, points)."""


@dataclass(frozen=True)
class _Term:
    key: str
    coefficient: float
    basis: Floats | None = None  # (segments, 1); None is a constant 1
    link: Callable[[Any], Floats] | None = None  # applied to the coefficient

    def compute_value(self, free_values: FreeValues) -> Any:
        is_free = isinstance(self.coefficient, Free)
        coefficient = free_values[self.key] if is_free else self.coefficient
        if self.link:
            coefficient = self.link(coefficient).clip(-MAX_LOG_VALUE, MAX_LOG_VALUE)
        return coefficient if self.basis is None else coefficient * self.basis


class RandomTerm(NamedTuple):
    """A standard normal random effect adds itself times `spread` times `basis`."""

    spread: _Term
    basis: Floats | None  # (segments, 1); None is a constant 1

    def compute_loading(self, free_values: FreeValues) -> Floats:
        """The factor on the random effect, as (segments or 1, points or 1)."""
        spread: Floats = np.atleast_2d(self.spread.compute_value(free_values))
        return spread if self.basis is None else spread * self.basis


class LinearPredictor:
    """A sum of terms, on the parameter's scale or its link scale, and of random effects.

    Parameters
    ----------
    spec, key, quantity
        The parameter's declaration, its dotted key and its specification in the scenario.
    covariates
        Each segment's value of the covariates that `quantity` requires.

    Attributes
    ----------
    random_terms : dict of RandomTerm
        By the name of the random effect: ``lam``, ``lam.spreads.load`` or ``lam.deviations.load``.
    is_on_link_scale : bool
        Whether the free intercept is a value of the link, rather than of the parameter.
    """

    def __init__(
        self, spec: ParameterSpec, key: str, quantity: Quantity, covariates: Mapping[str, Floats]
    ) -> None:
        self.spec, self.name, self.key, self.quantity = spec, spec.name, key, quantity
        self.transforms: dict[str, ParameterTransform] = {}
        self._terms: list[_Term] = []
        self.random_terms: dict[str, RandomTerm] = {}
        self.is_on_link_scale = self._is_spline = False
        if isinstance(quantity, float):
            self._add_term(key, quantity, transforms.create_value_transform(self.spec))
        else:
            self._add_parameter_terms(Parameter.from_quantity(quantity), covariates)

    @property
    def has_random_effect(self) -> bool:
        return bool(self.random_terms)

    @property
    def effect_names(self) -> list[str]:
        return list(self.random_terms)

    @property
    def spread_keys(self) -> list[str]:
        """The dotted keys of the free SDs."""
        keys = (term.spread.key for term in self.random_terms.values())
        return [key for key in keys if key in self.transforms]

    @property
    def sums_link_values(self) -> bool:
        return self.is_on_link_scale or self._is_spline

    def compute_median(self, free_values: FreeValues) -> Floats:
        """The value at a random effect of 0, as (segments or 1, points or 1)."""
        total = self._sum_terms(free_values)
        return self.spec.invert_link(total) if self.sums_link_values else total

    def compute_link_value(self, free_values: FreeValues) -> Floats:
        """The median on the link scale, on which random effects are additive."""
        total = self._sum_terms(free_values)
        return total if self.sums_link_values else np.clip(self.spec.apply_link(total), -600, 600)

    def get_design_columns(self, segment_count: int) -> dict[str, Floats]:
        """The basis of each free coefficient, by dotted key, as (segments,)."""
        return {
            term.key: np.ones(segment_count) if term.basis is None else term.basis[:, 0]
            for term in self._terms
            if term.key in self.transforms
        }

    def compute_fixed_offset(self, segment_count: int) -> Floats:
        """The sum of the terms that are not free, as (segments,)."""
        terms = (term for term in self._terms if term.key not in self.transforms)
        return np.ravel(
            sum((term.compute_value({}) for term in terms), np.zeros((segment_count, 1)))
        )

    def _sum_terms(self, free_values: FreeValues) -> Floats:
        first_term, *other_terms = (term.compute_value(free_values) for term in self._terms)
        total: Floats = np.atleast_2d(sum(other_terms, first_term))
        return total

    def _add_term(
        self,
        key: str,
        coefficient: float,
        transform: ParameterTransform,
        basis: Floats | None = None,
    ) -> None:
        link = self.spec.apply_link if self._is_spline else None
        self._terms.append(_Term(key, coefficient, None if basis is None else basis[:, None], link))
        if isinstance(coefficient, Free):
            self.transforms[key] = transform

    def _add_random_term(
        self, effect_name: str, key: str, spread: float | None, basis: Floats | None = None
    ) -> None:
        if spread is None or not is_random(spread):
            return
        if effect_name in self.random_terms:
            raise InputError(f"{self.key} has two SDs. Keep `lognormal` or `spread`.")
        column = None if basis is None else basis[:, None]
        self.random_terms[effect_name] = RandomTerm(_Term(key, spread), column)
        if isinstance(spread, Free):
            rms = 1.0 if basis is None else _compute_rms(basis)
            unit = transforms.get_link_unit(self.spec)
            self.transforms[key] = transforms.create_spread_transform(rms, unit)

    def _add_parameter_terms(self, parameter: Parameter, covariates: Mapping[str, Floats]) -> None:
        name, (form,) = self.name, parameter.forms
        key = f"{self.key}.{form}"
        self._is_spline = parameter.spline is not None
        if self._is_spline or any(
            map(is_random, [parameter.spread, *parameter.deviations.values()])
        ):
            transform = transforms.create_median_transform(self.spec)
        else:
            transform = transforms.create_value_transform(self.spec)
        if parameter.value is not None:
            self._add_term(key, parameter.value, transform)
        elif parameter.by_age:
            ages = sorted(parameter.by_age)
            for age, indicator in zip(ages, np.eye(len(ages)), strict=True):
                basis = np.interp(covariates["age"], ages, indicator)
                self._add_term(f"{key}.{age}", parameter.by_age[age], transform, basis)
        elif knots := parameter.knot_values:
            bases = compute_spline_basis(list(knots), covariates["age"]).T
            for (age, value), basis in zip(knots.items(), bases, strict=True):
                self._add_term(f"{key}.{age}", value, transform, basis)
        elif self._is_spline:  # `spline: free`, before `model_completion` has chosen its knots
            self._add_term(key, Free(), transform)
        elif parameter.log_linear:
            self._add_log_linear_terms(key, parameter.log_linear, covariates)
        elif parameter.lognormal and self.spec.link == "log":
            self.is_on_link_scale = True
            log_mean, log_sd = parameter.lognormal
            transform = transforms.create_intercept_transform(
                self.spec, limit=transforms.LINK_LIMIT
            )
            self._add_term(f"{key}.0", log_mean, transform)
            self._add_random_term(name, f"{key}.1", log_sd)
        elif list_covariates(parameter):
            agent_keys = np.zeros(len(covariates[list_covariates(parameter)[0]]), np.uint64)
            deterministic = parameter.model_copy(update={"spread": None, "deviations": {}})
            basis = sample_parameter(self.spec, deterministic, agent_keys, covariates)
            self._add_term(key, 1.0, transform, basis)
        else:
            raise InputError(
                f"{self.key}: a fit models differences between participants by `spread`, not by "
                f"`{form}`. Write `{name}: {{value: free, spread: free}}`, or fit each participant."
            )
        self._add_random_term(name, f"{self.key}.spread", parameter.spread)
        for label, spread in parameter.deviations.items():
            suffix = f"deviations.{label}"
            self._add_random_term(f"{name}.{suffix}", f"{self.key}.{suffix}", spread)

    def _add_log_linear_terms(
        self, key: str, curve: LogLinear, covariates: Mapping[str, Floats]
    ) -> None:
        self.is_on_link_scale = True
        terms = {
            f"covariates.{name}": (coefficient, covariates[name])
            for name, coefficient in curve.covariates.items()
        }
        if curve.slope != 0 or isinstance(curve.slope, Free):
            terms = {"slope": (curve.slope, covariates["age"] - curve.at_age)} | terms
        # The intercept may lie far outside the data, as at an age of 0.
        limit = transforms.MAX_MAGNITUDE if terms else transforms.LINK_LIMIT
        transform = transforms.create_intercept_transform(self.spec, limit=limit)
        self._add_term(f"{key}.intercept", curve.intercept, transform)
        for suffix, (coefficient, basis) in terms.items():
            transform = transforms.create_coefficient_transform(_compute_rms(basis))
            self._add_term(f"{key}.{suffix}", coefficient, transform, basis)
        for name, spread in curve.spreads.items():
            basis, suffix = curve.compute_slope_basis(name, covariates), f"spreads.{name}"
            self._add_random_term(f"{self.name}.{suffix}", f"{key}.{suffix}", spread, basis)


def is_random(spread: float | None) -> bool:
    """Whether an SD is free or above 0."""
    return isinstance(spread, Free) or bool(spread)


def _compute_rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def list_required_covariates(quantity: Quantity) -> list[str]:
    """The covariates that `quantity` depends on, including age for a free slope of 0."""
    if isinstance(quantity, float):
        return []
    parameter = Parameter.from_quantity(quantity)
    if parameter.log_linear and isinstance(parameter.log_linear.slope, Free):
        return list(dict.fromkeys(["age", *list_covariates(parameter)]))
    return list(dict.fromkeys(list_covariates(parameter)))
