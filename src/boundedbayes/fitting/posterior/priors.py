"""The joint prior of the free parameters: the defaults, and the user's replacements."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.posterior.distributions import Prior, parse_prior
from boundedbayes.fitting.predictor_groups import PredictorGroup, group_predictors
from boundedbayes.fitting.summary_tables import format_parameter_label
from boundedbayes.fitting.transforms import ParameterTransform

MIN_LEVEL_SD = 1.5  # on a log or logit link: a factor of 19 each way has 95% probability
_FAMILY_BY_LINK = {"log": "lognormal", "logit": "logitnormal", "identity": "normal"}


class _LinkScale(NamedTuple):
    """On a parameter's link scale: a typical value, its uncertainty, and a large difference."""

    center: float
    sd: float
    unit: float


@dataclass(frozen=True)
class _Component:
    """The prior of ``value + offset + Σ weight × other parameter's value``."""

    prior: Prior
    subject: str
    is_default: bool = True
    offset: float = 0.0
    weights: Mapping[str, float] = field(default_factory=dict)


class JointPrior:
    """Independent priors, as a map from one standard normal *score* per free parameter.

    `replacements` maps a parameter's label or dotted key to a distribution of its estimate.
    """

    def __init__(self, likelihood: MarginalLikelihood, replacements: Mapping[str, Any]) -> None:
        self._transforms = likelihood.transforms
        self.labels = [format_parameter_label(likelihood.scenario, key) for key in self._transforms]
        defaults = dict(_iterate_default_components(likelihood))
        self._components = {key: defaults[key] for key in self._transforms}
        keys_by_label = dict(zip(self.labels, self._transforms, strict=True))
        for label, specification in replacements.items():
            if (key := keys_by_label.get(label, label)) not in self._components:
                raise InputError(
                    f"`priors` names `{label}`, which is not a free parameter of this fit. "
                    f"{suggest_name(label, self.labels)}"
                )
            if not self._components[key].is_default:
                raise InputError(f"`priors` names {key} by its label and by its key. Keep one.")
            default = defaults[key].prior
            prior = parse_prior(label, specification, default.lower, default.upper)
            self._components[key] = _Component(prior, "value", is_default=False)

    def compute_values(self, scores: Floats) -> dict[str, Floats]:
        """Each free parameter by dotted key, from `scores` of shape (..., free parameters)."""
        values = {
            key: component.prior.compute_values(scores[..., index])
            for index, (key, component) in enumerate(self._components.items())
        }
        for key, component in self._components.items():
            if component.weights or component.offset:
                terms = (weight * values[other] for other, weight in component.weights.items())
                values[key] = values[key] - component.offset - sum(terms)
        return values

    def compute_points(self, scores: Floats) -> Floats:
        """The likelihood's coordinates, in the shape of `scores`."""
        values = self.compute_values(scores)
        return np.stack([self._transforms[key].encode(values[key]) for key in values], axis=-1)

    def tabulate_priors(self) -> pd.DataFrame:
        rows = [
            (
                component.prior.format_description(),
                component.subject,
                *component.prior.compute_values([-1.959964, 1.959964]),
                "default" if component.is_default else "user",
            )
            for component in self._components.values()
        ]
        columns = ["distribution", "of", "low", "high", "source"]
        return pd.DataFrame(rows, pd.Index(self.labels, name="parameter"), columns)


def _iterate_default_components(likelihood: MarginalLikelihood) -> Iterator[tuple[str, _Component]]:
    for key in likelihood.task_keys:
        spec = likelihood.strata[0].likelihood.get_task_spec(key)
        yield key, _Component(_create_value_prior(spec, likelihood.transforms[key]), "value")
    for group in group_predictors(likelihood.strata):
        yield from _iterate_predictor_components(group)


def _iterate_predictor_components(group: PredictorGroup) -> Iterator[tuple[str, _Component]]:
    predictor, columns = group.predictor, group.get_design_columns()
    scale, transforms = _compute_link_scale(predictor.spec), predictor.transforms
    for key, transform in transforms.items():
        if key in predictor.spread_keys:
            sd = _round_significant_digits(scale.unit / transform.covariate_rms)
            prior = Prior("normal", (0, sd), *_get_value_bounds(transform))
            yield key, _Component(prior, "SD between people")
        elif transform.is_coefficient:
            sd = _round_significant_digits(scale.unit / _compute_covariate_scale(columns[key]))
            yield key, _Component(Prior("normal", (0, sd)), "value")
        elif predictor.is_on_link_scale:
            weights = {
                name: float(column.mean())
                for name, column in columns.items()
                if transforms[name].is_coefficient
            }
            offset = float(group.compute_fixed_offset().mean())
            subject = "value at the covariates' means" if weights or offset else "value"
            prior = Prior("normal", (scale.center, scale.sd))
            yield key, _Component(prior, subject, offset=offset, weights=weights)
        else:
            subject = "median" if predictor.has_random_effect else "value"
            yield key, _Component(_create_value_prior(predictor.spec, transform), subject)


def _create_value_prior(spec: ParameterSpec, transform: ParameterTransform) -> Prior:
    scale = _compute_link_scale(spec)
    family = _FAMILY_BY_LINK[str(spec.link)]
    return Prior(family, (scale.center, scale.sd), *_get_value_bounds(transform))


def _compute_link_scale(spec: ParameterSpec) -> _LinkScale:
    """The center is the first starting value, and all the others are within 2 SDs of it."""
    typical_range = spec.get_typical_range()
    linked = spec.apply_link([*spec.get_starting_values(), typical_range.get_quantile(0.5)])
    center, *others = linked[(-inf < linked) & (linked < inf)]
    unit = (typical_range.high - typical_range.low) / 2 if spec.link == "identity" else 1.0
    starts = others[:-1]  # the last is the fallback for a center, not a starting value
    sd = max([MIN_LEVEL_SD * unit, *(abs(start - center) / 2 for start in starts)])
    return _LinkScale(
        _round_significant_digits(center),
        _round_significant_digits(sd),
        _round_significant_digits(unit),
    )


def _compute_covariate_scale(column: Floats) -> float:
    """The covariate's SD or, if it is constant, its magnitude."""
    return float(column.std() if np.ptp(column) else abs(column[0])) or 1.0


def _get_value_bounds(transform: ParameterTransform) -> tuple[float, float]:
    lower, upper = transform.decode(np.array([transform.low, transform.high], float))
    return float(lower), float(upper)


def _round_significant_digits(value: float) -> float:
    """To two significant digits, so that the printed prior is the one in use."""
    return float(f"{value:.2g}") + 0.0
