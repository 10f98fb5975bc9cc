"""Commands that run a scenario many times."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import boundedbayes as bb
from boundedbayes._core.errors import InputError
from boundedbayes.cli import options
lazy from boundedbayes.scenario import parse_value
lazy from boundedbayes.storage.directory import (
    CHECKPOINT_FILE,
    REPORT_FILE,
    resolve_output_directory,
)
lazy from boundedbayes.studies.study import FailedRunsWarning, Study

JobsOption = Annotated[
    int | None,
    typer.Option("--jobs", metavar="N", min=1, help="Worker processes. Default: one per core."),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's cluster."),
]
ResponsesOption = Annotated[
    str | None,
    typer.Option(
        "--responses",
        metavar="KIND",
        help="Fit `reports` or `choices`. Default: reports, if they have noise.",
    ),
]


def run_sweep(
    scenario: options.ScenarioArgument,
    variations: Annotated[
        list[str] | None,
        typer.Option(
            "--vary", metavar="KEY=A,B", help="Values to try: task.trials=5,10. Repeatable."
        ),
    ] = None,
    replicates: Annotated[
        int, typer.Option("--replicates", metavar="N", min=1, help="Runs of each combination.")
    ] = 1,
    output_directory: options.OutputOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    seed: options.SeedOption = None,
    assignments: options.SetOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Run every combination of some values. The same command resumes."""
    _run_study_command(
        bb.sweep,
        scenario,
        output_directory,
        seed,
        assignments,
        vary=_parse_varied_values(variations or []),
        replicates=replicates,
        jobs=jobs,
        scheduler=scheduler,
        overwrite=overwrite,
    )


def run_recovery(
    scenario: options.ScenarioArgument,
    studies: Annotated[
        int | None,
        typer.Option(
            "--studies", metavar="N", min=1, help="Studies to simulate. Default: 50 (concepts: 5)."
        ),
    ] = None,
    models: Annotated[
        bool, typer.Option("--models/--no-models", help="Also tell the updating rules apart.")
    ] = True,
    responses: ResponsesOption = None,
    output_directory: options.OutputOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    seed: options.SeedOption = None,
    assignments: options.SetOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """See whether fits to simulated studies give back the parameters and the model."""
    _run_study_command(
        bb.recover,
        scenario,
        output_directory,
        seed,
        assignments,
        studies=studies,
        models=models,
        responses=responses,
        jobs=jobs,
        scheduler=scheduler,
        overwrite=overwrite,
    )


def estimate_power(
    scenario: options.ScenarioArgument,
    effects: Annotated[
        list[str] | None,
        typer.Option(
            "--effect",
            metavar="TEXT",
            help="A contrast to test, as in 'a.lam - b.lam'. Default: the scenario's own effects.",
        ),
    ] = None,
    participants: Annotated[
        str | None,
        typer.Option("--participants", metavar="N,N", help="Sample sizes to try: 40,80,160."),
    ] = None,
    trials: Annotated[
        str | None, typer.Option("--trials", metavar="N,N", help="Trials per block to try: 5,10.")
    ] = None,
    studies: Annotated[
        int | None,
        typer.Option(
            "--studies", metavar="N", min=1, help="Studies per size. Default: 200 (concepts: 20)."
        ),
    ] = None,
    significance: Annotated[
        float, typer.Option("--significance", metavar="P", help="The level of the two-sided test.")
    ] = 0.05,
    null: Annotated[
        bool, typer.Option("--null/--no-null", help="Also simulate studies with no effect.")
    ] = True,
    responses: ResponsesOption = None,
    output_directory: options.OutputOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    seed: options.SeedOption = None,
    assignments: options.SetOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Estimate the chance of detecting each effect, by the size of the study."""
    _run_study_command(
        bb.power,
        scenario,
        output_directory,
        seed,
        assignments,
        effect=effects or None,
        participants=None if participants is None else _parse_value_list(participants),
        trials=None if trials is None else _parse_value_list(trials),
        studies=studies,
        significance=significance,
        null=null,
        responses=responses,
        jobs=jobs,
        scheduler=scheduler,
        overwrite=overwrite,
    )


def _parse_varied_values(variations: list[str]) -> dict[str, list[Any]]:
    """The values of the ``--vary`` options, by key."""
    values_by_key: dict[str, list[Any]] = {}
    for variation in variations:
        key, text = options.split_assignment(variation, option="--vary", example="task.trials=5,10")
        if key in values_by_key:
            raise InputError(f"{key} is varied twice. List its values once: {key}=5,10.")
        values_by_key[key] = _parse_value_list(text)
    return values_by_key


def _parse_value_list(text: str) -> list[Any]:
    """Parse comma-separated values as YAML, so that a comma inside brackets does not separate."""
    values = parse_value(f"[{text}]")
    if not isinstance(values, list):
        raise InputError(f"Write comma-separated values, such as 5,10, not {text!r}.")
    return values


def _run_study_command(
    study_function: Callable[..., Study],
    scenario: str,
    output_directory: Path | None,
    seed: int | None,
    assignments: list[str] | None,
    **study_options: Any,
) -> None:
    """Call `study_function`, print its result, and exit with status 1 if any run failed."""
    loaded_scenario = bb.load_scenario(
        scenario, seed=seed, overrides=options.parse_overrides(assignments)
    )
    default_name = f"{loaded_scenario.name}-{study_function.__name__}"
    with (
        resolve_output_directory(output_directory, default_name) as directory,
        warnings.catch_warnings(action="ignore", category=FailedRunsWarning),
    ):
        rerun_hint = "Run the same command"
        if not output_directory:
            rerun_hint += f" with --out {directory}"
        try:
            study = study_function(loaded_scenario, out=directory, **study_options)
        except BaseException as error:
            is_rejected = output_directory and isinstance(error, InputError)
            if (directory / CHECKPOINT_FILE).exists() and not is_rejected:
                message = f"Finished runs are kept in {directory}. {rerun_hint} to resume."
                print(message, file=sys.stderr)
            raise
    print(f"{study}\n\nResults: {directory}\nReport:  {directory / REPORT_FILE}")
    if study.metadata.failure_count:
        print(f"error: {study.format_failures()}\n{rerun_hint} to retry them.", file=sys.stderr)
        raise typer.Exit(1)
