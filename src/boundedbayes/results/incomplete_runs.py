"""Save the finished trials of a run that failed, in a subdirectory of its output directory."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from boundedbayes._core.errors import InputError
from boundedbayes._core.signals import defer_interrupts
from boundedbayes.results.metadata import TABLE_FILES, RunMetadata, describe_failure, get_table_file
from boundedbayes.results.reading import RunReader
from boundedbayes.results.result import Result, SavedResult
from boundedbayes.results.writing import write_agents_and_metadata, write_batches
from boundedbayes.simulation.engine import Simulation
from boundedbayes.storage import parquet
from boundedbayes.storage.directory import StagingDirectory, read_manifest, write_directory
from boundedbayes.storage.incomplete import INCOMPLETE_DIRECTORY, INCOMPLETE_KIND

_ROW_TABLES = ("trials", "stimuli")


def save_finished_trials(
    staging: StagingDirectory, simulation: Simulation, error: BaseException
) -> None:
    """Save the completed steps of `simulation`, and add their location to `error`.

    `staging` belongs to the failed run, and is never committed.
    """
    if not simulation.step_end_rows[-1]:
        return
    directory = staging.destination / INCOMPLETE_DIRECTORY
    try:
        with defer_interrupts(discard=True):  # the run is already stopping
            step_count = _write_incomplete_run(directory, staging, simulation, error)
    except (InputError, OSError, MemoryError) as save_error:
        cause = str(save_error) or type(save_error).__name__
        _extend_message(error, f"The finished trials could not be saved: {cause}")
        return
    _extend_message(
        error,
        f"The first {step_count:,} of {simulation.total_steps:,} trials per agent are saved in "
        f"{directory}, marked incomplete. Read them with "
        f"bb.load({str(directory)!r}, allow_incomplete=True).",
    )
    if isinstance(error, InputError) and not simulation.keeps_tables:
        manifest = read_manifest(directory, allow_incomplete=True)
        error.result = SavedResult(RunReader(directory, manifest))


def _write_incomplete_run(
    directory: Path, staging: StagingDirectory, simulation: Simulation, error: BaseException
) -> int:
    """Return the number of steps written. No report is rendered, so that Ctrl-C exits quickly."""
    step_count = simulation.completed_steps
    with write_directory(directory, kind=INCOMPLETE_KIND, overwrite=True) as output:
        paths = {name: output / get_table_file(name, is_incomplete=True) for name in _ROW_TABLES}
        if simulation.keeps_tables:
            result = Result.from_simulation(simulation)
            for name, path in paths.items():
                write_batches(path, result.pieces(name))
            row_count = len(result.trials)
        else:
            staged_paths = {name: staging / TABLE_FILES[name] for name in _ROW_TABLES}
            written_count = min(map(parquet.read_row_count, staged_paths.values()))
            step_count = bisect_right(simulation.step_end_rows, written_count) - 1
            row_count = simulation.step_end_rows[step_count]
            for name, path in paths.items():
                _move_first_rows(staged_paths[name], path, row_count)
        failure = describe_failure(simulation, error).model_copy(
            update={"completed_steps": step_count}
        )
        metadata = RunMetadata.from_scenario(
            simulation.scenario,
            simulation.agent_count,
            row_count,
            simulation.collect_diagnostics(),
            failure,
        )
        write_agents_and_metadata(output, simulation.iterate_agent_batches(), metadata)
    return step_count


def _move_first_rows(source: Path, destination: Path, row_count: int) -> None:
    """Rename a table, or copy `row_count` rows of it if it ends with an unfinished step."""
    if parquet.read_row_count(source) == row_count:
        source.replace(destination)
    else:
        write_batches(destination, _truncate_batches(parquet.read_batches(source), row_count))


def _truncate_batches(batches: Iterable[pd.DataFrame], row_count: int) -> Iterator[pd.DataFrame]:
    for batch in batches:
        yield batch.iloc[:row_count]
        if (row_count := row_count - len(batch)) <= 0:
            return


def _extend_message(error: BaseException, text: str) -> None:
    if isinstance(error, InputError):
        error.args = (f"{error}\n{text}",)
    else:
        error.add_note(text)
