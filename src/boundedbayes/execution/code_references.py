"""The global values and modules that a user's function refers to."""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec, resolve_name
from itertools import islice, takewhile
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any, NoReturn

_INSTALLATION_DIRECTORIES = {"site-packages", "dist-packages"}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}


class FailedImport:
    """Replaces a lazy import that fails, so that only the code that uses it raises the error."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __reduce__(self) -> tuple[type[FailedImport], tuple[str]]:
        return FailedImport, (self._message,)

    def __getattr__(self, name: str) -> NoReturn:
        raise (AttributeError if name.startswith("__") else ImportError)(self._message)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ImportError(self._message)


def resolve_lazy_import(value: Any) -> Any:
    """The imported object if `value` is the proxy of a `lazy import`, and otherwise `value`."""
    try:
        return value.resolve() if isinstance(value, LazyImportType) else value
    except ImportError as error:
        return FailedImport(str(error))


def resolve_global_references(function: FunctionType) -> dict[str, Any]:
    """The global values that `function` reads, by dotted name, such as ``curves.compute_lam``.

    This performs the lazy imports of those names and of their submodules, as a call would.
    """
    references = {}
    namespace = function.__globals__
    for name, *attributes in _iterate_attribute_chains(function.__code__):
        if name not in namespace:
            continue
        value = resolve_lazy_import(namespace[name])
        if not isinstance(value, FailedImport):
            namespace[name] = value
        reference_name, reference = name, value
        for attribute in attributes:
            if not isinstance(value, ModuleType):
                break
            try:
                module, value = value, getattr(value, attribute)
            except AttributeError, ImportError:  # in a branch that may never execute
                break
            if is_user_module(module.__name__):  # a library's state, as `sys.argv`, is excluded
                reference_name, reference = f"{reference_name}.{attribute}", value
        references[reference_name] = reference
    return references


def import_user_modules(function: FunctionType) -> list[ModuleType]:
    """The user's modules that `import` statements in the body of `function` name."""
    modules = []
    for code in _iterate_code_objects(function.__code__):
        instructions = list_instructions(code)
        for index, instruction in enumerate(instructions):
            if instruction.opname != "IMPORT_NAME":
                continue
            level, members = (operand.argval for operand in instructions[index - 2 : index])
            with suppress(ImportError):  # in a branch that may never execute
                package = function.__globals__.get("__package__")
                name = resolve_name("." * level + instruction.argval, package)
                if is_user_module(name):
                    __import__(name, fromlist=members if isinstance(members, tuple) else ())
                    modules.append(import_module(name))
    return modules


def list_instructions(code: CodeType) -> list[dis.Instruction]:
    """The instructions of `code`, without those that have no effect of their own."""
    no_ops = ("NOP", "EXTENDED_ARG", "NOT_TAKEN")
    return [item for item in dis.get_instructions(code) if item.opname not in no_ops]


@cache
def is_user_module(module_name: str | None) -> bool:
    """Whether a module is outside this package, the standard library and installed packages."""
    if module_name == "__main__":
        return True
    package_name = str(module_name).partition(".")[0]
    if package_name in {"boundedbayes", *sys.stdlib_module_names}:
        return False
    if package_name in sys.modules:
        spec = getattr(sys.modules[package_name], "__spec__", None)
    else:
        spec = find_spec(package_name)
    paths = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return all(_INSTALLATION_DIRECTORIES.isdisjoint(Path(path).parts) for path in paths)


def _iterate_attribute_chains(root_code: CodeType) -> Iterator[list[str]]:
    """Each global name that the code loads, followed by the attributes that it reads from it."""
    for code in _iterate_code_objects(root_code):
        instructions = list_instructions(code)
        for index, instruction in enumerate(instructions):
            if instruction.opname in _GLOBAL_LOADS:
                successors = islice(instructions, index + 1, None)
                loads = takewhile(lambda successor: successor.opname == "LOAD_ATTR", successors)
                yield [instruction.argval, *(load.argval for load in loads)]


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)
