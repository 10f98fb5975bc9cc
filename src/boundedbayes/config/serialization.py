"""Turn a configuration back into plain data and YAML."""

import json
from collections.abc import Iterator
from functools import lru_cache
from io import StringIO
from math import isnan
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin
from uuid import uuid4

lazy from ruamel.yaml import YAML
lazy from ruamel.yaml.comments import CommentedMap, CommentedSeq

from boundedbayes.config.base import ConfigModel, Location
from boundedbayes.config.component import Component
from boundedbayes.config.distributions import Free
from boundedbayes.config.registry import BoundKind, has_reserved_kind

PYTHON_ONLY = "python_only"
_LEADING_KEYS = ("kind", "cohort", "size", "age")
_MAX_STYLED_LENGTH = 1000  # items in a list, or characters in a text


class PackedValue(bytes):
    """A large value that is held as bytes, and written to a file as its `str`."""


def is_serializable(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float | PackedValue)


def iterate_leaves(value: Any, location: Location = ()) -> Iterator[tuple[Location, Any]]:
    """Each specified scalar or Python object, with its location. Tables of people are skipped."""
    if isinstance(value, (str, int, float)):  # the common case, before two slow abstract checks
        yield location, value
        return
    if isinstance(value, ConfigModel):
        value = {name: item for name, item in value.get_specified().items() if name != "table"}
    elif isinstance(value, Component):
        value = {"kind": _get_kind(value), **value.values}
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_leaves(item, (*location, key))
    else:
        yield location, value


def to_plain_data(value: Any, *, resolved: bool) -> Any:
    """Dicts, lists and scalars. If `resolved`, with defaults, and with no Python objects."""
    if isinstance(value, ConfigModel):
        # Elements such as observations are users' objects: no validator would restore a tuple.
        opaque_keys = () if resolved else _list_opaque_keys(type(value))
        return {
            key: list(item)
            if key in opaque_keys and item
            else to_plain_data(item, resolved=resolved)
            for key, item in _list_written_keys(value, resolved).items()
        }
    if isinstance(value, Component):
        value = {"kind": _get_kind(value), **value.values}
    if isinstance(value, dict):
        return {key: to_plain_data(item, resolved=resolved) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_data(item, resolved=resolved) for item in value]
    if isinstance(value, Free):
        return "free" if isnan(value) else {"free": float(value)}
    if resolved and isinstance(value, PackedValue | BoundKind):
        return str(value)
    if resolved and not is_serializable(value):
        return {PYTHON_ONLY: getattr(value, "__qualname__", type(value).__name__)}
    return value


@lru_cache
def _list_opaque_keys(model_class: type[ConfigModel]) -> list[str]:
    """The fields that hold a `tuple[Any, ...]`."""
    fields = model_class.model_fields
    return [name for name, field in fields.items() if _is_opaque_tuple(field.annotation)]


def _is_opaque_tuple(annotation: Any) -> bool:
    if isinstance(annotation, TypeAliasType):
        return _is_opaque_tuple(annotation.__value__)
    if get_origin(annotation) in (Union, Annotated):
        return any(map(_is_opaque_tuple, get_args(annotation)))
    return annotation is tuple or annotation == tuple[Any, ...]


def _get_kind(instance: Any) -> str:
    implementation = type(instance)
    if has_reserved_kind(implementation):
        return str(implementation.get_kind())
    return BoundKind.from_class(implementation)


def _list_written_keys(model: ConfigModel, resolved: bool) -> dict[str, Any]:
    written = model.get_specified()
    if resolved and model.writes_defaults:
        written = {name: value for name, value in model if not _is_empty_default(model, name)}
    if "kind" in type(model).model_fields:
        written["kind"] = _get_kind(model)
    return dict(sorted(written.items(), key=lambda item: item[0] not in _LEADING_KEYS))


def _is_empty_default(model: ConfigModel, name: str) -> bool:
    """Whether a key is empty, as it is by default. `operators: []` is empty, but not default."""
    value, field = getattr(model, name), type(model).model_fields.get(name)
    is_empty = value is None or (isinstance(value, tuple | dict | str) and not value)
    return is_empty and field is not None and value == field.get_default(call_default_factory=True)


def to_yaml(model: ConfigModel) -> str:
    yaml = YAML()
    yaml.width = 1000  # a folded program is hard to read
    stream, long_values = StringIO(), dict[str, str]()
    yaml.dump(_apply_style(to_plain_data(model, resolved=True), long_values), stream)
    text = stream.getvalue()
    for placeholder, json_text in long_values.items():
        text = text.replace(placeholder, json_text)
    return text


def _is_long_json_value(value: Any) -> bool:
    """Whether this is a table's column or a list of edges, and is the same in JSON as in YAML."""
    if not isinstance(value, str | list) or len(value) <= _MAX_STYLED_LENGTH:
        return False
    return all(
        item.isprintable() if isinstance(item, str) else item is None or isinstance(item, float)
        for item in ([value] if isinstance(value, str) else value)
    )


def _apply_style(value: Any, long_values: dict[str, str]) -> Any:
    """Put short collections of scalars, and lists of numbers, on one line.

    Long ones go into `long_values` as JSON, which is a hundred times quicker to write.
    """
    if _is_long_json_value(value):
        placeholder = f"long-{uuid4().hex}"
        long_values[placeholder] = json.dumps(value, ensure_ascii=False)
        return placeholder
    styled: Any
    if isinstance(value, dict):
        items = [*value.values()]
        styled = CommentedMap({key: _apply_style(item, long_values) for key, item in value.items()})
    elif isinstance(value, list):
        items = value
        styled = CommentedSeq(_apply_style(item, long_values) for item in value)
    else:
        return value
    is_numeric = isinstance(value, list) and not any(isinstance(item, str) for item in items)
    if all(map(is_serializable, items)) and (is_numeric or len(str(value)) < 70):
        styled.fa.set_flow_style()
    return styled
