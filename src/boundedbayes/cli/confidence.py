"""The `confidence` command."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

import boundedbayes as bb
from boundedbayes.cli import options
lazy from boundedbayes.storage.directory import REPORT_FILE, resolve_output_directory


def analyze_confidence(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE",
            help="A results directory, a participant file, or a directory of such files.",
        ),
    ],
    level: Annotated[
        str | None,
        typer.Option(
            "--level",
            metavar="UNIT",
            help="Correlate by concept (× trial), participant or trial (default for urns).",
        ),
    ] = None,
    noise: Annotated[
        float | None,
        typer.Option(
            "--noise",
            metavar="P",
            help="The ideal learner's chance of a wrong label. Default: 0, unless some are wrong.",
        ),
    ] = None,
    scenario: Annotated[
        str | None,
        typer.Option(
            "--scenario",
            metavar="SCENARIO",
            help="A file's bags and prior, or its features and grammar if not the paper's.",
        ),
    ] = None,
    column_mappings: options.ColumnOption = None,
    scales: options.ScaleOption = None,
    row_filters: options.WhereOption = None,
    first_response: Annotated[
        str | None,
        typer.Option("--first", metavar="RESPONSE", help="The choice that a positive llr favours."),
    ] = None,
    output_directory: options.OutputOption = None,
    overwrite: options.OverwriteOption = False,
    threads: options.ThreadsOption = None,
) -> None:
    """Find what predicts confidence ratings and how accurate they are, and write a report."""
    analysis = bb.confidence(
        source,
        level=cast(Any, level and level.lower()),
        noise=noise,
        scenario=scenario,
        columns=options.parse_column_mappings(column_mappings),
        scale=options.parse_scales(scales),
        where=options.parse_row_filters(row_filters),
        first=first_response,
        threads=threads,
    )
    with resolve_output_directory(
        output_directory, f"{Path(analysis.name).stem}-confidence"
    ) as directory:
        analysis.save(directory, overwrite=overwrite)
    print(analysis)
    print(f"\nTables: {directory}\nReport: {directory / REPORT_FILE}")
