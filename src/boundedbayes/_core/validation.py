"""Validate the arguments of public functions against their annotations."""

from collections.abc import Callable, Set, ValuesView
from functools import cache, wraps
from inspect import signature
from typing import Any

from pydantic import ConfigDict, ValidationError, validate_call

from boundedbayes._core.errors import InputError

# Created at module level: inside a function, pydantic would keep the calling frames alive.
_validate_strictly = validate_call(config=ConfigDict(strict=True, arbitrary_types_allowed=True))


def validate_arguments[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Raise `InputError` for an argument of the wrong type, before `function` runs.

    NumPy scalars and arrays, pandas series and sets arrive as Python numbers and lists.
    """

    @cache
    def build_validator() -> Callable[..., Any]:
        # Validating a stand-in keeps the function's own ValidationErrors apart from ours.
        return _validate_strictly(wraps(function)(lambda *a, **k: (a, k)))

    @wraps(function)
    def call_validated(*args: P.args, **kwargs: P.kwargs) -> R:
        keywords = {name: _convert_argument(value) for name, value in kwargs.items()}
        try:
            positional, keywords = build_validator()(*map(_convert_argument, args), **keywords)
        except ValidationError as error:
            arguments = signature(function).bind(*args, **kwargs).arguments  # may raise TypeError
            raise InputError(_describe_error(error, arguments)) from None
        call: Callable[..., R] = function
        return call(*positional, **keywords)

    return call_validated


def _convert_argument(value: Any) -> Any:
    """Nested dicts are sections of a scenario, whose arrays may be large, and stay as they are."""
    if isinstance(value, dict):
        return {key: _convert_to_builtin(item) for key, item in value.items()}
    return _convert_to_builtin(value)


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, list | Set | ValuesView):
        return [_convert_to_builtin(item) for item in value]
    if type(value) is tuple:
        return tuple(map(_convert_to_builtin, value))
    return value.tolist() if hasattr(type(value), "tolist") else value


def _describe_error(error: ValidationError, arguments: dict[str, Any]) -> str:
    """The first invalid argument, with what each branch of its annotation expects."""
    details = error.errors()
    key = details[0]["loc"][0]
    name = list(arguments)[key] if isinstance(key, int) else key
    expected = (
        "a list" if detail["type"] == "sequence_str" else detail["msg"].partition("should be ")[2]
        for detail in details
        if detail["loc"][0] == key
    )
    branches = dict.fromkeys(branch for text in expected for branch in text.split(" or ") if text)
    alternatives = " or ".join(branches) or "another type"
    return f"`{name}` has the invalid value {arguments[name]!r:.60}: expected {alternatives}."
