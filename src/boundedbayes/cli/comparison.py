"""The options of `fit` that compare models, and their output."""

from pathlib import Path
from typing import Annotated, Any

import typer

import boundedbayes as bb
from boundedbayes._core.errors import InputError
from boundedbayes.cli import options
lazy from boundedbayes._core.formatting import CaptionedTable, format_blocks
lazy from boundedbayes.scenario import Scenario

ModelOption = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        metavar="NAME[=FILE]",
        help="Compare this built-in model, or the scenario in FILE. Repeat it for each.",
    ),
]
AgeEffectsOption = Annotated[
    bool, typer.Option("--age-effects", help="Test which parameters vary with age.")
]


def print_comparison(
    scenario: Scenario, data_file: Path, model_arguments: list[str] | None, **arguments: Any
) -> None:
    """`arguments` are those of `compare`."""
    comparison = bb.compare(scenario, data_file, models=_parse_models(model_arguments), **arguments)
    print(comparison)
    if len(comparison.participants) > 1 and len(comparison.table) > 1:
        table = comparison.frequencies().drop(columns="participants").round(3)
        print(f"\n{format_blocks([CaptionedTable('Model frequencies', table)])}")


def _parse_models(arguments: list[str] | None) -> list[str] | dict[str, str] | None:
    if not arguments or not any("=" in argument for argument in arguments):
        return arguments or None
    models = {}
    for argument in arguments:
        name = source = argument
        if "=" in argument:
            name, source = options.split_assignment(argument, option="--model", example="a=a.yaml")
        if name in models:
            raise InputError(f"--model has the name {name!r} twice. Give each model its own.")
        models[name] = source
    return models
