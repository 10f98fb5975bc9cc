"""Univariate priors, each as an increasing map from a standard normal score to a value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError, suggest_name

type _Function = Callable[..., Any]


class _Family(NamedTuple):
    """`compute_cdf` and `compute_quantile` take the two arguments, and then an array.

    A family that is normal after a transformation has `link` and `inverse_link` instead, and so
    stays accurate far into the tails.
    """

    usage: str
    are_valid: Callable[[float, float], bool]
    support: tuple[float, float] = (-inf, inf)
    link: _Function | None = None
    inverse_link: _Function = np.asarray
    compute_cdf: _Function = np.asarray
    compute_quantile: _Function = np.asarray


def _has_positive_sd(mean: float, sd: float) -> bool:
    return sd > 0


def _are_positive(first: float, second: float) -> bool:
    return min(first, second) > 0


_FAMILIES = {
    "normal": _Family("[mean, SD], with SD > 0", _has_positive_sd, link=np.asarray),
    "lognormal": _Family(
        "[mean, SD] of the logarithm, with SD > 0",
        _has_positive_sd,
        (0, inf),
        np.log,
        lambda linked: np.exp(np.minimum(linked, 600)),
    ),
    "logitnormal": _Family(
        "[mean, SD] of the log-odds, with SD > 0",
        _has_positive_sd,
        (0, 1),
        special.logit,
        special.expit,
    ),
    "uniform": _Family(
        "[low, high], with low < high",
        lambda low, high: low < high,
        compute_cdf=lambda low, high, value: np.clip((value - low) / (high - low), 0, 1),
        compute_quantile=lambda low, high, probability: low + probability * (high - low),
    ),
    "beta": _Family(
        "[a, b], both positive",
        _are_positive,
        (0, 1),
        compute_cdf=special.betainc,
        compute_quantile=special.betaincinv,
    ),
    "gamma": _Family(
        "[shape, scale], both positive",
        _are_positive,
        (0, inf),
        compute_cdf=lambda shape, scale, value: special.gammainc(shape, value / scale),
        compute_quantile=lambda shape, scale, p: scale * special.gammaincinv(shape, p),
    ),
}
_MIN_PROBABILITY = 1e-12  # of a prior within the bounds


@dataclass(frozen=True)
class Prior:
    """A distribution of a `family`, truncated to the values from `lower` to `upper`."""

    family: str
    arguments: tuple[float, float]
    lower: float = -inf
    upper: float = inf

    def compute_values(self, scores: Any) -> Floats:
        """The quantiles at the standard normal probabilities of `scores`."""
        family, (low, high) = _FAMILIES[self.family], self._bound_scores
        scores = _truncate_scores(np.asarray(scores, float), low, high)
        if family.link:
            values = family.inverse_link(self.arguments[0] + self.arguments[1] * scores)
        else:
            values = family.compute_quantile(*self.arguments, special.ndtr(scores))
        return np.asarray(np.minimum(np.maximum(values, self.lower), self.upper))

    def format_description(self) -> str:
        """As in ``normal(0, 1), ≥ 0``."""
        low, high = self._bound_scores
        parts = [f"{self.family}({self.arguments[0]:g}, {self.arguments[1]:g})"]
        parts += [f"≥ {self.lower:.3g}"] if special.ndtr(low) > 1e-3 else []
        parts += [f"≤ {self.upper:.3g}"] if special.ndtr(-high) > 1e-3 else []
        return ", ".join(parts)

    @property
    def bounded_probability(self) -> float:
        """The probability of the bounds' interval before truncation."""
        return float(np.diff(special.ndtr(self._bound_scores))[0])

    @cached_property
    def _bound_scores(self) -> tuple[float, float]:
        family = _FAMILIES[self.family]
        bounds = np.clip([self.lower, self.upper], *family.support)
        if family.link:
            with np.errstate(divide="ignore"):
                low, high = (family.link(bounds) - self.arguments[0]) / self.arguments[1]
        else:
            low, high = np.asarray(special.ndtri(family.compute_cdf(*self.arguments, bounds)))
        return float(low), float(high)


def parse_prior(label: str, specification: Any, lower: float, upper: float) -> Prior:
    """The prior of the parameter `label`, from a mapping such as ``{"normal": [0, 0.2]}``."""
    if not (isinstance(specification, Mapping) and len(specification) == 1):
        raise InputError(
            f"The prior of `{label}` is {specification!r}. Expected one distribution, as in "
            "{normal: [0, 0.2]}."
        )
    ((name, arguments),) = specification.items()
    if name not in _FAMILIES:
        raise InputError(
            f"The prior of `{label}` names the unknown distribution {name!r}. "
            f"{suggest_name(str(name), list(_FAMILIES))}"
        )
    is_pair = isinstance(arguments, list | tuple | np.ndarray) and len(arguments) == 2
    if not (
        is_pair
        and all(isinstance(argument, Real) and isfinite(argument) for argument in arguments)
        and _FAMILIES[name].are_valid(*arguments)
    ):
        raise InputError(
            f"The prior of `{label}` has `{name}: {arguments}`. Expected {_FAMILIES[name].usage}."
        )
    prior = Prior(name, (float(arguments[0]), float(arguments[1])), lower, upper)
    if prior.bounded_probability < _MIN_PROBABILITY:
        raise InputError(
            f"The prior of `{label}`, `{name}: {arguments}`, has no probability from {lower:.3g} "
            f"to {upper:.3g}, the parameter's range. State it on the scale of the estimate."
        )
    return prior


def _truncate_scores(scores: Floats, low: float, high: float) -> Floats:
    """The same quantiles of a standard normal distribution that is truncated to [low, high]."""
    if low == -inf and high == inf:
        return scores
    below, above = special.log_ndtr(scores), special.log_ndtr(-scores)
    log_cdf = np.logaddexp(special.log_ndtr(low) + above, special.log_ndtr(high) + below)
    log_sf = np.logaddexp(special.log_ndtr(-low) + above, special.log_ndtr(-high) + below)
    # Only the smaller tail probability is free of rounding error.
    return np.copysign(special.ndtri_exp(np.minimum(log_cdf, log_sf)), log_cdf - log_sf)
