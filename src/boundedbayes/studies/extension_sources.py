"""The users' tasks, rules and choice models that a study executes, and their source files.

A worker receives a class of a script or notebook by value, but imports any other class from its
file. That file may have changed since this process imported it, so both identify the study.
"""

import ast
import sys
from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any

from boundedbayes.config import serialization
from boundedbayes.config.registry import BoundKind, is_built_in, list_implementations
from boundedbayes.execution.code_references import is_user_module
from boundedbayes.responses import ChoiceModel
from boundedbayes.rules import UpdateRule
from boundedbayes.scenario import Scenario
from boundedbayes.studies.grid import Grid
from boundedbayes.tasks import Task

_EXTENSION_BASES: tuple[type[Any], ...] = (Task, UpdateRule, ChoiceModel)


def list_study_classes(scenario: Scenario, grid: Grid) -> list[type]:
    """The extension classes of `scenario`, and those that a value of `grid` selects by kind."""
    classes = scenario.list_extension_classes()
    registries = [list_implementations(base) for base in _EXTENSION_BASES]
    plain_values = serialization.to_plain_data(grid.values, resolved=False)
    for _, value in serialization.iterate_leaves(plain_values):
        if isinstance(value, BoundKind):
            classes.append(value.implementation)
        elif isinstance(value, str):
            kind = value.lower()
            classes += [registry[kind] for registry in registries if kind in registry]
    return [cls for cls in dict.fromkeys(classes) if not is_built_in(cls)]


def iterate_source_digests(extension_class: type) -> Iterator[str]:
    """Digests of the source that a worker imports for `extension_class` and its own bases."""
    library_classes = {cls for base in _EXTENSION_BASES for cls in base.__mro__}
    for cls in extension_class.__mro__:
        file_name = getattr(sys.modules.get(cls.__module__), "__file__", None)
        if cls in library_classes or is_built_in(cls) or cls.__module__ == "__main__":
            continue
        if not file_name or "<locals>" in cls.__qualname__:  # pickled by value
            continue
        if is_user_module(cls.__module__):
            sources = [_dump_definition(Path(file_name), cls.__qualname__.partition(".")[0])]
        else:  # an installed package, of whose code `compute_fingerprint` covers only the names
            sources = [path.read_bytes() for path in _list_package_files(cls.__module__)]
        yield blake2b(b"\0".join(sources), digest_size=16).hexdigest()


def _list_package_files(module_name: str) -> list[Path]:
    """The Python files of the top-level package of a module, or the file of a top-level module."""
    package = sys.modules[module_name.partition(".")[0]]
    directories = getattr(package, "__path__", ())
    paths = [path for directory in directories for path in Path(directory).rglob("*.py")]
    return sorted(path for path in paths or [Path(str(package.__file__))] if path.is_file())


def _dump_definition(path: Path, name: str) -> bytes:
    """The syntax trees of the top-level statements that `name` depends on, without comments."""
    try:
        statements = ast.parse(path.read_bytes()).body
    except OSError, SyntaxError, ValueError:  # a zip import, an extension module or an invalid edit
        return b""
    bound_names = {statement: _collect_bound_names(statement) for statement in statements}
    required_names, previous_count = {name}, 0
    selected: list[ast.stmt] = []
    while len(required_names) > previous_count:
        previous_count = len(required_names)
        selected = [node for node, names in bound_names.items() if names & required_names]
        required_names |= {
            node.id for root in selected for node in ast.walk(root) if isinstance(node, ast.Name)
        }
    selected.sort(key=lambda statement: sorted(bound_names[statement]))
    return "\n".join(map(_dump_statement, selected)).encode()


def _dump_statement(statement: ast.stmt) -> str:
    """The syntax tree without docstrings, and with the methods of each class sorted by name."""
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.body = [
                child
                for child in node.body
                if not (isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant))
            ]
        if isinstance(node, ast.ClassDef):
            node.body.sort(key=lambda child: getattr(child, "name", ""))
    return ast.dump(statement)


def _collect_bound_names(node: ast.AST) -> set[str]:
    """The module-level names that `node` binds."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Name(id=name, ctx=ast.Store()):
            return {name}
        case ast.alias(name=name, asname=alias):
            return {alias or name.partition(".")[0]}
    return {name for child in ast.iter_child_nodes(node) for name in _collect_bound_names(child)}
