"""`AgeEffects`, the result of `compare_age_effects`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, override

import pandas as pd
from pydantic import BaseModel

from boundedbayes._core.formatting import CaptionedTable
from boundedbayes.fitting.comparison_result import format_model_estimates
from boundedbayes.fitting.result import Fit
from boundedbayes.storage import parquet
from boundedbayes.storage.csv_export import write_csv
from boundedbayes.storage.directory import StagingDirectory
from boundedbayes.storage.manifest import Manifest
from boundedbayes.storage.stored_result import DisplayBlock, StoredResult, parse_metadata
lazy from boundedbayes.fitting.comparison_report import render_age_effects_report

SIGNIFICANCE_LEVEL = 0.05
_TABLE_NAMES = ("table", "estimates")
_DISPLAY_HEADERS = {
    "likelihood_ratio": "likelihood ratio",
    "f": "F",
    "p_adjusted": "adjusted p",
    "delta_aic": "ΔAIC",
    "delta_bic": "ΔBIC",
}
_COHORT_SCOPE = (
    "This is within each cohort only. To test a difference between cohorts, use a contrast "
    "(--contrast), or fit everyone as one cohort."
)


class _AgeEffectsMetadata(BaseModel):
    """The keys of the manifest. Each is also an attribute of `AgeEffects`."""

    heading: str
    joint_p: float
    warnings: list[str]
    notes: list[str]
    chance_warning: str | None
    is_within_cohorts: bool


@dataclass(frozen=True, repr=False)
class AgeEffects(StoredResult):
    """For each parameter, a test of its curve over age while the other parameters keep theirs.

    Attributes
    ----------
    table : DataFrame
        One row per parameter: twice the gain in log-likelihood (``likelihood_ratio``), the curve's
        extra parameters (``df``), the test's ``f`` and ``p``, Holm's ``p_adjusted``, and
        ``delta_aic`` and ``delta_bic``, which are positive if they favour the curve.
    varying_parameters : list of str
        Those whose ``p_adjusted`` is below 0.05.
    joint_p : float
        For the hypothesis that no parameter varies with age.
    verdict : str
        The result in words.
    estimates : DataFrame
        `Fit.estimates` of the model with every curve.
    is_within_cohorts : bool
        Whether there are several cohorts, whose differences the tests leave out.
    fit : Fit or None
        That model's fit, which is not saved.
    """

    KIND = "age_effects"

    heading: str
    table: pd.DataFrame
    joint_p: float
    estimates: pd.DataFrame
    warnings: list[str]
    notes: list[str]
    chance_warning: str | None
    is_within_cohorts: bool
    fit: Fit | None = None

    @property
    def varying_parameters(self) -> list[str]:
        return list(self.table.index[self.table["p_adjusted"] < SIGNIFICANCE_LEVEL])

    @property
    def verdict(self) -> str:
        return self._describe_tests() + (f" {_COHORT_SCOPE}" if self.is_within_cohorts else "")

    def _describe_tests(self) -> str:
        varying, p_values = self.varying_parameters, self.table["p_adjusted"]
        others = [f"`{name}`" for name in self.table.index if name not in varying]
        joint_test = f"joint {_format_p_value(self.joint_p)}"
        if varying:
            terms = [f"`{name}` (adjusted {_format_p_value(p_values[name])})" for name in varying]
            verdict = f"The data need {_join_terms(terms, 'and')} to vary with age."
            if others:
                verdict += f" They show no further change in {_join_terms(others, 'or')}."
            return verdict
        listing = _join_terms(others, "or")
        if self.joint_p < SIGNIFICANCE_LEVEL:
            return (
                f"Something varies with age ({joint_test}), but the data do not show whether it is "
                f"{listing}."
            )
        return f"The data show no change with age in {listing} ({joint_test})."

    @override
    def html(self) -> str:
        """The report, as one self-contained page."""
        return render_age_effects_report(
            heading=self.heading,
            alert=self.chance_warning,
            verdict=self.verdict,
            tests=self.table.rename(columns=_DISPLAY_HEADERS),
            estimates=format_model_estimates(self.estimates),
            warnings=self.warnings,
            notes=self.notes,
        )

    @classmethod
    @override
    def _list_file_names(cls) -> list[str]:
        return [f"{name}.{suffix}" for name in _TABLE_NAMES for suffix in ("parquet", "csv")]

    @override
    def _write_files(self, staging: StagingDirectory) -> None:
        for name in _TABLE_NAMES:
            table = getattr(self, name).reset_index()
            parquet.write_table(staging / f"{name}.parquet", table)
            write_csv(staging / f"{name}.csv", [table])
        staging.metadata = {name: getattr(self, name) for name in _AgeEffectsMetadata.model_fields}

    @classmethod
    @override
    def _read_files(cls, directory: Path, manifest: Manifest, **options: Any) -> Self:
        attributes = dict(parse_metadata(_AgeEffectsMetadata, directory, manifest))
        for name in _TABLE_NAMES:
            table = parquet.read_table(directory / f"{name}.parquet")
            attributes[name] = table.set_index("parameter")
        return cls(**attributes)

    @override
    def _list_display_blocks(self) -> list[DisplayBlock]:
        return [
            *filter(None, [self.chance_warning]),
            self.heading,
            self.verdict,
            self.table.rename(columns=_DISPLAY_HEADERS),
            *self.warnings,
            CaptionedTable("With every age curve", format_model_estimates(self.estimates)),
            "\n".join(self.notes),
        ]


def _format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _join_terms(terms: Sequence[str], conjunction: str) -> str:
    *leading, last = terms
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last
