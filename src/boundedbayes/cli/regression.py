"""The `regress` command."""

import json
from typing import Annotated

import typer

import boundedbayes as bb
from boundedbayes.cli import options


def regress_reports(
    data_file: options.DataFileArgument,
    group_columns: Annotated[
        list[str] | None,
        typer.Option("--by", metavar="COLUMN", help="Also regress each group. Repeatable."),
    ] = None,
    intercept: Annotated[bool, typer.Option("--intercept", help="Add a constant.")] = False,
    clip: Annotated[
        float | None,
        typer.Option(
            "--clip",
            metavar="P",
            help="Keep probabilities this far from 0 and 1. The literature uses 0.01.",
        ),
    ] = None,
    column_mappings: options.ColumnOption = None,
    scales: options.ScaleOption = None,
    row_filters: options.WhereOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Estimate the weights on evidence (α) and prior (β) from belief reports."""
    result = bb.regress(
        data_file,
        by=group_columns,
        intercept=intercept,
        clip=clip,
        columns=options.parse_column_mappings(column_mappings),
        scale=options.parse_scales(scales),
        where=options.parse_row_filters(row_filters),
    )
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
