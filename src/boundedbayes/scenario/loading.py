"""From a name, a file or a dict to a validated scenario."""

from collections.abc import Mapping
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.paths import resolve_user_path
from boundedbayes._core.validation import validate_arguments
from boundedbayes.config import serialization, yaml_parser
from boundedbayes.config.base import (
    Location,
    format_location,
    list_validation_errors,
    normalize_key,
)
from boundedbayes.config.limits import MAX_FILE_BYTES
from boundedbayes.scenario.overrides import apply_override
from boundedbayes.scenario.schema import Scenario

# Checking an argument's type must not validate the scenario again, nor build its schema again,
# as pydantic's `InstanceOf` does.
_INSTANCE_CHECK = GetPydanticSchema(lambda cls, _: core_schema.is_instance_schema(cls))
type ScenarioSource = Annotated[Scenario, _INSTANCE_CHECK] | Mapping[str, Any] | str | PathLike[str]


def bundled() -> dict[str, Path]:
    """The scenarios that come with the package, by name."""
    entries = [Path(str(entry)) for entry in files("boundedbayes.scenarios").iterdir()]
    return {path.stem: path for path in sorted(entries) if path.suffix == ".yaml"}


def locate_scenario(source: str | PathLike[str]) -> Path:
    """The file of this path or, failing that, of this bundled name."""
    if (path := resolve_user_path(source)).is_file():
        return path
    if str(source) in (scenarios := bundled()):
        return scenarios[str(source)]
    if (scenario_file := path / "scenario.yaml").is_file():
        raise InputError(f"{source} is a directory. To use its scenario, name {scenario_file}.")
    raise InputError(
        f"There is no file or bundled scenario {str(source)!r}. {suggest_name(source, scenarios)}"
    )


def parse_value(text: str) -> Any:
    """A value typed on the command line, read as it would be in a file."""
    return yaml_parser.parse_yaml(text, f"The value {text!r}")


@validate_arguments
def load_scenario(
    source: ScenarioSource,
    *,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Scenario:
    """Read and validate a scenario.

    Parameters
    ----------
    source
        A bundled name, a path, a dict or a `Scenario`.
    seed
        Replaces the scenario's seed.
    overrides
        Values by dotted key, such as ``{"task.trials": 10}``. In ``population.children.lam`` the
        cohort is given by name, by index from 0, or as ``*`` for all. None removes a key.
    """
    changes = dict(overrides or {}) | ({} if seed is None else {"seed": seed})
    if isinstance(source, Scenario) and not changes:
        return source
    path, content = None, b""
    data: Any
    if isinstance(source, str | PathLike):
        path = locate_scenario(source)
        content, data = _read_file(path)
    else:
        data = source.get_specified() if isinstance(source, Scenario) else dict(source)
    if any("." in key for key in changes):
        # A copy, so that an override changes only one of several YAML aliases.
        data = serialization.to_plain_data(data, resolved=False)
    for key, value in changes.items():
        apply_override(data, key, value)
    try:
        return Scenario.model_validate(data, context={"directory": path.parent if path else Path()})
    except ValidationError as error:
        lines = []
        for location, message in list_validation_errors(error)[:10]:
            prefixes = [format_location(location)] if location else []
            if path:
                line = f", line {yaml_parser.find_line_number(content, location)}"
                prefixes.insert(0, f"{source}{'' if _is_overridden(location, changes) else line}")
            lines.append(": ".join([*prefixes, message]))
        raise InputError("\n".join(lines)) from None


def _read_file(path: Path) -> tuple[bytes, dict[str, Any]]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: A scenario file may be {MAX_FILE_BYTES // 10**6} MB at most.")
    content = path.read_bytes()
    data = yaml_parser.parse_yaml(content, str(path))
    if not isinstance(data, dict):
        raise InputError(
            f"{path}: A scenario is a set of keys, such as `task:` and `population:`. "
            "`boundedbayes show bookbag` prints one to copy."
        )
    for location, _ in serialization.iterate_leaves(data):
        if location[-1:] == (serialization.PYTHON_ONLY,):
            raise InputError(
                f"{path}: {format_location(location[:-1])} was Python code, which a file "
                "cannot hold. Run the script that made this scenario."
            )
    if "name" not in map(normalize_key, data):
        data["name"] = path.stem
    return content, data


def _is_overridden(location: Location, changes: Mapping[str, Any]) -> bool:
    return any(normalize_key(key.split(".")[-1]) in location for key in changes)
