"""The marker of a run that stopped before its end, and the errors that refuse such a run."""

from pathlib import Path

from pydantic import BaseModel

from boundedbayes._core.errors import InputError
from boundedbayes.storage.manifest import Manifest, validate_manifest_content

# Earlier releases reject this `kind`, and other programs find no `trials.parquet`.
INCOMPLETE_KIND = "incomplete-run"
INCOMPLETE_PREFIX = "incomplete-"
INCOMPLETE_DIRECTORY = "incomplete"
INCOMPLETE_KEY = "incomplete"  # of `RunFailure` in the manifest


class RunFailure(BaseModel, frozen=True):
    """Why a run stopped, and how far it got. A step is one trial of every agent."""

    cause: str
    completed_steps: int
    total_steps: int

    @property
    def description(self) -> str:
        return (
            f"It stopped after {self.completed_steps:,} of {self.total_steps:,} trials per agent. "
            f"Cause: {self.cause.rstrip('.')}."
        )


def parse_failure(directory: Path, manifest: Manifest) -> RunFailure | None:
    """The failure that `manifest` records, or None if its results are complete."""
    content = manifest.metadata.get(INCOMPLETE_KEY)
    return None if content is None else validate_manifest_content(RunFailure, directory, content)


def format_table_name(table_name: str, *, is_incomplete: bool) -> str:
    """The stem of a table's Parquet or CSV file."""
    return INCOMPLETE_PREFIX + table_name if is_incomplete else table_name


def reject_incomplete_directory(directory: Path, manifest: Manifest) -> None:
    """Raise `InputError` if `manifest` records a failure."""
    if failure := parse_failure(directory, manifest):
        raise InputError(
            f"{directory} holds an incomplete run. {failure.description} Run it again, or read "
            "its finished trials with `bb.load(path, allow_incomplete=True)`, or with "
            "--allow-incomplete for `export` and `report`."
        )


def reject_incomplete_result(source: object) -> None:
    """Raise `InputError` if `source` is the result of a run that stopped before its end."""
    if isinstance(failure := getattr(source, "incomplete", None), RunFailure):
        raise InputError(
            f"The run is incomplete. {failure.description} Run it again, or pass the finished "
            "trials as a table: `result.trials`, `result.judgments()` or "
            "`bb.participant_table(result)`."
        )
