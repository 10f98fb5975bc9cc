"""Find the class that a scenario's `kind` names. Defining a subclass registers it."""

import re
from collections.abc import Iterator
from inspect import isabstract
from typing import Protocol, Self

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.config.base import ScenarioValidationError


class HasKind(Protocol):
    @classmethod
    def get_kind(cls) -> str: ...


class BoundKind(str):
    """A `kind` that remembers its class, so that a scenario's copies keep that very class."""

    implementation: type

    @classmethod
    def from_class(cls, implementation: type[HasKind]) -> Self:
        kind = cls(implementation.get_kind())
        kind.implementation = implementation
        return kind


def derive_kind(implementation: type) -> str:
    """The class's name in snake case."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", implementation.__name__).lower()


def is_built_in(implementation: type) -> bool:
    return implementation.__module__.startswith("boundedbayes.")


def has_reserved_kind(implementation: type) -> bool:
    """Whether its `kind` selects this class, whichever classes a user defines."""
    return is_built_in(implementation) and not getattr(implementation, "is_replaceable", False)


def list_implementations[T: HasKind](base: type[T]) -> dict[str, type[T]]:
    """The concrete subclasses by kind. A class that is defined again replaces the earlier one."""
    subclasses = [cls for cls in iterate_subclasses(base) if not isabstract(cls)]
    built_in = {cls.get_kind(): cls for cls in subclasses if is_built_in(cls)}
    user_defined = {cls.get_kind(): cls for cls in subclasses if not is_built_in(cls)}
    reserved = {kind: cls for kind, cls in built_in.items() if has_reserved_kind(cls)}
    return built_in | user_defined | reserved


def find_implementation[T: HasKind](base: type[T], kind: object, description: str) -> type[T]:
    """The subclass of `base` that `kind` names. Nothing is imported or evaluated to find it."""
    if isinstance(kind, BoundKind) and issubclass(kind.implementation, base):
        return kind.implementation
    implementations = list_implementations(base)
    if (name := str(kind).lower()) not in implementations:
        raise ScenarioValidationError(
            f"Unknown {description} {name!r}. {suggest_name(name, implementations)} For a class of "
            "your own, import the module that defines it first.",
            "kind",
        )
    return implementations[name]


def validate_kind[T: HasKind](base: type[T], implementation: type[T]) -> None:
    """Refuse a user's class whose `kind` would select another class when read from a file."""
    kind = implementation.get_kind()
    if kind != kind.lower():
        raise InputError(f"{implementation.__name__} has kind {kind!r}. Expected lower case.")
    registered = list_implementations(base).get(kind, implementation)
    if registered is not implementation and has_reserved_kind(registered):
        raise InputError(
            f"{implementation.__name__} has kind {kind!r}, which is built in. "
            "Give it another `kind`."
        )


def iterate_subclasses[T](base: type[T]) -> Iterator[type[T]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from iterate_subclasses(subclass)
