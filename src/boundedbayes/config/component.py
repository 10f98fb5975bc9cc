"""The base of update rules and response models: a `kind`, and values for declared parameters."""

from abc import ABCMeta
from functools import cache
from typing import Any, ClassVar, Self

from pydantic import TypeAdapter

from boundedbayes._core.errors import InputError
from boundedbayes.config.base import (
    ScenarioValidationError,
    locate_errors,
    normalize_keys,
    require_known_name,
)
from boundedbayes.config.distributions import Quantity, validate_quantity
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.registry import derive_kind, find_implementation


class Component(metaclass=ABCMeta):
    """Behaviour with declared parameters, each of which takes anything that `lam` takes.

    An instance is its class and its `values`, and holds no other state.
    """

    kind: ClassVar[str]
    """The name in scenario files. By default, the class's name in snake case."""
    parameters: ClassVar[tuple[ParameterSpec, ...]] = ()
    description: ClassVar[str]
    """What the family of subclasses is called in error messages."""
    is_replaceable: ClassVar[bool] = False
    """For a built-in class: whether a user's class of the same `kind` takes precedence."""

    def __init__(self, /, **values: Any) -> None:
        try:
            self.values = self._validate_values(values)
        except ScenarioValidationError as error:
            name = ".".join(map(str, (type(self).__name__, *error.location)))
            raise InputError(f"{name}: {error}") from None

    @classmethod
    def get_kind(cls) -> str:
        return str(vars(cls).get("kind") or derive_kind(cls))

    @classmethod
    def parse_config(cls, config: Any) -> Self:
        """An instance of a subclass, from an instance, a kind, or keys that include `kind`."""
        if isinstance(config, cls):
            return config
        if isinstance(config, type) and issubclass(config, cls):
            raise ScenarioValidationError(f"Give an instance, as in {config.__name__}(…).")
        values = normalize_keys({"kind": config} if isinstance(config, str) else config)
        if not isinstance(values, dict) or "kind" not in values:
            raise ScenarioValidationError(
                f"A {cls.description} needs a `kind`, as in `{{kind: NAME, PARAMETER: 0.5}}`, "
                f"not {config!r:.60}."
            )
        implementation = find_implementation(cls, values.pop("kind"), cls.description)
        return implementation(**implementation._validate_values(values))

    @classmethod
    def list_parameter_names(cls) -> list[str]:
        return [spec.name for spec in cls.parameters]

    def replace_values(self, values: dict[str, Any]) -> Self:
        return type(self)(**self._validate_values(self.values | values))

    @classmethod
    def _validate_values(cls, values: dict[str, Any]) -> dict[str, Quantity]:
        cls._validate_declarations()
        values = normalize_keys(values)
        for name in values:
            require_known_name("parameter", name, cls.list_parameter_names(), name)
        quantities = {}
        for spec in cls.parameters:
            if values.get(spec.name) is not None:
                with locate_errors(spec.name):
                    quantity = _get_quantity_adapter().validate_python(values[spec.name])
                    quantities[spec.name] = validate_quantity(quantity, spec)
        return quantities

    @classmethod
    def _validate_declarations(cls) -> None:
        specs: Any = cls.parameters
        if not isinstance(specs, tuple | list) or not all(
            isinstance(spec, ParameterSpec) for spec in specs
        ):
            raise InputError(
                f"{cls.__name__}.parameters is {specs!r:.60}. Expected a tuple of ParameterSpec."
            )
        names = cls.list_parameter_names()
        for name in names:
            if not name.isidentifier() or name != name.lower() or names.count(name) > 1:
                raise InputError(
                    f"{cls.__name__} declares the parameter {name!r}. Expected distinct, "
                    "lower-case identifiers."
                )

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.values.items())
        return f"{type(self).__name__}({arguments})"


@cache
def _get_quantity_adapter() -> TypeAdapter[Quantity]:
    return TypeAdapter(Quantity)
