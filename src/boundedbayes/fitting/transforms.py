"""The transform between each free parameter and the optimizer's coordinate for it.

A coordinate is chosen so that the log-likelihood is close to quadratic in it, a unit step is a
large change, and the optimizer can reach and leave both bounds of the parameter's range.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import ParameterSpec, SearchCoordinate, SoftLogCoordinate

LINK_LIMIT = 14.0  # on a log link, a value of 1e6 or of 1e-6
MAX_MAGNITUDE = 1e6  # of the coefficients of a curve, which `search_space` limits further
_SPREAD = ParameterSpec(
    "spread",
    lower=0,
    starting_values=(0.5,),
    search_coordinate=SoftLogCoordinate(power=2, knee=0.05, max_value=10),
)


@dataclass(frozen=True)
class ParameterTransform:
    """`encode` maps a value to a coordinate in [`low`, `high`], and `decode` is its inverse.

    Both are increasing.
    """

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    low: float
    high: float
    start_values: tuple[float, ...]
    is_coefficient: bool = False
    covariate_rms: float = 1.0  # of the covariate that a coefficient or a spread multiplies

    @property
    def start_coordinates(self) -> Floats:
        coordinates: Floats = self.encode(np.array(self.start_values, float))
        return coordinates.clip(self.low, self.high)


def create_value_transform(spec: ParameterSpec) -> ParameterTransform:
    """For the value of a parameter."""
    coordinate: SearchCoordinate | None = spec.search_coordinate
    typical_range = spec.get_typical_range()
    limit = max(100, 25 * abs(typical_range.low), 25 * abs(typical_range.high))
    if coordinate is None and spec.link == "log":
        coordinate = SoftLogCoordinate(max_value=limit)
    start_values = spec.get_starting_values()
    if coordinate is None:
        low, high = max(spec.lower, -limit), min(spec.upper, limit)
        return ParameterTransform(np.asarray, np.asarray, low, high, start_values)
    low, high = map(coordinate.encode, (spec.lower, min(spec.upper, coordinate.max_value)))
    decode = partial(_decode_within_bounds, coordinate, spec)
    return ParameterTransform(coordinate.encode, decode, low, high, start_values)


def get_link_unit(spec: ParameterSpec) -> float:
    """The size of a large change on the link scale: under the identity, half the typical range."""
    if spec.link != "identity":
        return 1.0
    typical_range = spec.get_typical_range()
    return (typical_range.high - typical_range.low) / 2 or 1.0


def create_spread_transform(covariate_rms: float = 1.0, unit: float = 1.0) -> ParameterTransform:
    """For the SD of a random effect, which multiplies a covariate with this root mean square.

    `unit` is the result of `get_link_unit` for the parameter.
    """
    transform, covariate_rms = create_value_transform(_SPREAD), covariate_rms or 1.0
    factor = covariate_rms / unit
    return replace(
        transform,
        encode=lambda spread: transform.encode(spread * factor),
        decode=lambda coordinate: transform.decode(coordinate) / factor,
        start_values=tuple(value / factor for value in transform.start_values),
        covariate_rms=covariate_rms,
    )


def create_median_transform(spec: ParameterSpec) -> ParameterTransform:
    """For a value to which a random effect is added on the link scale."""
    if spec.link == "identity":
        return create_value_transform(spec)
    low, high = spec.apply_link([spec.lower, spec.upper]).clip(-LINK_LIMIT, LINK_LIMIT - 1)
    return ParameterTransform(
        spec.apply_link, spec.invert_link, low, high, spec.get_starting_values()
    )


def create_intercept_transform(spec: ParameterSpec, *, limit: float) -> ParameterTransform:
    start_values = tuple(spec.apply_link(spec.get_starting_values()))
    limit = MAX_MAGNITUDE if spec.link == "identity" else limit
    return ParameterTransform(np.asarray, np.asarray, -limit, limit, start_values)


def create_coefficient_transform(covariate_rms: float) -> ParameterTransform:
    """For the coefficient of a covariate whose root mean square is `covariate_rms`."""
    factor = covariate_rms or 1.0
    return ParameterTransform(
        encode=lambda coefficient: coefficient * factor,
        decode=lambda coordinate: coordinate / factor,
        low=-MAX_MAGNITUDE,
        high=MAX_MAGNITUDE,
        start_values=(0.0,),
        is_coefficient=True,
        covariate_rms=factor,
    )


def _decode_within_bounds(coordinate: SearchCoordinate, spec: ParameterSpec, encoded: Any) -> Any:
    return np.maximum(coordinate.decode(encoded), spec.lower)
