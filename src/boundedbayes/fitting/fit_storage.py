"""The files and the manifest of a saved fit."""

from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from boundedbayes.fitting.age_curves import AGE_TEST_COLUMNS
from boundedbayes.fitting.contrasts.uncertainty import Uncertainty
from boundedbayes.storage import parquet
from boundedbayes.storage.csv_export import write_csv
from boundedbayes.storage.directory import StagingDirectory
from boundedbayes.storage.manifest import Manifest
from boundedbayes.storage.stored_result import parse_metadata

_TABLE_NAMES = ("estimates", "participants", "curves", "rows")
_CSV_TABLE_NAMES = ("estimates", "participants")
_AGE_TESTS_FILE = "age_tests.parquet"
_DERIVED_FILE = "derived.csv"
_PREDICTIONS_FILE = "predictions.csv"
_SCENARIO_FILE = "scenario.yaml"
_CHECKS_NAME = "checks"

FILE_NAMES = (
    *(f"{name}.parquet" for name in _TABLE_NAMES),
    *(f"{name}.csv" for name in _CSV_TABLE_NAMES),
    _SCENARIO_FILE,
)
"""The files that every fit has."""


class _FitMetadata(BaseModel):
    """The keys of the manifest. Each is also an attribute of `Fit`."""

    name: str
    source: str
    level: str
    log_likelihood: float
    parameters: int
    n: int
    responses: int
    people: int
    usage: str
    notes: list[str]
    warnings: list[str]
    no_lam_fits: bool
    scenario_text: str
    options: dict[str, Any]
    own_points: dict[str, dict[str, float]]
    is_identified: bool
    # Earlier releases did not store these, and `read_fit_files` recovers them from `warnings`.
    converged: bool | None = None
    alerts: list[str] | None = None
    chance_warning: str | None = None


def write_fit_files(fit: Any, checks: pd.DataFrame | str, staging: StagingDirectory) -> None:
    """Write the attributes of `fit`. `checks` is its table, or the reason why it has none."""
    tables = {name: getattr(fit, name) for name in _TABLE_NAMES}
    tables["estimates"] = fit.estimates.reset_index()
    if isinstance(checks, pd.DataFrame):
        tables[_CHECKS_NAME] = checks.reset_index()
    for name, table in tables.items():
        parquet.write_table(staging / f"{name}.parquet", table)
        if name in (*_CSV_TABLE_NAMES, _CHECKS_NAME):
            write_csv(staging / f"{name}.csv", [table])
    if len(fit.age_tests):
        parquet.write_table(staging / _AGE_TESTS_FILE, fit.age_tests.reset_index())
    if not fit.derived.empty:
        write_csv(staging / _DERIVED_FILE, [fit.derived.reset_index()])
    if fit.predictions is not None:
        write_csv(staging / _PREDICTIONS_FILE, [fit.predictions])
    staging.write_text(_SCENARIO_FILE, fit.scenario_text)
    staging.metadata = {name: getattr(fit, name) for name in _FitMetadata.model_fields}
    if fit.uncertainty is not None:
        fit.uncertainty.write_files(staging)


def read_fit_files(directory: Path, manifest: Manifest) -> dict[str, Any]:
    """The attributes of a `Fit`, with the values of the properties that would read `solution`."""
    metadata = parse_metadata(_FitMetadata, directory, manifest)
    if metadata.alerts is None:
        is_failure = {text: "did not converge," in text for text in metadata.warnings}
        metadata.converged = not any(is_failure.values())
        metadata.alerts = [
            text for text in metadata.warnings if is_failure[text] or text.startswith("No λ fits")
        ]
    attributes = dict(metadata)
    attributes |= {name: parquet.read_table(directory / f"{name}.parquet") for name in _TABLE_NAMES}
    attributes["estimates"] = attributes["estimates"].set_index("parameter")
    attributes["age_tests"] = pd.DataFrame(columns=AGE_TEST_COLUMNS)
    if _AGE_TESTS_FILE in manifest.files:
        attributes["age_tests"] = parquet.read_table(directory / _AGE_TESTS_FILE).set_index("curve")
    has_predictions = _PREDICTIONS_FILE in manifest.files
    attributes["predictions"] = (
        pd.read_csv(directory / _PREDICTIONS_FILE) if has_predictions else None
    )
    attributes["uncertainty"] = Uncertainty.read_files(directory, manifest)
    attributes["_default_checks"] = f"{directory} was saved without them. Fit the data again."
    if (file_name := f"{_CHECKS_NAME}.parquet") in manifest.files:
        attributes["_default_checks"] = parquet.read_table(directory / file_name).set_index(
            "statistic"
        )
    return attributes
