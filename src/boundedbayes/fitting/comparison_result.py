"""`Comparison`, the result of a model comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, override

import numpy as np
import pandas as pd
from pydantic import BaseModel
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.fitting import model_frequencies
from boundedbayes.fitting.model_mixture import compute_log_evidence
from boundedbayes.fitting.result import Fit
from boundedbayes.fitting.summary_tables import format_estimates, tabulate_identifiers
from boundedbayes.storage import parquet
from boundedbayes.storage.csv_export import write_csv
from boundedbayes.storage.directory import StagingDirectory
from boundedbayes.storage.manifest import Manifest
from boundedbayes.storage.stored_result import DisplayBlock, StoredResult, parse_metadata
lazy from boundedbayes.fitting.comparison_report import render_comparison_report
lazy from boundedbayes.plotting.comparison_plots import plot_model_frequencies

type Grouping = str | Mapping[Any, Any] | pd.Series[Any] | None


class _Criterion(NamedTuple):
    label: str
    error_column: str


_INDEX_COLUMNS = {"table": ["model"], "estimates": ["model", "parameter"]}  # by table name
_PARTICIPANTS_FILE = "participants.parquet"
_CRITERIA = {
    "aic": _Criterion("AIC", "delta_aic_se"),
    "bic": _Criterion("BIC", "delta_bic_se"),
    "held_out": _Criterion("held-out likelihood", "delta_se"),
}
_DISPLAY_HEADERS = {
    "parameters": "parameters",
    "log_likelihood": "log-likelihood",
    "delta_aic": "ΔAIC",
    "delta_bic": "ΔBIC",
    "delta_bic_se": "SE of ΔBIC",
    "held_out": "held out",
    "delta_held_out": "Δ held out",
    "delta_se": "SE of Δ",
}
_GROUP_COLUMNS = ("cohort", "condition", "age")
_EVIDENCE_PREFIX = "log_evidence_"
_TIE_TOLERANCE = 0.01  # the optimiser's error in a criterion


class _ComparisonMetadata(BaseModel, strict=True):
    """The keys of the manifest. Each is also an attribute of `Comparison`."""

    heading: str
    no_lam_fits: bool
    warnings: list[str]
    notes: list[str]
    chance_warning: str | None = None


@dataclass(frozen=True, repr=False)
class Comparison(StoredResult):
    """Candidate models fitted to the same responses.

    Attributes
    ----------
    table : DataFrame
        One row per model: ``parameters``, ``log_likelihood``, ``aic``, ``bic`` and their
        differences from the best (``delta_aic``, ``delta_bic``); ``held_out``, the log-likelihood
        of each participant under a fit to others, summed, and its difference ``delta_held_out``.
        The differences' standard errors over participants are ``delta_aic_se``, ``delta_bic_se``
        and ``delta_se``.
    verdict : str
        A line for each criterion, which names the winner or says that it is undecided.
    participants : DataFrame
        One row per participant: the most probable model as ``best``, and for each model its
        posterior probability ``p_NAME`` and ``log_evidence_NAME``. Computed on first access.
    estimates : DataFrame
        `Fit.estimates` of every model.
    fits : dict of Fit
        By model name. These are not saved.
    no_lam_fits : bool
        Whether the 95% interval of a free α lies above 1, or there is a `chance_warning`.
    chance_warning : str or None
        Set if the responses are no better than chance. Nothing is then decided.
    """

    KIND = "comparison"

    heading: str
    table: pd.DataFrame
    estimates: pd.DataFrame
    no_lam_fits: bool
    warnings: list[str]
    notes: list[str]
    fits: dict[str, Fit] = field(default_factory=dict)
    chance_warning: str | None = None

    def best(self, by: str = "bic") -> str:
        """The leading model by "aic", "bic" or "held_out", even if its lead is not decided."""
        return self.list_contenders(by)[0]

    def list_contenders(self, by: str = "bic") -> list[str]:
        """The leading model, followed by those within one standard error of it."""
        criteria = [criterion for criterion in _CRITERIA if criterion in self.table]
        if by not in criteria:
            raise InputError(f"The models were not ranked by {by!r}. {suggest_name(by, criteria)}")
        deltas, errors = self.table[f"delta_{by}"], self._get_standard_errors(by)
        contenders = deltas[deltas <= errors.fillna(0) + _TIE_TOLERANCE]
        return list(contenders.round(2).sort_values(kind="stable").index)

    def is_decided(self, by: str = "bic") -> bool:
        """Whether the best model leads every other by more than the lead's standard error."""
        return len(self.list_contenders(by)) == 1 and not self.chance_warning

    @property
    def verdict(self) -> str:
        if self.chance_warning:
            return "Undecided: the responses are no better than chance."
        return "\n".join(self._describe_lead(by) for by in _CRITERIA if by in self.table)

    @cached_property
    def participants(self) -> pd.DataFrame:
        solutions = [fit.solution for fit in self.fits.values()]
        if not solutions or solutions[0].likelihood.is_anonymous:
            return pd.DataFrame({"participant": pd.Series(dtype=str)})
        likelihood, names = solutions[0].likelihood, list(self.fits)
        table = pd.DataFrame(tabulate_identifiers(likelihood))[likelihood.has_data]
        log_evidence = compute_log_evidence(solutions)
        probabilities = model_frequencies.compute_model_probabilities(log_evidence)
        columns = {"best": np.array(names)[probabilities.argmax(axis=1)]}
        for prefix, values in [("p_", probabilities), (_EVIDENCE_PREFIX, log_evidence)]:
            columns |= {prefix + name: row for name, row in zip(names, values.T, strict=True)}
        return table.assign(**columns).reset_index(drop=True)

    def frequencies(self, by: Grouping = None, *, bins: int | Sequence[float] = 3) -> pd.DataFrame:
        """The share of the population that follows each model, by random-effects model selection.

        Parameters
        ----------
        by
            "age", "cohort", "condition", or a mapping from each participant to a group.
        bins
            For "age", the number of equally large bands, or their edges.

        Returns
        -------
        DataFrame
            By model, or by group and model: the number of ``participants``; the posterior mean
            ``frequency`` and its 95% interval from ``low`` to ``high``; ``exceedance``, the
            probability that the model is the most frequent; and ``protected_exceedance``, which
            allows for all being equally frequent. With groups, ``difference_probability`` is the
            probability that they have different frequencies, from prior odds of 1.
        """
        if self.participants.empty:
            raise InputError(
                "Model frequencies need each participant's evidence, and this comparison has none. "
                "Run `compare` on data with a `participant` column."
            )
        columns = {_EVIDENCE_PREFIX + name: name for name in self.table.index}
        log_evidence = self.participants[list(columns)].rename(columns=columns)
        if by is None:
            return model_frequencies.tabulate_frequencies(log_evidence)
        groups = self._assign_groups(by, bins)
        return model_frequencies.tabulate_group_frequencies(log_evidence, groups)

    def plot_frequencies(
        self, by: Grouping = None, *, bins: int | Sequence[float] = 3, ax: Axes | None = None
    ) -> Figure:
        """`frequencies`, with their 95% intervals."""
        return plot_model_frequencies(self.frequencies(by, bins=bins), ax=ax)

    @override
    def html(self) -> str:
        """The report, as one self-contained page."""
        participants, groupings = self.participants, list[str | None]()
        if len(participants) > 1 and len(self.table) > 1:
            names = (name for name in _GROUP_COLUMNS if name in participants)
            groupings = [None, *(name for name in names if participants[name].nunique() > 1)]
        return render_comparison_report(
            heading=self.heading,
            alert=self._alert,
            verdict=self.verdict,
            ranking=self.table,
            formatted_ranking=self._format_ranking(),
            frequencies={name: self.frequencies(name) for name in groupings},
            participants=participants.filter(regex=f"^(?!{_EVIDENCE_PREFIX})").round(3),
            estimates=format_model_estimates(self.estimates),
            warnings=self._other_warnings,
            notes=self.notes,
        )

    @classmethod
    @override
    def _list_file_names(cls) -> list[str]:
        names = [*_INDEX_COLUMNS, "participants"]
        return [f"{name}.{suffix}" for name in names for suffix in ("parquet", "csv")]

    @override
    def _write_files(self, staging: StagingDirectory) -> None:
        tables = {name: getattr(self, name).reset_index() for name in _INDEX_COLUMNS}
        for name, table in (tables | {"participants": self.participants}).items():
            parquet.write_table(staging / f"{name}.parquet", table)
            write_csv(staging / f"{name}.csv", [table])
        staging.metadata = {name: getattr(self, name) for name in _ComparisonMetadata.model_fields}

    @classmethod
    @override
    def _read_files(cls, directory: Path, manifest: Manifest, **options: Any) -> Self:
        attributes = dict(parse_metadata(_ComparisonMetadata, directory, manifest))
        for name, columns in _INDEX_COLUMNS.items():
            attributes[name] = parquet.read_table(directory / f"{name}.parquet").set_index(columns)
        comparison = cls(**attributes)
        if _PARTICIPANTS_FILE in manifest.files:
            vars(comparison)["participants"] = parquet.read_table(directory / _PARTICIPANTS_FILE)
        return comparison

    @override
    def _list_display_blocks(self) -> list[DisplayBlock]:
        return [
            *filter(None, [self._alert]),
            self.heading,
            self._format_ranking(),
            self.verdict,
            *self._other_warnings,
            format_model_estimates(self.estimates),
            "\n".join(self.notes),
        ]

    @property
    def _alert(self) -> str | None:
        """Why no λ fits, which leads the output."""
        return self.chance_warning or (self.warnings[0] if self.no_lam_fits else None)

    @property
    def _other_warnings(self) -> list[str]:
        return [warning for warning in self.warnings if warning != self._alert]

    def _get_standard_errors(self, by: str) -> pd.Series[float]:
        """NaN with one participant, or in a stored comparison without the column."""
        column = _CRITERIA[by].error_column
        return self.table.reindex(columns=[column])[column]

    def _describe_lead(self, by: str) -> str:
        best, *others = self.list_contenders(by)
        deltas, label = self.table[f"delta_{by}"].drop(best), _CRITERIA[by].label
        if deltas.empty:
            return f"Best by {label}: {best}."
        rival = str(others[0] if others else deltas.idxmin())
        error = self._get_standard_errors(by)[rival]
        lead = f"leads {rival} by {deltas[rival]:,.1f}"
        lead += "" if np.isnan(error) else f" (SE {error:,.1f})"
        if not others:
            return f"Best by {label}: {best}, which {lead}."
        listing = f"{', '.join([best, *others[:-1]])} and {others[-1]}"
        return f"By {label}: undecided between {listing}; {best} {lead}."

    def _assign_groups(
        self, by: str | Mapping[Any, Any] | pd.Series[Any], bins: int | Sequence[float]
    ) -> pd.Series[Any]:
        participants = self.participants
        if not isinstance(by, str):
            groups = {str(name): group for name, group in by.items()}
            return participants["participant"].astype(str).map(groups).rename("group")
        if by not in (names := [name for name in _GROUP_COLUMNS if name in participants]):
            raise InputError(
                f"`by` is {by!r}, but the participants can be grouped by "
                f"{', '.join(names) or 'no column'}. For other groups, pass a mapping from each "
                "participant to a group."
            )
        if by == "age":
            return model_frequencies.assign_age_bands(participants[by], bins)
        return participants[by]

    def _format_ranking(self) -> pd.DataFrame:
        return self.table.filter(list(_DISPLAY_HEADERS)).rename(columns=_DISPLAY_HEADERS)


def format_model_estimates(estimates: pd.DataFrame) -> pd.DataFrame:
    """For display, without the intervals of a fit that did not converge or is not identified."""
    if "status" not in estimates or (is_ok := estimates["status"] == "ok").all():
        return format_estimates(estimates)
    masked = {name: estimates[name].where(is_ok) for name in ("se", "low", "high", "p")}
    return format_estimates(estimates.assign(**masked)).assign(status=estimates["status"])
