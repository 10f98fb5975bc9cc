"""`run.json`: the kind, format version, file list and metadata of a results directory."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version as get_package_version
from pathlib import Path
from platform import python_version
from typing import Annotated, Any
from uuid import uuid4

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from boundedbayes._core.errors import InputError
from boundedbayes._core.version import __version__

FORMAT_VERSION = 1
MANIFEST_FILE = "run.json"
_RECORDED_PACKAGES = ("numpy", "pandas", "pyarrow", "mesa")

# Listed files are deleted on overwrite, so a name must not resolve outside the directory.
type _FileName = Annotated[str, StringConstraints(pattern=r"^[^./\\][^/\\:]*$")]


class Manifest(BaseModel, extra="allow"):
    """The contents of `run.json`. Keys specific to one `kind` are in `metadata`."""

    format_version: int
    kind: str
    id: str = Field(default_factory=lambda: uuid4().hex)
    created: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    versions: dict[str, str]
    files: dict[_FileName, int]  # the size in bytes of every file that was written

    @property
    def metadata(self) -> dict[str, Any]:
        return self.model_extra or {}


def create_manifest(kind: str, file_sizes: dict[str, int], metadata: Mapping[str, Any]) -> Manifest:
    """A manifest with a new ID, the current time and the installed package versions."""
    versions = {"boundedbayes": __version__, "python": python_version()}
    versions |= {package: get_package_version(package) for package in _RECORDED_PACKAGES}
    return Manifest(
        format_version=FORMAT_VERSION, kind=kind, versions=versions, files=file_sizes, **metadata
    )


def parse_manifest(directory: Path) -> Manifest:
    """Parse and validate `run.json`, without checking the files that it lists."""
    try:
        content = json.loads((directory / MANIFEST_FILE).read_bytes())
    except ValueError, RecursionError:
        raise create_corruption_error(directory, f"{MANIFEST_FILE} is not valid JSON") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{directory} has results format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that boundedbayes {__version__} reads. Upgrade boundedbayes."
        )
    return validate_manifest_content(Manifest, directory, content)


def validate_manifest_content[M: BaseModel](model: type[M], directory: Path, content: object) -> M:
    """Validate `content` as `model`, reporting the first invalid key as corruption."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        key, *_ = error.errors()[0]["loc"] or ["content"]
        raise create_corruption_error(directory, f"{MANIFEST_FILE} has no valid {key!r}") from None


def list_tracked_files(directory: Path) -> set[str]:
    """The manifest and the files that it lists; empty if `directory` has no manifest."""
    if not (directory / MANIFEST_FILE).exists():
        return set()
    return {MANIFEST_FILE, *parse_manifest(directory).files}


def create_corruption_error(directory: Path, problem: str) -> InputError:
    """The error for a results directory whose contents differ from what was written."""
    return InputError(
        f"The results in {directory} are corrupt: {problem}. "
        "Restore them from a backup, or run the scenario again into a new directory."
    )
