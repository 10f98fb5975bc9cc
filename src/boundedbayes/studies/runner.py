"""Run a study in a directory: start or resume it, execute the missing runs, and write the files."""

import secrets
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from boundedbayes._core.errors import InputError
from boundedbayes._core.paths import resolve_user_path
from boundedbayes._core.progress import show_progress
from boundedbayes.execution.checkpoint_store import CheckpointStore, open_checkpoint_store
from boundedbayes.execution.executors import MAX_JOBS, open_executor
from boundedbayes.execution.scheduler import schedule_runs
from boundedbayes.execution.worker import FAILURES_TABLE
from boundedbayes.storage.directory import (
    CHECKPOINT_FILE,
    REPORT_FILE,
    PathLike,
    read_manifest,
    reserve_directory,
    stage_output,
    validate_destination,
)
from boundedbayes.storage.manifest import MANIFEST_FILE, create_corruption_error
from boundedbayes.studies.merging import merge_table
from boundedbayes.studies.plan import StudyPlan, validate_count
from boundedbayes.studies.study import Study, StudyMetadata


def run_study[S: Study](
    plan: StudyPlan[S],
    *,
    out: PathLike | None,
    jobs: int | None,
    scheduler: Any,
    overwrite: bool,
    progress: bool,
) -> S:
    """Run `plan`, with the options of `sweep`.

    Without `out`, the study is in a temporary directory that is deleted with the returned object.
    """
    job_count = None if jobs is None else validate_count("jobs", jobs, MAX_JOBS)
    plan.validate_runs()
    directory = resolve_user_path(out) if out else Path(tempfile.mkdtemp(prefix="boundedbayes-"))
    runner = _StudyRunner(
        plan=plan,
        directory=directory,
        is_temporary=not out,
        job_count=job_count,
        scheduler=scheduler,
        overwrite=overwrite,
        shows_progress=progress,
    )
    try:
        with reserve_directory(directory):
            runner.validate_directory()
            if not runner.can_reuse_results():
                runner.complete_study()
            study = runner.open_study()
    except BaseException as error:
        if runner.is_temporary:
            shutil.rmtree(directory, ignore_errors=True)
        elif not isinstance(error, InputError) and runner.checkpoint_path.exists():
            error.add_note(f"Finished runs are kept in {directory}. The same call resumes.")
        raise
    if runner.is_temporary:
        weakref.finalize(study, shutil.rmtree, directory, ignore_errors=True)
    study._warn_about_failures()
    return study


@dataclass(kw_only=True)
class _StudyRunner[S: Study]:
    """The steps of `run_study`. Each needs the lock on `directory`."""

    plan: StudyPlan[S]
    directory: Path
    is_temporary: bool
    job_count: int | None
    scheduler: Any
    overwrite: bool
    shows_progress: bool

    @property
    def checkpoint_path(self) -> Path:
        return self.directory / CHECKPOINT_FILE

    @property
    def has_manifest(self) -> bool:
        return (self.directory / MANIFEST_FILE).exists()

    def open_study(self) -> S:
        return self.plan.study_class._from_manifest(self.directory, read_manifest(self.directory))

    def validate_directory(self) -> None:
        study_class = self.plan.study_class
        file_names = [*study_class._list_file_names(), REPORT_FILE]
        may_have_content = self.overwrite or self.has_manifest or self.checkpoint_path.exists()
        validate_destination(self.directory, study_class.KIND, file_names, may_have_content)

    def can_reuse_results(self) -> bool:
        """Whether the directory holds every run of this study. Raises if it holds another."""
        if self.overwrite or not self.has_manifest:
            return False
        stored_metadata = self.open_study().metadata
        if self.checkpoint_path.exists():
            with open_checkpoint_store(self.checkpoint_path) as store:
                metadata = self._read_checkpoint_metadata(store)
            if metadata and metadata.fingerprints != stored_metadata.fingerprints:
                return False  # an unfinished replacement, which `complete_study` validates
        self._require_same_study(stored_metadata)
        if stored_metadata.failure_count:
            return False
        # A checkpoint remains if its process was killed just after committing the results.
        self.checkpoint_path.unlink(missing_ok=True)
        return True

    def complete_study(self) -> None:
        with open_checkpoint_store(self.checkpoint_path) as store:
            metadata = self._start_or_resume(store)
            self._execute_missing_runs(store, metadata)
            metadata.failure_count = store.count_runs(failed=True)
            if metadata.failure_count == metadata.run_count:
                first_error = next(store.read_batches(FAILURES_TABLE)).rows["error"][0]
                raise InputError(f"Every run failed. The first: {first_error}")
            self._write_results(store, metadata)
        # After failures the checkpoint is kept, so that the same command retries only those runs.
        if not metadata.failure_count:
            self.checkpoint_path.unlink()

    def _start_or_resume(self, store: CheckpointStore) -> StudyMetadata:
        metadata = self._read_checkpoint_metadata(store)
        if metadata and not (self.overwrite and self.plan.list_differences(metadata)):
            self._require_same_study(metadata)
            store.delete_failures()
            return metadata
        is_retry = self.has_manifest and not self.overwrite
        default_seed = self.open_study().seed if is_retry else secrets.randbits(32)
        metadata = self.plan.build_metadata(default_seed)
        store.start_study(metadata.model_dump_json())
        return metadata

    def _execute_missing_runs(self, store: CheckpointStore, metadata: StudyMetadata) -> None:
        missing_count = metadata.run_count - store.count_runs(failed=False)
        if not missing_count:
            return
        runs = self.plan.iterate_missing_runs(metadata.seed, store)
        with (
            open_executor(self.job_count, self.scheduler) as executor,
            show_progress(
                metadata.name, missing_count, unit="runs", enabled=self.shows_progress
            ) as advance_progress,
        ):
            for outcomes in schedule_runs(executor, runs, missing_count):
                store.add_outcomes(outcomes)
                if advance_progress:
                    advance_progress(len(outcomes))

    def _write_results(self, store: CheckpointStore, metadata: StudyMetadata) -> None:
        study_class = self.plan.study_class
        with stage_output(self.directory, study_class.KIND) as staging:
            metadata.row_counts = {
                name: merge_table(store, name, self.plan.grid, staging / f"{name}.parquet")
                for name in study_class._list_table_names()
            }
            staging.metadata = metadata.model_dump()
            if not self.is_temporary:
                study_class(staging.path, metadata)._write_directory(staging)

    def _read_checkpoint_metadata(self, store: CheckpointStore) -> StudyMetadata | None:
        metadata_json = store.read_metadata()
        try:
            return StudyMetadata.model_validate_json(metadata_json) if metadata_json else None
        except ValidationError:
            raise create_corruption_error(
                self.directory, f"{CHECKPOINT_FILE} has no valid study metadata"
            ) from None

    def _require_same_study(self, stored_metadata: StudyMetadata) -> None:
        if differences := self.plan.list_differences(stored_metadata):
            raise InputError(
                f"{self.directory} holds runs with a different "
                f"{' and a different '.join(differences)}, which are never mixed with new runs. "
                "Choose another directory, or replace them with --overwrite "
                "(overwrite=True in Python)."
            )
