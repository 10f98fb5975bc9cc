"""The `boundedbayes` command. Argument parsing and printing only.

A command is a function listed in `COMMANDS`. Its module uses `lazy import` for everything that
depends on NumPy, pandas or pydantic, so that `--help` loads none of them.
"""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from boundedbayes._core.errors import InputError
from boundedbayes._core.version import __version__
from boundedbayes.cli import confidence, fitting, regression, runs, scenarios, studies

COMMANDS: dict[str, Callable[..., None]] = {
    "run": runs.run_scenario,
    "list": scenarios.list_scenarios,
    "show": scenarios.show_scenario,
    "check": scenarios.check_scenario,
    "report": runs.rebuild_report,
    "export": runs.export_tables,
    "sweep": studies.run_sweep,
    "recover": studies.run_recovery,
    "power": studies.estimate_power,
    "confidence": confidence.analyze_confidence,
    "dashboard": runs.serve_dashboard,
    "regress": regression.regress_reports,
    "fit": fitting.fit_scenario,
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"boundedbayes {__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Simulate and fit populations of computation-limited Bayesian learners.

    To begin: boundedbayes run development
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 0 on success, 2 on bad input and 130 on Ctrl-C."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # `show > file` must write what `run` reads
    atexit.register(gc.freeze)  # skips the final garbage collection of every library's objects
    app = typer.Typer(
        callback=_handle_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, command in COMMANDS.items():
        app.command(name)(command)
    try:
        app(arguments, prog_name="boundedbayes")
    except (InputError, OSError, MemoryError) as error:
        print(
            f"error: {_format_error(error)}",
            *getattr(error, "__notes__", ()),
            sep="\n",
            file=sys.stderr,
        )
        sys.exit(2)


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer agents or trials, or list fewer columns under `record`."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
