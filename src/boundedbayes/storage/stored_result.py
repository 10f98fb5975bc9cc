"""The base class that saves, loads and displays every kind of result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from boundedbayes._core.errors import InputError
from boundedbayes._core.formatting import DisplayBlock, format_blocks, format_blocks_html
from boundedbayes._core.validation import validate_arguments
from boundedbayes.storage.directory import (
    REPORT_FILE,
    PathLike,
    StagingDirectory,
    read_manifest,
    write_directory,
)
from boundedbayes.storage.manifest import Manifest, validate_manifest_content

__all__ = ["DisplayBlock", "StoredResult", "parse_metadata"]


class StoredResult(ABC):
    """A result that has a directory format, an HTML report and a printed form.

    A subclass sets `KIND` and implements the abstract methods.
    """

    KIND: ClassVar[str]
    """The manifest's ``kind``, by which `boundedbayes.load` selects the class."""
    LOAD_OPTIONS: ClassVar[tuple[str, ...]] = ()
    """The keyword arguments that `_read_files` takes."""

    @classmethod
    @abstractmethod
    def _list_file_names(cls) -> Sequence[str]:
        """The files that `_write_files` always writes."""

    @abstractmethod
    def _write_files(self, staging: StagingDirectory) -> None:
        """Write the tables, and set the manifest's metadata.

        It may also write `REPORT_FILE`, to share one pass over the tables with the report.
        """

    @classmethod
    @abstractmethod
    def _read_files(cls, directory: Path, manifest: Manifest, **options: Any) -> Self:
        """Read the result that `_write_files` wrote."""

    @abstractmethod
    def _list_display_blocks(self) -> Sequence[DisplayBlock]:
        """The heading, then the paragraphs and tables of the printed form, in order."""

    @abstractmethod
    def html(self) -> str:
        """The report, as one self-contained page."""

    @validate_arguments
    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write a directory that `load` opens, atomically, and return its path.

        Parameters
        ----------
        path
            The output directory.
        overwrite
            Allow a non-empty directory: replace earlier results of the same kind, and keep any
            other files.
        """
        with self._stage_save(path, overwrite=overwrite) as staging:
            self._write_directory(staging)
        return Path(path).expanduser()

    def _stage_save(
        self, path: PathLike, *, overwrite: bool
    ) -> AbstractContextManager[StagingDirectory | None]:
        """`_stage_directory`, for a subclass whose manifest `kind` depends on the instance."""
        return self._stage_directory(path, overwrite=overwrite)

    @classmethod
    def _stage_directory(
        cls, path: PathLike | None, *, overwrite: bool
    ) -> AbstractContextManager[StagingDirectory | None]:
        """Lock and validate `path`, unless it is None. Compute the result inside the block."""
        if path is None:
            return nullcontext()
        names = [*cls._list_file_names(), REPORT_FILE]
        return write_directory(path, kind=cls.KIND, file_names=names, overwrite=overwrite)

    def _write_directory(self, staging: StagingDirectory | None) -> None:
        """Write the tables and the report to `staging`, unless it is None."""
        if staging is None:
            return
        self._write_files(staging)
        if not (staging / REPORT_FILE).exists():
            staging.write_text(REPORT_FILE, self.html())

    @classmethod
    def _load_directory(cls, directory: Path, **options: Any) -> Self:
        if unsupported_options := sorted(options.keys() - cls.LOAD_OPTIONS):
            raise InputError(
                f"{directory} holds a {cls.KIND}, to which `{unsupported_options[0]}` does not "
                "apply. Omit that argument."
            )
        manifest = read_manifest(directory, allow_incomplete=True)  # `load` checks the opt-in
        return cls._read_files(directory, manifest, **options)

    @classmethod
    def _rebuild_report(cls, directory: Path) -> str:
        """Render the report of a stored result, in bounded memory if it can be loaded lazily."""
        options = {"lazy": True} if "lazy" in cls.LOAD_OPTIONS else {}
        return cls._load_directory(directory, **options).html()

    def __repr__(self) -> str:
        return format_blocks(self._list_display_blocks())

    def _repr_html_(self) -> str:
        return format_blocks_html(self._list_display_blocks())


def parse_metadata[M: BaseModel](model: type[M], directory: Path, manifest: Manifest) -> M:
    """The manifest's metadata, validated as `model`."""
    return validate_manifest_content(model, directory, manifest.metadata)
