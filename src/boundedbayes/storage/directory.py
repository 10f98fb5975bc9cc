"""Atomic, locked writes of output directories.

Files are written to a hidden staging directory inside the destination. Renaming it from `_STAGING`
to `_COMMITTED` is the commit point: before it the previous results are unmodified, and after it
any process can finish moving the new files into the destination.
"""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from boundedbayes._core.errors import InputError
from boundedbayes._core.paths import create_path_error, resolve_user_path
from boundedbayes._core.validation import validate_arguments
from boundedbayes.storage.incomplete import (
    INCOMPLETE_DIRECTORY,
    INCOMPLETE_KIND,
    reject_incomplete_directory,
)
from boundedbayes.storage.manifest import (
    MANIFEST_FILE,
    Manifest,
    create_corruption_error,
    create_manifest,
    list_tracked_files,
    parse_manifest,
)

REPORT_FILE = "report.html"
CHECKPOINT_FILE = "unfinished.sqlite"  # the completed runs of a resumable study
_LOCK_FILE = ".boundedbayes-lock"
_STAGING = ".boundedbayes-writing"
_COMMITTED = ".boundedbayes-ready"
_IGNORED_ENTRIES = {_LOCK_FILE, _STAGING, _COMMITTED, ".DS_Store"}
_DISK_FULL_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_LOCK_UNSUPPORTED_ERRNOS = {errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}
_RECOVERY_TIMEOUT_SECONDS = 5

type PathLike = str | os.PathLike[str]


@dataclass
class StagingDirectory:
    """Uncommitted output: write files to ``staging / name``, and JSON values to `metadata`."""

    path: Path
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def destination(self) -> Path:
        """The directory that receives the files on commit."""
        return self.path.parent

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def write_text(self, name: str, text: str) -> None:
        (self / name).write_text(text, encoding="utf-8")


@contextmanager
@validate_arguments
def write_directory(
    path: PathLike, *, kind: str, file_names: Iterable[str] = (), overwrite: bool = False
) -> Iterator[StagingDirectory]:
    """Write a directory atomically. Compute inside the block, so that validation comes first.

    Parameters
    ----------
    path
        The destination. If it does not exist it is created, and removed if the block raises.
    kind
        The manifest's ``kind``, such as ``"run"`` or ``"fit"``. One kind never replaces another.
    names
        The files that the block will write, to detect a conflict with a user's file early.
    overwrite
        Allow a non-empty directory. Only the files that its manifest lists are deleted.
    """
    directory = resolve_user_path(path)
    with reserve_directory(directory):
        validate_destination(directory, kind, file_names, overwrite)
        with stage_output(directory, kind) as staging:
            yield staging


@contextmanager
def stage_output(directory: Path, kind: str) -> Iterator[StagingDirectory]:
    """Replace the results in a locked `directory` with the files that the block writes."""
    staging = StagingDirectory(directory / _STAGING)
    staging.path.mkdir()
    yield staging
    _commit_output(staging, kind)


@contextmanager
def reserve_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`. If the block raises, remove the directory if it is new and empty."""
    is_new = not directory.exists()
    try:
        with lock_directory(directory):
            yield
    except BaseException as error:
        if is_new:
            with suppress(OSError):
                directory.rmdir()
        if isinstance(error, OSError) and error.errno and error.errno in _DISK_FULL_ERRNOS:
            hint = "Free some space, write less, or choose a directory on another disk"
            message = f"{os.strerror(error.errno)}. {hint}"
            raise OSError(error.errno, message, str(directory)) from error
        raise


@contextmanager
def lock_directory(directory: Path, *, timeout: float = 0) -> Iterator[None]:
    """Create `directory` and hold its write lock, which the OS releases if the process dies."""
    _create_writable_directory(directory)
    locked_error = InputError(
        f"Another run is writing to {directory}. Wait for it, or choose another directory."
    )
    had_lock_file = (directory / _LOCK_FILE).exists()
    try:
        lock = FileLock(directory / _LOCK_FILE).acquire(timeout=timeout)
    except Timeout:
        raise locked_error from None
    except OSError as error:
        if error.errno not in _LOCK_UNSUPPORTED_ERRNOS:
            raise
        if not had_lock_file:  # otherwise a host that supports locks may hold it
            (directory / _LOCK_FILE).unlink(missing_ok=True)
        raise InputError(
            f"Cannot lock {directory} against concurrent runs: its file system does not support "
            f"file locks ({error.strerror}), as on some network mounts. Write to a local disk with "
            "--out (out= in Python) and copy the results afterwards, or mount it with locking."
        ) from error
    with lock:
        if not (directory / _LOCK_FILE).exists():  # unlinked by its last holder during acquisition
            raise locked_error
        try:
            shutil.rmtree(directory / _STAGING, ignore_errors=True)  # left by a killed process
            _install_committed_files(directory)
            yield
        finally:
            shutil.rmtree(directory / _STAGING, ignore_errors=True)
            with suppress(OSError):  # Windows cannot delete an open file; filelock does it there
                (directory / _LOCK_FILE).unlink()


def replace_text(directory: Path, name: str, text: str) -> None:
    """Atomically replace one file of a locked `directory`."""
    staging = StagingDirectory(directory / _STAGING)
    staging.path.mkdir(exist_ok=True)
    staging.write_text(name, text)
    (staging / name).replace(directory / name)


@contextmanager
def resolve_output_directory(path: PathLike | None, name: str) -> Iterator[Path]:
    """Yield `path`, or a new directory ``results/NAME-001`` that is removed if it stays empty."""
    if path is not None:
        yield resolve_user_path(path)
        return
    stem = re.sub(r"[^\w]+", "-", name).strip("-")[:50] or "run"
    Path("results").mkdir(exist_ok=True)
    for suffix in count(1):
        directory = Path("results", f"{stem}-{suffix:03}")
        with suppress(FileExistsError):
            directory.mkdir()
            break
    try:
        yield directory
    finally:
        with suppress(OSError):
            directory.rmdir()


def resolve_results_directory(directory: Path) -> Path:
    """`directory`, or its subdirectory for an incomplete run if it has no other results."""
    subdirectory = directory / INCOMPLETE_DIRECTORY
    has_results = any((directory / name).exists() for name in (MANIFEST_FILE, _COMMITTED))
    return directory if has_results or not (subdirectory / MANIFEST_FILE).exists() else subdirectory


def has_unfinished_output(directory: Path) -> bool:
    """Whether `directory` has the output of a run that is in progress, failed or was killed."""
    names = (_STAGING, _COMMITTED, CHECKPOINT_FILE, f"{INCOMPLETE_DIRECTORY}/{MANIFEST_FILE}")
    return any((directory / name).exists() for name in names)


def read_manifest(directory: Path, *, allow_incomplete: bool = False) -> Manifest:
    """Read the manifest of a committed directory, and check the size of each table it lists."""
    if (directory / _COMMITTED).exists():
        with lock_directory(directory, timeout=_RECOVERY_TIMEOUT_SECONDS):
            pass  # acquiring the lock completes an interrupted commit
    _require_manifest(directory)
    manifest = parse_manifest(directory)
    if not allow_incomplete:
        reject_incomplete_directory(directory, manifest)
    for name, expected_size in manifest.files.items():
        if not name.endswith(".parquet"):
            continue
        if not (directory / name).is_file():
            raise create_corruption_error(directory, f"{name} is missing")
        if (size := (directory / name).stat().st_size) != expected_size:
            raise create_corruption_error(
                directory, f"{name} has {size:,} bytes, but was written with {expected_size:,}"
            )
    return manifest


def validate_destination(
    directory: Path, kind: str, file_names: Iterable[str], overwrite: bool
) -> None:
    """Raise `InputError` unless `file_names`, of this `kind`, may be written to `directory`."""
    if not overwrite and not all(map(_is_replaceable, directory.iterdir())):
        raise InputError(
            f"{directory} is not empty. Choose another directory, or replace the results in it "
            "with --overwrite (overwrite=True in Python)."
        )
    if (directory / MANIFEST_FILE).exists():
        existing_kind = parse_manifest(directory).kind
        if existing_kind != kind:
            raise InputError(
                f"{directory} holds output of kind {existing_kind!r}, which output of kind "
                f"{kind!r} cannot replace. Choose another directory."
            )
    tracked_files = list_tracked_files(directory)
    for name in file_names:
        path = directory / name
        if path.is_dir() or (name not in tracked_files and path.exists()):
            raise InputError(
                f"{path} is not part of earlier results, so it will not be replaced. "
                "Move it, or choose another directory."
            )


def delete_incomplete_run(directory: Path) -> None:
    """Delete the incomplete run inside `directory`, if any. Files that it does not list stay."""
    subdirectory = directory / INCOMPLETE_DIRECTORY
    if not _is_replaceable(subdirectory):
        return
    with suppress(OSError, InputError):  # the new results are already committed
        with lock_directory(subdirectory):
            for name in sorted(list_tracked_files(subdirectory), key=MANIFEST_FILE.__eq__):
                (subdirectory / name).unlink(missing_ok=True)
        subdirectory.rmdir()


def _is_replaceable(entry: Path) -> bool:
    """Whether a directory entry is internal, or an incomplete run that a rerun supersedes."""
    if entry.name != INCOMPLETE_DIRECTORY or not entry.is_dir():
        return entry.name in _IGNORED_ENTRIES
    if not (entry / MANIFEST_FILE).exists():
        return has_unfinished_output(entry)  # killed while it was being saved
    with suppress(InputError):
        return parse_manifest(entry).kind == INCOMPLETE_KIND
    return False


def _create_writable_directory(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Specify a directory for the results.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in _DISK_FULL_ERRNOS:
            raise
        raise create_path_error(directory, error) from None
    if not os.access(directory, os.W_OK):
        raise InputError(f"{directory} is read-only. Choose a writable directory.")


def _require_manifest(directory: Path) -> None:
    if not directory.is_dir():
        problem = "is a file" if directory.exists() else "does not exist"
        raise InputError(
            f"{directory} {problem}. Specify a results directory, which contains {MANIFEST_FILE}."
        )
    if (directory / MANIFEST_FILE).exists():
        return
    if (directory / CHECKPOINT_FILE).exists():
        raise InputError(
            f"The runs in {directory} are unfinished: they are in progress, or were interrupted. "
            "Wait for them, or run the same command again to resume."
        )
    if (subdirectory := resolve_results_directory(directory)) != directory:
        read_manifest(subdirectory)  # raises the error for an incomplete run
    if (directory / _STAGING).exists():
        raise InputError(
            f"{directory} holds no finished results: its run is in progress, or was killed. "
            "Wait for it, or run it again."
        )
    raise InputError(f"{directory} is not a results directory: it has no {MANIFEST_FILE}.")


def _commit_output(staging: StagingDirectory, kind: str) -> None:
    directory = staging.destination
    file_sizes = {path.name: path.stat().st_size for path in sorted(staging.path.iterdir())}
    validate_destination(directory, kind, file_sizes, overwrite=True)
    manifest = create_manifest(kind, file_sizes, staging.metadata)
    staging.write_text(MANIFEST_FILE, manifest.model_dump_json(indent=2) + "\n")
    if list_tracked_files(directory):  # flush the new results before deleting the previous ones
        for path in staging.path.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
    staging.path.rename(directory / _COMMITTED)
    _install_committed_files(directory)


def _install_committed_files(directory: Path) -> None:
    """Move committed files into `directory`, manifest last. Idempotent after any interruption."""
    committed = directory / _COMMITTED
    if not committed.exists():
        return
    if (committed / MANIFEST_FILE).exists():
        for name in list_tracked_files(directory) - {MANIFEST_FILE}:
            (directory / name).unlink(missing_ok=True)
        (directory / MANIFEST_FILE).unlink(missing_ok=True)
        for path in sorted(committed.iterdir(), key=lambda path: path.name == MANIFEST_FILE):
            path.replace(directory / path.name)
    committed.rmdir()
