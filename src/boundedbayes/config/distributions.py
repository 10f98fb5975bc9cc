"""Numbers that differ between agents: constants, distributions and curves over age."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from math import inf, isnan, nan
from numbers import Real
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from boundedbayes._core.array_types import Floats
from boundedbayes.config.base import ConfigModel, Name, ScenarioValidationError, require_known_name
from boundedbayes.config.parameter_spec import ParameterSpec


class Free(float):
    """A number for `fit` to estimate. `Free(0.5)` also simulates as 0.5; `Free()` cannot."""

    def __new__(cls, value: float = nan) -> Self:
        return super().__new__(cls, value)

    def __repr__(self) -> str:
        return "Free()" if isnan(self) else f"Free({float(self)})"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) or float(self) == other

    __hash__ = float.__hash__


def _parse_number(value: Any) -> float:
    if isinstance(value, str) and value.lower() == "free":
        return Free()
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)  # in quotes, as the other keys allow
    if isinstance(value, dict) and set(value) == {"free"}:
        return Free(_parse_number(value["free"]))
    if isinstance(value, Free) and isnan(value):
        return value
    if isinstance(value, list | tuple):
        raise ScenarioValidationError(
            f"This should be one number, not {value!r:.60}. For a value that varies between "
            "agents, write `{uniform: [low, high]}` or `{choice: [a, b]}`."
        )
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not -1e300 < cast(float, value) < 1e300
    ):
        raise ScenarioValidationError(
            f"This should be a finite number, such as 0.5, or `free`, not {value!r:.60}."
        )
    return value if isinstance(value, Free) else float(value)


type Number = Annotated[
    float,
    PlainValidator(
        _parse_number, json_schema_input_type=float | Literal["free"] | dict[Literal["free"], float]
    ),
]


_RANDOM_KEYS = ("spread", "deviations")


def _validate_spread(spread: float, *location: str) -> None:
    if spread < 0:
        raise ScenarioValidationError(
            f"`{'.'.join(location)}` is an SD, so it cannot be {spread:g}.", *location
        )


def _parse_spline(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """`free` is kept for a fit to choose the knots. Anything else must be a mapping."""
    if isinstance(value, Free) or (isinstance(value, str) and value.lower() == "free"):
        return Free()
    return handler(value)


class LogLinear(ConfigModel):
    """ln(value) = intercept + slope·(age − at_age) + Σ coefficient·covariate.

    For a probability, the left side is the log-odds.
    """

    intercept: Number
    """The log of the value at `at_age`."""
    slope: Number = 0.0
    """The change in the log per year."""
    at_age: float = 0.0
    """The age at which the intercept holds."""
    covariates: dict[Name, Number] = Field(default_factory=dict)
    """A coefficient for each of these covariates."""
    spreads: dict[Name, Number] = Field(default_factory=dict)
    """Random slopes: the SD between agents of the coefficient of `age` or of a covariate."""
    spread_origins: dict[Name, float] = Field(default_factory=dict)
    """The covariate's value at which its random slope adds nothing. By default `at_age`, or 0."""

    def compute_slope_basis(self, name: str, covariates: Mapping[str, Floats]) -> Floats:
        """The values that the random slope of the covariate `name` multiplies."""
        return covariates[name] - self.spread_origins.get(name, self.at_age if name == "age" else 0)

    def compute_linear_predictor(self, covariates: Mapping[str, Floats]) -> Any:
        """The curve before its link, at these ages (under "age") and covariates."""
        total: Any = float(self.intercept)
        if self.slope != 0:
            total = total + self.slope * (covariates["age"] - self.at_age)
        return total + sum(weight * covariates[name] for name, weight in self.covariates.items())

    @model_validator(mode="after")
    def _validate_spreads(self) -> Self:
        for name, spread in self.spreads.items():
            require_known_name("covariate", name, ["age", *self.covariates], "spreads")
            _validate_spread(spread, "spreads", name)
        for name in self.spread_origins:
            require_known_name("random slope", name, list(self.spreads), "spread_origins")
        return self


type Knots = Annotated[dict[float, Number], Field(min_length=2)]
type Spline = Annotated[
    Knots, WrapValidator(_parse_spline, json_schema_input_type=Knots | Literal["free"])
]


class Parameter(ConfigModel):
    """A number that varies between agents. Give one form, and optionally a `spread`."""

    value: Number | None = None
    """The same for everyone; with `spread`, the median."""
    uniform: tuple[Number, Number] | None = None
    """[low, high]."""
    normal: tuple[Number, Number] | None = None
    """[mean, SD], truncated to the parameter's range."""
    lognormal: tuple[Number, Number] | None = None
    """[mean, SD] of the logarithm, truncated to the parameter's range."""
    beta: tuple[Number, Number] | None = None
    """The two shapes."""
    gamma: tuple[Number, Number] | None = None
    """[shape, scale], truncated to the parameter's range."""
    choice: Annotated[tuple[Number, ...], Field(min_length=1)] | None = None
    """Equally likely values."""
    by_age: Annotated[dict[float, Number], Field(min_length=1)] | None = None
    """Values at some ages: linear in between, flat beyond the ends."""
    log_linear: LogLinear | None = None
    """The curve that the hierarchical fit estimates."""
    spline: Spline | None = None
    """Values at some ages, joined by a natural cubic spline on the log scale (log-odds for a
    probability). In a fit, `spline: free` has four knots at quantiles of the ages."""
    column: Name | None = None
    """A covariate, or a column of the cohort's table."""
    function: Callable[[float], float] | None = None
    """Python only: any function of one agent's age."""
    spread: Number | None = None
    """The SD of each agent's lifelong deviation, on the log scale (log-odds for a probability)."""
    deviations: dict[Name, Number] = Field(default_factory=dict)
    """The SDs of further, independent deviations, by any name. In the `set` of a block or a
    condition, one makes the effect of that block or condition differ between agents."""

    @classmethod
    def from_quantity(cls, quantity: Quantity) -> Parameter:
        """The long form of a number or a function."""
        if isinstance(quantity, Parameter):
            return quantity
        return cls(function=quantity) if callable(quantity) else cls(value=quantity)

    @property
    def forms(self) -> list[str]:
        items = vars(self).items()
        return [name for name, value in items if value is not None and name not in _RANDOM_KEYS]

    @property
    def knot_values(self) -> dict[float, float]:
        """The value at each knot of `by_age` or `spline`, by ascending age."""
        knots = self.by_age or self.spline
        return dict(sorted(knots.items())) if isinstance(knots, dict) else {}

    @property
    def literal_values(self) -> list[float]:
        """Values of the parameter itself that are written out; none for most distributions."""
        if self.value is not None:
            return [self.value]
        return list(self.uniform or self.choice or self.knot_values.values())

    @model_validator(mode="after")
    def _validate_form(self) -> Self:
        if len(self.forms) != 1:
            options = ", ".join(name for name in Parameter.model_fields if name not in _RANDOM_KEYS)
            raise ScenarioValidationError(
                f"Give exactly one of {options}; found {self.forms or 'none'}."
            )
        _validate_spread(self.spread or 0, "spread")
        for name, spread in self.deviations.items():
            _validate_spread(spread, "deviations", name)
        if self.uniform and self.uniform[0] > self.uniform[1]:
            raise ScenarioValidationError("Write the bounds as [low, high].", "uniform")
        for form, numbers in [("normal", self.normal), ("lognormal", self.lognormal)]:
            if numbers and numbers[1] <= 0:
                raise ScenarioValidationError("The SD must be above 0.", form)
        for form, numbers in [("beta", self.beta), ("gamma", self.gamma)]:
            if numbers and any(number <= 0 for number in numbers):
                raise ScenarioValidationError("The numbers must be above 0.", form)
        return self


def _tag_quantity(value: Any) -> str:
    if isinstance(value, Parameter) or (isinstance(value, dict) and set(value) != {"free"}):
        return "<parameter>"
    return "<function>" if callable(value) else "<number>"


type Quantity = Annotated[
    Annotated[Number, Tag("<number>")]
    | Annotated[Parameter, Tag("<parameter>")]
    | Annotated[Callable[[float], float], Tag("<function>")],
    Discriminator(_tag_quantity),
]


def list_covariates(quantity: Quantity) -> list[str]:
    """The covariates that a quantity depends on, "age" among them."""
    if isinstance(quantity, float):
        return []
    parameter = Parameter.from_quantity(quantity)
    if curve := parameter.log_linear:
        has_age = curve.slope != 0 or "age" in curve.spreads
        return ["age", *curve.covariates] if has_age else [*curve.covariates]
    if parameter.by_age or parameter.spline or parameter.function:
        return ["age"]
    return [parameter.column] if parameter.column else []


def validate_quantity(quantity: Quantity, spec: ParameterSpec) -> Quantity:
    """Check the values that a quantity writes out against the parameter's bounds."""
    if isinstance(quantity, float):
        spec.validate_value(quantity)
    elif isinstance(quantity, Parameter):
        for value in quantity.literal_values:
            spec.validate_value(value)
            if quantity.spline and abs(spec.apply_link(value)) == inf:
                raise ScenarioValidationError(
                    f"A `spline` of `{spec.name}` is on the {spec.link} scale, so it cannot pass "
                    f"through {value:g}. Use a value inside the range, or `by_age`."
                )
    return quantity


def find_extremes(quantity: Quantity) -> tuple[float, float] | None:
    """The smallest and largest values that a quantity gives, if it writes them out."""
    if isinstance(quantity, float):
        return quantity, quantity
    parameter = Parameter.from_quantity(quantity)
    values = parameter.literal_values
    is_bounded = not (parameter.spread or parameter.deviations or parameter.spline)
    return (min(values), max(values)) if values and is_bounded else None
