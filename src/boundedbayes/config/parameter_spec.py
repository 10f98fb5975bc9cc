"""The declaration of a numeric parameter.

The schema, Mesa attributes, fit transforms, recovery ranges and sliders all derive from it.
"""

from dataclasses import KW_ONLY, dataclass
from math import exp, inf, isfinite, log
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.base import ScenarioValidationError

MAX_LOG_VALUE = 600  # leaves room to multiply a value without overflow

type Link = Literal["log", "logit", "identity"]


class ValueRange(NamedTuple):
    """A uniform distribution between two values or, if `is_geometric`, their logarithms."""

    low: float
    high: float
    is_geometric: bool = False

    def get_quantile(self, probability: float) -> float:
        if self.is_geometric:
            return exp(ValueRange(log(self.low), log(self.high)).get_quantile(probability))
        return self.low + probability * (self.high - self.low)


class SearchCoordinate(Protocol):
    """An increasing map from a parameter's values to a scale that suits an optimiser."""

    @property
    def max_value(self) -> float:
        """The largest value that a search reaches."""

    def encode(self, value: Any) -> Any: ...

    def decode(self, coordinate: Any) -> Any: ...


@dataclass(frozen=True)
class SoftLogCoordinate:
    """Linear in ``value ** power`` near 0, and logarithmic well above the `knee`."""

    power: float = 1
    knee: float = 1
    max_value: float = 100

    def encode(self, value: Any) -> Any:
        return np.log1p(value**self.power / self.knee)

    def decode(self, coordinate: Any) -> Any:
        return (self.knee * np.expm1(coordinate)) ** (1 / self.power)


@dataclass(frozen=True)
class LinearCoordinate:
    """The value in multiples of `unit`."""

    unit: float
    max_value: float

    def encode(self, value: Any) -> Any:
        return np.divide(value, self.unit)

    def decode(self, coordinate: Any) -> Any:
        return np.multiply(coordinate, self.unit)


@dataclass(frozen=True)
class ParameterSpec:
    """Declares a numeric parameter of an update rule or a response model.

    Parameters
    ----------
    name
        The key in a scenario, the column of the agents table and the attribute of a Mesa agent.
    lower, upper
        The bounds, both included.
    link
        The scale on which `spread` and `log_linear` add. By default "logit" for bounds within
        0 to 1, "log" for other non-negative bounds, and otherwise "identity".
    default
        The value where none is given. Without one, a rule's parameter must be given.
    description
        A sentence for the scenario reference.
    symbol
        The label in plots. By default, the name.
    typical_range
        Where `recover` draws a true value that the scenario leaves `free`. It also spans the
        dashboard's slider. By default, it follows from the bounds, which `recover` then requires
        to be finite.
    starting_values
        The values that a fit tries before its search. By default, five across `typical_range`.
    reference_column
        If set, `typical_range` is in multiples of a Bayesian learner's mean of this column.
    search_coordinate
        The optimiser's scale. By default, a softened logarithm under the log link.
    disabled_value
        The value that stands for "not in use" where there is no `default`.
    """

    name: str
    _: KW_ONLY
    lower: float = -inf
    upper: float = inf
    link: Link | None = None
    default: float | None = None
    description: str = ""
    symbol: str = ""
    typical_range: tuple[float, float] | ValueRange | None = None
    starting_values: tuple[float, ...] = ()
    reference_column: str | None = None
    search_coordinate: SearchCoordinate | None = None
    disabled_value: float = 0.0

    def __post_init__(self) -> None:
        if not self.lower < self.upper:
            raise InputError(
                f"Parameter {self.name!r} has lower={self.lower} and upper={self.upper}. "
                "Expected lower < upper."
            )
        links = ["identity"]
        if self.lower >= 0:
            links = ["logit", "log", "identity"] if self.upper <= 1 else ["log", "identity"]
        if self.link is None:
            object.__setattr__(self, "link", links[0])
        elif self.link not in links:
            raise InputError(
                f"Parameter {self.name!r} has link={self.link!r}, but is {self.describe_bounds()}. "
                f"Expected one of: {', '.join(links)}."
            )
        defaults = () if self.default is None else (self.default,)
        for value in (*defaults, *self.starting_values, *(self.typical_range or ())[:2]):
            if not self.lower <= value <= self.upper:
                raise InputError(
                    f"Parameter {self.name!r} declares the value {value}, but must be "
                    f"{self.describe_bounds()}."
                )

    @property
    def label(self) -> str:
        return self.symbol or self.name

    @property
    def fill_value(self) -> float:
        """The value of an agent for whom none is specified."""
        return self.disabled_value if self.default is None else self.default

    def get_typical_range(self) -> ValueRange:
        if self.typical_range is not None:
            return ValueRange(*self.typical_range)
        if isfinite(width := self.upper - self.lower):
            return ValueRange(self.lower + 0.2 * width, self.upper - 0.2 * width)
        if isfinite(self.lower):
            return ValueRange(self.lower + 0.25, self.lower + 4, is_geometric=self.lower >= 0)
        if isfinite(self.upper):
            return ValueRange(self.upper - 4, self.upper - 0.25)
        return ValueRange(-1, 1)

    def get_starting_values(self) -> tuple[float, ...]:
        quantiles = (0.5, 0, 0.25, 0.75, 1)
        return self.starting_values or tuple(map(self.get_typical_range().get_quantile, quantiles))

    def apply_link(self, values: Any) -> Floats:
        """From values to the link's scale."""
        array: Floats = np.asarray(values, float)
        if self.link == "identity":
            return array
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(array / (1 - array) if self.link == "logit" else array))

    def invert_link(self, linear: Any) -> Floats:
        """From the link's scale to values, clipped to the bounds."""
        values = np.array(linear, float)
        if self.link != "identity":
            np.exp(np.minimum(values, MAX_LOG_VALUE, out=values), out=values)
        if self.link == "logit":
            values /= 1 + values
        return values.clip(self.lower, self.upper, out=values)

    def describe_bounds(self) -> str:
        if isfinite(self.lower) and isfinite(self.upper):
            return f"from {self.lower:g} to {self.upper:g}"
        if isfinite(self.upper):
            return f"{self.upper:g} or less"
        return f"{self.lower:g} or more" if isfinite(self.lower) else "a number"

    def validate_value(self, value: float) -> None:
        """Check a number that a scenario states."""
        if value < self.lower or value > self.upper:
            sign = "cannot be negative: it " if value < 0 <= self.lower else ""
            raise ScenarioValidationError(
                f"`{self.name}` {sign}must be {self.describe_bounds()}, not {value:g}."
            )

    def validate_agent_values(self, values: Floats) -> None:
        """Check the values that agents were given."""
        for extreme in (values.min(), values.max()) if values.size else ():
            if not (np.isfinite(extreme) and self.lower <= extreme <= self.upper):
                raise InputError(
                    f"`{self.name}` evaluates to {extreme:g} for an agent. It must be finite, and "
                    f"{self.describe_bounds()}."
                )


def declare_noise_parameter(name: str, description: str, first_start: float) -> ParameterSpec:
    """The standard deviation of Gaussian noise, which is absent by default."""
    return ParameterSpec(
        name,
        lower=0,
        upper=1e6,
        default=0.0,
        description=description,
        typical_range=(0.1, 0.5),
        starting_values=(first_start, 0.01, 0.03, 0.07, 0.12, 0.2, 0.33, 0.45, 0.7, 1.1, 1.6, 2.5),
        search_coordinate=SoftLogCoordinate(power=2, knee=0.01),
    )
