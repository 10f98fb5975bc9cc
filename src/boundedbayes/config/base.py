"""What every configuration model shares: immutability, normalised keys and located errors."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeAliasType, get_args

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic._internal._model_construction import ModelMetaclass

from boundedbayes._core.errors import InputError, suggest_name

type Location = tuple[Any, ...]
KEY_ALIASES = {"lambda": "lam", "λ": "lam"}
# Pydantic's names for a tuple and a dictionary, and how each is written in a file.
_CONTAINER_DESCRIPTIONS = {
    "a valid tuple": "a list, in [brackets] or with a dash before each entry",
    "a valid dictionary": "a set of keys, written `key: value`",
}


class ScenarioValidationError(ValueError):
    """A validator's error, with the keys that lead from its model to the invalid value."""

    def __init__(self, message: str, *location: Any) -> None:
        super().__init__(message)
        self.location = location


@contextmanager
def locate_errors(*location: Any) -> Iterator[None]:
    """Prefix these keys to the location of any validation error raised inside."""
    try:
        yield
    except ValidationError as error:
        inner_location, message = list_validation_errors(error)[0]
        raise ScenarioValidationError(message, *location, *inner_location) from None
    except (ScenarioValidationError, InputError) as error:
        inner_location = getattr(error, "location", ())
        raise ScenarioValidationError(str(error), *location, *inner_location) from None


def require_known_name(
    description: str, name: object, known_names: Collection[str], *location: Any
) -> None:
    if name not in known_names:
        hint = suggest_name(name, known_names) if known_names else "There are none."
        raise ScenarioValidationError(f"Unknown {description} {name!r}. {hint}", *location)


def list_validation_errors(error: ValidationError) -> list[tuple[Location, str]]:
    """Each of pydantic's errors, as a location and a sentence."""
    errors: list[tuple[Location, str]] = []
    for detail in error.errors():
        # Tags such as <number> name a branch of a union, not a key.
        location = tuple(key for key in detail["loc"] if not str(key).startswith(("<", "[key]")))
        follows_nested_error = bool(errors) and errors[-1][0][: len(location)] == location
        if cause := detail.get("ctx", {}).get("error"):
            errors.append((location + getattr(cause, "location", ()), str(cause)))
        elif detail["type"] == "too_short" and follows_nested_error:
            continue  # short only because its invalid entries, already listed, were dropped
        elif detail["type"] == "missing":
            errors.append((location, "This key is required."))
        else:
            message = detail["msg"].replace("Input should", "This should").split(" or instance")[0]
            for term, description in _CONTAINER_DESCRIPTIONS.items():
                message = message.replace(term, description)
            errors.append((location, f"{message}, not {detail['input']!r:.60}."))
    return errors


def create_input_error(class_name: str, error: ValidationError) -> InputError:
    """The error of a constructor, with a line for each invalid argument."""
    lines = (
        f"{format_location((class_name, *location))}: {message}"
        for location, message in list_validation_errors(error)
    )
    return InputError("\n".join(lines))


def resolve_relative_path(source: Any, info: ValidationInfo) -> Any:
    """A path as seen from the directory of the scenario's file; any other source as it is."""
    directory = (info.context or {}).get("directory", Path())
    is_relative = isinstance(source, str | PathLike) and not str(source).startswith("~")
    return directory / source if is_relative else source


def format_location(location: Location) -> str:
    return ".".join(map(str, location))


@lru_cache(maxsize=1024, typed=True)
def normalize_key(key: Any) -> Any:
    return KEY_ALIASES.get(key.lower(), key.lower()) if isinstance(key, str) else key


def normalize_keys(value: Any) -> Any:
    """A dictionary with normalised keys; any other value as it is."""
    if not isinstance(value, dict):
        return value
    normalized = {}
    for key, item in value.items():
        if (name := normalize_key(key)) in normalized:
            message = f"`{name}` is given twice, in two spellings. Keep one."
            raise ScenarioValidationError(message, key)
        normalized[name] = item
    return normalized


class _InputErrorMetaclass(ModelMetaclass):
    """Makes constructors raise InputError, as files do. Nested validation does not pass here."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except ValidationError as error:
            raise create_input_error(cls.__name__, error) from None


class ConfigModel(BaseModel, metaclass=_InputErrorMetaclass):
    """A validated, immutable section of a scenario."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )
    writes_defaults: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        for key in data:
            if (name := normalize_key(key)) not in fields and name not in cls._list_extra_keys():
                raise ScenarioValidationError(f"Unknown key {key!r}. {cls._suggest_key(name)}", key)
        return cls._prepare_input(normalize_keys(data))

    @classmethod
    def _list_extra_keys(cls) -> Collection[str]:
        """Keys that are accepted although they are not fields."""
        return ()

    @classmethod
    def _prepare_input(cls, data: dict[str, Any]) -> dict[str, Any]:
        """The input, whose keys are normalised, as the fields are to validate it."""
        return data

    @classmethod
    def _suggest_key(cls, key: Any) -> str:
        """What to write instead of an unknown key, which often belongs one level down."""
        for name, field in cls.model_fields.items():
            if name in ("set", "inference") and key in _list_nested_keys(field.annotation):
                return f"It belongs inside `{name}`, as in `{name}: {{{key}: …}}`."
        return suggest_name(key, [*cls.model_fields, *cls._list_extra_keys()])

    def _fill_defaults(self, **defaults: Any) -> None:
        """Set defaults that depend on other keys. They still count as unspecified."""
        values = self.__dict__
        values.update({name: value for name, value in defaults.items() if values[name] is None})

    def get_specified(self) -> dict[str, Any]:
        """The keys that were explicitly set, with their values."""
        specified, values = self.model_fields_set, vars(self) | (self.model_extra or {})
        return {name: value for name, value in values.items() if name in specified}


def _list_nested_keys(annotation: Any) -> set[str]:
    if isinstance(annotation, type) and issubclass(annotation, ConfigModel):
        return set(annotation.model_fields)
    if isinstance(annotation, TypeAliasType):
        return _list_nested_keys(annotation.__value__)
    return {key for argument in get_args(annotation) for key in _list_nested_keys(argument)}


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ScenarioValidationError(f"This should be a whole number, not {value}.")
    return value.item() if isinstance(value, np.generic) else value


StrictInteger = BeforeValidator(_reject_boolean)
CaseInsensitive = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
NormalizedKeys = BeforeValidator(normalize_keys)
# After a `PlainValidator`, whose own serializer would drop the fields of a subclass.
DumpedByRuntimeType = PlainSerializer(lambda value: value, return_type=Any)
OneOrMany = BeforeValidator(
    lambda value: [value] if isinstance(value, str) else value,
    json_schema_input_type=str | list[str],
)
type Name = Annotated[str, Field(min_length=1, max_length=200)]
type Names = Annotated[tuple[Name, ...], OneOrMany]
type Probability = Annotated[float, Field(ge=0, le=1)]
type Seed = Annotated[int, Field(ge=0), StrictInteger]
