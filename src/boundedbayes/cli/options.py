"""The arguments and options that several commands share, and their parsers."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from boundedbayes._core.errors import InputError
lazy from boundedbayes.data.probability_scales import ProbabilityScale, ScaleSpecification
lazy from boundedbayes.scenario import parse_value

# Typer does not look inside `type` statements, so these aliases are plain assignments.
ScenarioArgument = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A scenario file, or a name from `list`.")
]
DirectoryArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A results directory.")]
DataFileArgument = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV, Excel or Parquet, or a directory of them.")
]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        "--out", metavar="DIR", help="Where to write. Default: a new directory in results/."
    ),
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace earlier results there. Other files are kept.")
]
SeedOption = Annotated[int | None, typer.Option("--seed", metavar="N", help="Replace the seed.")]
ThreadsOption = Annotated[
    int | None, typer.Option("--threads", metavar="N", min=1, help="Default: one for each core.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key: task.trials=10. Repeatable."),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="NAME=HEADER", help="Map a header: report=ProbEstimate. Repeatable."
    ),
]
ScaleOption = Annotated[
    list[str] | None,
    typer.Option(
        "--scale",
        metavar="MIN:MAX",
        help="The response scale: 1:7, 0:100:11 (11 points), or prior=0:1 for one column. "
        "Default: inferred.",
    ),
]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(
        "--where", metavar="HEADER=VALUE", help="Read only these rows: task=urn. Repeatable."
    ),
]


def split_assignment(assignment: str, *, option: str, example: str) -> tuple[str, str]:
    """The key and the value of one ``KEY=VALUE`` argument of `option`."""
    key, _, value = assignment.partition("=")
    if not (key.strip() and value.strip()):
        raise InputError(f"{option} needs KEY=VALUE, such as {example}, but got {assignment!r}.")
    return key.strip(), value.strip()


def parse_overrides(assignments: list[str] | None) -> dict[str, Any]:
    """The scenario overrides of the ``--set`` options."""
    return parse_assignments(assignments, option="--set", example="task.trials=10")


def parse_assignments(
    assignments: list[str] | None, *, option: str, example: str
) -> dict[str, Any]:
    """The YAML value of each ``KEY=VALUE``, by key."""
    texts_by_key = dict(
        split_assignment(assignment, option=option, example=example)
        for assignment in assignments or []
    )
    return {key: parse_value(text) for key, text in texts_by_key.items()}


def parse_column_mappings(mappings: list[str] | None) -> dict[str, str]:
    """The headers of the ``--column`` options, by column name."""
    return dict(
        split_assignment(mapping, option="--column", example="report=ProbEstimate")
        for mapping in mappings or []
    )


def parse_row_filters(assignments: list[str] | None) -> dict[str, list[str]]:
    """The accepted values of the ``--where`` options, by header."""
    values_by_header: dict[str, list[str]] = {}
    for assignment in assignments or []:
        header, value = split_assignment(assignment, option="--where", example="task=urn")
        values_by_header.setdefault(header, []).append(value)
    return values_by_header


def parse_scales(scales: list[str] | None) -> ProbabilityScale:
    """The `scale` argument that the ``--scale`` options specify."""
    specifications = {}
    for scale in scales or []:
        name, _, text = scale.rpartition("=")
        specifications[name.strip().lower()] = _parse_scale_specification(text)
    default = specifications.pop("", None)
    if default is None or not specifications:
        return specifications or default
    # A prior without a scale of its own follows the reports, unless it is a probability.
    default_names = ("prior" if "report" in specifications else "report", "confidence")
    return dict.fromkeys(default_names, default) | specifications


def _parse_scale_specification(text: str) -> ScaleSpecification:
    with suppress(ValueError):
        match text.split(":"):
            case [maximum]:
                return float(maximum)
            case [minimum, maximum]:
                return float(minimum), float(maximum)
            case [minimum, maximum, point_count]:
                return float(minimum), float(maximum), int(point_count)
    raise InputError(
        f"--scale needs MIN:MAX or MIN:MAX:POINTS, such as 1:7 or 0:100:11, not {text!r}."
    )
