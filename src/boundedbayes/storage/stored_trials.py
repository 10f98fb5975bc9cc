"""Locate and validate the trials table of an output directory, for readers of data files."""

import json
from pathlib import Path
from typing import NamedTuple

from boundedbayes.storage.directory import has_unfinished_output, read_manifest
from boundedbayes.storage.incomplete import INCOMPLETE_PREFIX, reject_incomplete_directory
from boundedbayes.storage.manifest import MANIFEST_FILE, parse_manifest


class DataPath(NamedTuple):
    """The file or directory to read, and whether it is the trials table of a simulation."""

    path: Path
    is_simulated: bool


def resolve_data_path(path: Path) -> DataPath:
    """The trials table if `path` is a results directory or its CSV export, and otherwise `path`.

    Raises `InputError` for a directory that `load` refuses, and for a trials table whose
    directory has a newer format version or an incomplete run.
    """
    if path.is_dir():
        if _has_manifest(path) or has_unfinished_output(path):
            read_manifest(path)
        if (path / "trials.parquet").exists():
            path /= "trials.parquet"
        elif (path / "trials.csv").exists() and (path / "agents.csv").exists():
            path /= "trials.csv"
    if path.stem.removeprefix(INCOMPLETE_PREFIX) != "trials" or not _has_manifest(path.parent):
        return DataPath(path, is_simulated=False)
    reject_incomplete_directory(path.parent, parse_manifest(path.parent))
    return DataPath(path, path.with_stem("agents").exists())


def _has_manifest(directory: Path) -> bool:
    """Whether `directory` has a manifest, as opposed to another program's `run.json`."""
    try:
        content = json.loads((directory / MANIFEST_FILE).read_bytes())
    except FileNotFoundError, ValueError, RecursionError:
        return False
    return isinstance(content, dict) and "format_version" in content
