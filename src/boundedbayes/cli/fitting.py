"""The command that fits a scenario to data."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import boundedbayes as bb
from boundedbayes._core.errors import InputError
from boundedbayes.cli import comparison, options
lazy from boundedbayes.storage.directory import REPORT_FILE, resolve_output_directory


def fit_scenario(
    scenario: options.ScenarioArgument,
    data_file: options.DataFileArgument,
    output_directory: options.OutputOption = None,
    prediction_file: Annotated[
        Path | None,
        typer.Option("--predict", metavar="FILE", help="Also write predictions for this file."),
    ] = None,
    per_participant: Annotated[
        bool, typer.Option("--per-participant", help="Fit each person alone.")
    ] = False,
    pooled: Annotated[bool, typer.Option("--pooled", help="Fit one value to everyone.")] = False,
    compare: Annotated[bool, typer.Option("--compare", help="Compare the updating rules.")] = False,
    models: comparison.ModelOption = None,
    age_effects: comparison.AgeEffectsOption = False,
    contrasts: Annotated[
        list[str] | None,
        typer.Option("--contrast", metavar="TEXT", help="Also test this, as in 'a.lam - b.lam'."),
    ] = None,
    method: Annotated[
        Literal["likelihood", "posterior"],
        typer.Option("--method", help="Maximise the likelihood, or sample the posterior."),
    ] = "likelihood",
    prior_assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--prior", metavar="NAME=PRIOR", help="Replace a prior: 'lam={lognormal: [0, 1]}'."
        ),
    ] = None,
    draw_count: Annotated[
        int | None, typer.Option("--draws", metavar="N", help="The number of posterior draws.")
    ] = None,
    seed: options.SeedOption = None,
    column_mappings: options.ColumnOption = None,
    row_filters: options.WhereOption = None,
    scales: options.ScaleOption = None,
    censoring_margin: Annotated[
        float | None,
        typer.Option("--ends", metavar="P", help="Censor reports within P of 0 or 1, as in 0.01."),
    ] = None,
    first_response: Annotated[
        str | None,
        typer.Option("--first", metavar="RESPONSE", help="The choice that a positive llr favours."),
    ] = None,
    keep_outliers: Annotated[
        bool, typer.Option("--keep-outliers", help="Accept an extreme age or covariate.")
    ] = False,
    assignments: options.SetOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Fit a scenario's free numbers to data, print the estimates and write a report."""
    mode = "--compare" if compare else "--model" if models else "--age-effects" * age_effects
    if mode and prediction_file:
        raise InputError(f"--predict needs one model. Run it without {mode}.")
    if mode and contrasts:
        raise InputError(f"--contrast needs one model. Run it without {mode}.")
    if mode and (method == "posterior" or prior_assignments or draw_count is not None):
        raise InputError(f"--method posterior, --prior and --draws need one model. Omit {mode}.")
    if age_effects and (compare or models or per_participant):
        raise InputError("--age-effects excludes --compare, --model and --per-participant.")
    if pooled and per_participant:
        raise InputError("--pooled and --per-participant are two levels. Omit one.")
    overrides = options.parse_overrides(assignments)
    loaded_scenario = bb.load_scenario(scenario, seed=seed, overrides=overrides)
    priors = options.parse_assignments(
        prior_assignments, option="--prior", example="'lam={lognormal: [0, 1]}'"
    )
    fit_options: dict[str, Any] = {
        "level": "participant" if per_participant else "pooled" if pooled else None,
        "columns": options.parse_column_mappings(column_mappings) or None,
        "where": options.parse_row_filters(row_filters) or None,
        "scale": options.parse_scales(scales),
        "ends": censoring_margin,
        "first": first_response,
        "keep_outliers": keep_outliers,
        "overwrite": overwrite,
    }
    kind = "comparison" if mode else "posterior" if method == "posterior" else "fit"
    default_name = f"{loaded_scenario.name}-{'age-effects' if age_effects else kind}"
    with resolve_output_directory(output_directory, default_name) as directory:
        if age_effects:
            print(bb.compare_age_effects(loaded_scenario, data_file, out=directory, **fit_options))
        elif mode:
            comparison.print_comparison(
                loaded_scenario, data_file, models, out=directory, **fit_options
            )
        else:
            result = bb.fit(
                loaded_scenario,
                data_file,
                method=method,
                priors=priors or None,
                draws=draw_count,
                predict=prediction_file,
                out=directory,
                **fit_options,
            )
            print(result, result.describe_checks(), sep="\n\n")
    print(f"\nResults: {directory}\nReport:  {directory / REPORT_FILE}")
    if not (mode or result.converged):
        raise typer.Exit(1)
    for contrast in contrasts or ():
        print(f"\n{result.test_contrast(contrast)}")
