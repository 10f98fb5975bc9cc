"""A digest that changes when a scenario does, including the code of its functions and classes.

A pickle is unsuitable: it changes with line numbers and the order of sets, and it holds only the
name of an importable function or class.
"""

import copyreg
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from boundedbayes.config.base import ConfigModel
from boundedbayes.execution.code_references import (
    import_user_modules,
    is_user_module,
    resolve_global_references,
    resolve_lazy_import,
)
from boundedbayes.studies.bytecode import normalize_code

_METHOD_TYPES = (FunctionType, classmethod, staticmethod, property)


def compute_fingerprint(value: Any, ancestor_ids: tuple[int, ...] = ()) -> str:
    """A hex digest of `value`. `ancestor_ids` identifies its containers, to detect cycles."""
    digest = blake2b(digest_size=16)
    for token in _iterate_tokens(value, ancestor_ids):
        digest.update(token.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()


def _iterate_tokens(value: Any, ancestor_ids: tuple[int, ...]) -> Iterator[str]:
    if value is None or isinstance(value, str | bytes | int | float | complex):
        yield repr(value)
    elif id(value) in ancestor_ids:
        yield f"cycle {ancestor_ids[::-1].index(id(value))}"
    elif isinstance(value, set | frozenset):
        yield from sorted(compute_fingerprint(item, ancestor_ids) for item in value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}{blake2b(value.tobytes()).hexdigest()}"
    else:
        yield "("
        for component in _list_components(value):
            yield from _iterate_tokens(component, (*ancestor_ids, id(value)))
        yield ")"


def _list_components(value: Any) -> list[Any]:
    """The values that determine the behavior of `value`."""
    if isinstance(value, Iterator):
        return [type(value).__name__]  # iterating would consume it
    if isinstance(value, list | tuple):
        return list(value) if type(value) in (list, tuple) else [type(value), *value]
    if isinstance(value, ConfigModel):
        return [type(value), *sorted(value.get_specified().items())]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, pd.DataFrame | pd.Series):
        return [value.to_csv()]
    if isinstance(value, ModuleType):
        return _list_module_components(value)
    if isinstance(value, CodeType):
        return normalize_code(value)
    if isinstance(value, FunctionType | type) and not is_user_module(value.__module__):
        return [value.__module__, value.__qualname__, *_list_closure_values(value)]
    if isinstance(value, FunctionType):
        return _list_function_components(value)
    if isinstance(value, type):
        return _list_class_components(value)
    if isinstance(value, property):
        return [value.fget, value.fset, value.fdel]
    if not is_user_module(type(value).__module__) and hasattr(value, "__wrapped__"):
        return [type(value), value.__wrapped__]  # static, class and cached methods
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduction = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # an object that cannot be pickled, such as a lock, holds no setting
        return [type(value)]
    if isinstance(reduction, str):  # a global name, as of a built-in function
        return [type(value), getattr(value, "__module__", None), reduction]
    return [list(item) if isinstance(item, Iterator) else item for item in reduction]


def _list_module_components(module: ModuleType) -> list[Any]:
    if not is_user_module(module.__name__):
        return [module.__name__]
    names = sorted(name for name in vars(module) if not name.startswith("__"))
    return [(name, resolve_lazy_import(vars(module)[name])) for name in names]


def _list_function_components(function: FunctionType) -> list[Any]:
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        vars(function),
        _list_closure_values(function),
        resolve_global_references(function),
        import_user_modules(function),
    ]


def _list_class_components(user_class: type) -> list[Any]:
    # The closure of `__annotate_func__` is the class namespace, which holds line numbers.
    members = {
        name: getattr(member, "_class_default", member)  # see `population.agent._ClassDefault`
        for name, member in vars(user_class).items()
        if not name.startswith(("__", "_abc_"))
        or (isinstance(member, _METHOD_TYPES) and name != "__annotate_func__")
    }
    if issubclass(user_class, BaseModel):  # pydantic moves the defaults out of the namespace
        fields = user_class.model_fields | user_class.__private_attributes__
        members |= {name: (field.default, field.default_factory) for name, field in fields.items()}
    return [type(user_class), user_class.__bases__, sorted(members.items())]


def _list_closure_values(function: Any) -> list[Any]:
    values = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values
