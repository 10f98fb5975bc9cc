"""Write a run directory in one pass over `trials`, from tables or from a running simulation."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from boundedbayes._core.signals import defer_interrupts
from boundedbayes.results.metadata import SCENARIO_FILE, RunMetadata, get_table_file
from boundedbayes.results.report_data import compute_report_data
from boundedbayes.results.summary import list_extension_means
from boundedbayes.storage.directory import REPORT_FILE, StagingDirectory
from boundedbayes.storage.parquet import TableWriter
lazy from boundedbayes.results import run_report
lazy from boundedbayes.simulation.engine import Simulation

_NULLABLE_COLUMNS = ("age",)


def write_run(
    staging: StagingDirectory,
    get_batches: Callable[[str], Iterable[pd.DataFrame]],
    metadata: RunMetadata,
) -> None:
    """Write a run that has stopped. `get_batches` takes the name of a table."""
    with _open_table_writers(staging, is_incomplete=bool(metadata.incomplete)) as (
        trial_writer,
        stimulus_writer,
    ):

        def write_trials() -> Iterator[pd.DataFrame]:
            for batch in get_batches("trials"):
                trial_writer.write(batch)
                yield batch

        report_data = compute_report_data(
            write_trials(),
            lambda: get_batches("agents"),
            metadata.row_count,
            metadata.extension_means,
        )
        for batch in get_batches("stimuli"):
            stimulus_writer.write(batch)
    write_agents_and_metadata(staging, get_batches("agents"), metadata)
    staging.write_text(REPORT_FILE, run_report.render_report(metadata, report_data))


def stream_simulation(staging: StagingDirectory, simulation: Simulation) -> pd.DataFrame:
    """Run a simulation that retains no rows, write each batch, and return the summary."""
    with _open_table_writers(staging, is_incomplete=False) as (trial_writer, stimulus_writer):

        def write_trials() -> Iterator[pd.DataFrame]:
            for trial_batch, stimulus_batch in simulation.iterate_batches():
                with defer_interrupts():  # so that both tables end at the same row
                    trial_writer.write(trial_batch)
                    stimulus_writer.write(stimulus_batch)
                yield trial_batch

        report_data = compute_report_data(
            write_trials(),
            simulation.iterate_agent_batches,
            simulation.total_rows,
            list_extension_means(simulation.scenario),
        )
    row_count = int(report_data.summary["trials"].sum())
    metadata = RunMetadata.from_scenario(
        simulation.scenario, simulation.agent_count, row_count, simulation.collect_diagnostics()
    )
    write_agents_and_metadata(staging, simulation.iterate_agent_batches(), metadata)
    staging.write_text(REPORT_FILE, run_report.render_report(metadata, report_data))
    return report_data.summary


@contextmanager
def _open_table_writers(
    staging: StagingDirectory, *, is_incomplete: bool
) -> Iterator[tuple[TableWriter, TableWriter]]:
    """Yield the writers of `trials` and `stimuli`."""
    trial_path, stimulus_path = (
        staging / get_table_file(name, is_incomplete=is_incomplete)
        for name in ("trials", "stimuli")
    )
    with (
        TableWriter(trial_path, nullable=_NULLABLE_COLUMNS) as trial_writer,
        TableWriter(stimulus_path, nullable=_NULLABLE_COLUMNS) as stimulus_writer,
    ):
        yield trial_writer, stimulus_writer


def write_batches(path: Path, batches: Iterable[pd.DataFrame]) -> None:
    """Write the batches of `trials` or `stimuli` as one file."""
    with TableWriter(path, nullable=_NULLABLE_COLUMNS) as writer:
        for batch in batches:
            writer.write(batch)


def write_agents_and_metadata(
    staging: StagingDirectory, agent_batches: Iterable[pd.DataFrame], metadata: RunMetadata
) -> None:
    file_name = get_table_file("agents", is_incomplete=bool(metadata.incomplete))
    with TableWriter(staging / file_name) as writer:
        for batch in agent_batches:
            writer.write(batch)
    staging.write_text(SCENARIO_FILE, metadata.scenario_yaml)
    staging.metadata = metadata.model_dump()
