"""Commands that run a scenario and use its results."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import boundedbayes as bb
from boundedbayes.cli import options
lazy from boundedbayes._core.signals import handle_signals
lazy from boundedbayes.storage.directory import REPORT_FILE, resolve_output_directory

_AllowIncompleteOption = Annotated[
    bool, typer.Option("--allow-incomplete", help="Use the finished trials of a run that failed.")
]


def run_scenario(
    scenario: options.ScenarioArgument,
    output_directory: options.OutputOption = None,
    seed: options.SeedOption = None,
    threads: options.ThreadsOption = None,
    assignments: options.SetOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Simulate a scenario, print a summary and write a results directory."""
    loaded_scenario = bb.load_scenario(
        scenario, seed=seed, overrides=options.parse_overrides(assignments)
    )
    with (
        resolve_output_directory(output_directory, loaded_scenario.name) as directory,
        # A job scheduler sends SIGTERM at its time limit. An exception saves the finished trials.
        handle_signals([signal.SIGTERM], lambda number: sys.exit(128 + number)),
    ):
        try:
            result = bb.run(loaded_scenario, threads=threads, out=directory, overwrite=overwrite)
        except (KeyboardInterrupt, SystemExit) as interrupt:
            for note in getattr(interrupt, "__notes__", ()):
                print(note, file=sys.stderr)
            raise
    print(result)
    print(f"\nResults: {directory}\nReport:  {directory / REPORT_FILE}")


def rebuild_report(
    directory: options.DirectoryArgument, allow_incomplete: _AllowIncompleteOption = False
) -> None:
    """Rebuild the report of a results directory."""
    print(f"Report: {bb.report(directory, allow_incomplete=allow_incomplete)}")


def export_tables(
    directory: options.DirectoryArgument,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Where to write. Default: DIR-csv.")
    ] = None,
    overwrite: options.OverwriteOption = False,
    allow_incomplete: _AllowIncompleteOption = False,
) -> None:
    """Write the tables of a results directory as CSV files."""
    csv_directory = bb.export(
        directory, out=output_directory, overwrite=overwrite, allow_incomplete=allow_incomplete
    )
    print(f"CSV files: {csv_directory}")


def serve_dashboard(
    scenario: options.ScenarioArgument,
    port: Annotated[int, typer.Option("--port", metavar="N", help="0 takes any free one.")] = 8765,
    seed: options.SeedOption = None,
    assignments: options.SetOption = None,
) -> None:
    """Watch a scenario run, on a live page served to this computer alone."""
    bb.dashboard(scenario, port=port, seed=seed, overrides=options.parse_overrides(assignments))
