"""`PosteriorFit`, the result of a fit by posterior sampling."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self, override

import numpy as np
import pandas as pd
from pydantic import BaseModel
lazy import xarray as xr

from boundedbayes._core.formatting import CaptionedTable
from boundedbayes.fitting.contrasts.uncertainty import Uncertainty
from boundedbayes.fitting.posterior import adequacy, tables
from boundedbayes.fitting.posterior.chains import CHAIN_COUNT
from boundedbayes.fitting.posterior.convergence import MAX_R_HAT, MIN_ESS
from boundedbayes.fitting.posterior.point_estimate import PosteriorMedian
from boundedbayes.fitting.posterior.sampler import PosteriorSample
from boundedbayes.fitting.result import Fit
from boundedbayes.storage import parquet
from boundedbayes.storage.csv_export import write_csv
from boundedbayes.storage.directory import StagingDirectory
from boundedbayes.storage.manifest import Manifest
from boundedbayes.storage.stored_result import parse_metadata
lazy from boundedbayes.fitting.checks.replication import ParameterDraws

_PARAMETER_TABLE_NAMES = ("priors", "diagnostics")
_DRAW_TABLE_NAMES = ("population_draws", "personal_draws")


class _PosteriorMetadata(BaseModel):
    """The manifest's keys beyond those of a fit. Each is also an attribute of `PosteriorFit`."""

    seed: int
    thinning: int
    prior_dominated: list[str]


class PosteriorFit(Fit):
    """A `Fit` whose estimates are posterior medians, SDs and equal-tailed 95% intervals.

    Attributes
    ----------
    draws : xarray.DataTree
        The draws, in ArviZ's format. The ``posterior`` group has a variable for each row of
        `estimates`, and one such as ``participants.lam`` for each personal value.
    priors : DataFrame
        Each parameter's ``distribution``, what it is ``of``, its central 95% from ``low`` to
        ``high``, and its ``source``.
    diagnostics : DataFrame
        Each parameter's rank-normalised ``r_hat``, ``ess_bulk`` and ``ess_tail``, and whether it
        ``converged``. For per-participant fits, the worst over participants.
    converged : bool
        If False, the estimates are NaN.
    prior_dominated : list of str
        The parameters about which the data have little information.
    seed, thinning : int
        The sampler's seed, and its number of iterations per draw.
    """

    KIND = "posterior"

    def __init__(self, sample: PosteriorSample, options: Mapping[str, Any]) -> None:
        self._sample, self._medians = sample, PosteriorMedian.from_sample(sample)
        super().__init__(self._medians, options)
        self.seed, self.thinning = sample.seed, sample.thinning
        self.converged = sample.has_converged
        self.priors = sample.density.prior.tabulate_priors()
        self.diagnostics = tables.tabulate_diagnostics(sample)
        self.prior_dominated = (
            adequacy.list_prior_dominated_labels(sample) if self.converged else []
        )

    @cached_property
    @override
    def participants(self) -> pd.DataFrame:
        return tables.tabulate_participants(self._sample, self._medians)

    @cached_property
    @override
    def curves(self) -> pd.DataFrame:
        return tables.tabulate_age_curves(self._sample)

    @cached_property
    @override
    def uncertainty(self) -> Uncertainty | None:
        draws = {key: values[0] for key, values in self._sample.values.items()}
        return Uncertainty.from_solution(self.solution, draws if self.converged else {})

    @cached_property
    def draws(self) -> xr.DataTree:
        shape = (CHAIN_COUNT, len(self._population_draws) // CHAIN_COUNT)
        coordinates: dict[str, Any] = {"chain": range(shape[0]), "draw": range(shape[1])}
        variables: dict[str, Any] = {
            str(label): (("chain", "draw"), column.to_numpy().reshape(shape))
            for label, column in self._population_draws.drop(columns=["chain", "draw"]).items()
        }
        for name, column in self._personal_draws.items():
            values = column.to_numpy().reshape(-1, *shape).transpose(1, 2, 0)
            variables[f"participants.{name}"] = (("chain", "draw", "participant"), values)
            coordinates["participant"] = self.participants["participant"].tolist()
        attributes = {"inference_library": "boundedbayes", "sample_dims": ["chain", "draw"]}
        return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coordinates, attributes)})

    @cached_property
    @override
    def age_tests(self) -> pd.DataFrame:
        table = super().age_tests
        return table if self.converged else table.iloc[:0]

    @property
    @override
    def heading(self) -> str:
        return super().heading.replace(" fit of ", " posterior of ", 1)

    @override
    def _tabulate_estimates(self) -> pd.DataFrame:
        return tables.tabulate_estimates(self._sample, self._medians)

    @override
    def _describe_convergence_failure(self) -> str:
        labels = ", ".join(self.diagnostics.query("not converged").index)
        return (
            f"NOT CONVERGED. The chains did not converge for {labels}, so there are no estimates. "
            f"Convergence needs R-hat below {MAX_R_HAT}, and a bulk and a tail ESS of {MIN_ESS}. "
            "Ask for more `draws`, state narrower `priors`, or give some parameters a value."
        )

    @override
    def _list_estimate_warnings(self) -> list[str]:
        return [*super()._list_estimate_warnings(), *adequacy.list_posterior_warnings(self._sample)]

    @override
    def _draw_parameters(
        self, count: int, rng: np.random.Generator, is_conditional: bool
    ) -> ParameterDraws:
        """Each replicate has one draw of the posterior."""
        indices = rng.integers(self._medians.points.shape[1], size=count)
        if is_conditional and self.solution.likelihood.has_participant_effects:
            effects = list(self._sample.effects[..., indices].astype(float))
        else:
            effects = super()._draw_parameters(count, rng, is_conditional=False).effects
        return ParameterDraws(self._medians.points[:, indices], effects)

    @override
    def _collect_criteria(self) -> dict[str, float]:
        return {}

    @cached_property
    def _population_draws(self) -> pd.DataFrame:
        return tables.tabulate_population_draws(self._sample)

    @cached_property
    def _personal_draws(self) -> pd.DataFrame:
        return tables.tabulate_personal_draws(self._sample)

    @classmethod
    @override
    def _list_file_names(cls) -> list[str]:
        return [
            *super()._list_file_names(),
            *(f"{name}.parquet" for name in (*_PARAMETER_TABLE_NAMES, *_DRAW_TABLE_NAMES)),
            *(f"{name}.csv" for name in _PARAMETER_TABLE_NAMES),
        ]

    @override
    def _write_files(self, staging: StagingDirectory) -> None:
        super()._write_files(staging)
        for name in _PARAMETER_TABLE_NAMES:
            table = getattr(self, name).reset_index()
            parquet.write_table(staging / f"{name}.parquet", table)
            write_csv(staging / f"{name}.csv", [table])
        for name in _DRAW_TABLE_NAMES:
            parquet.write_table(staging / f"{name}.parquet", getattr(self, f"_{name}"))
        metadata = {name: getattr(self, name) for name in _PosteriorMetadata.model_fields}
        staging.metadata = {**staging.metadata, **metadata}

    @classmethod
    @override
    def _read_files(cls, directory: Path, manifest: Manifest, **options: Any) -> Self:
        fit = super()._read_files(directory, manifest, **options)
        vars(fit).update(parse_metadata(_PosteriorMetadata, directory, manifest))
        for name in _PARAMETER_TABLE_NAMES:
            table = parquet.read_table(directory / f"{name}.parquet")
            setattr(fit, name, table.set_index("parameter"))
        for name in _DRAW_TABLE_NAMES:
            setattr(fit, f"_{name}", parquet.read_table(directory / f"{name}.parquet"))
        return fit

    @override
    def _format_estimates(self) -> pd.DataFrame:
        table = self.diagnostics[["r_hat"]].set_axis(["R-hat"], axis="columns")
        for name in ("bulk", "tail"):
            table[f"{name} ESS"] = self.diagnostics[f"ess_{name}"].fillna(0).astype(int)
        if self.converged:
            table = super()._format_estimates().join(table)
        if self.prior_dominated:
            table["note"] = [
                "mostly prior" * (name in self.prior_dominated) for name in table.index
            ]
        return table

    @override
    def _list_extra_tables(self) -> list[CaptionedTable]:
        priors = self.priors.rename(columns={"low": "95% low", "high": "95% high"})
        return [*super()._list_extra_tables(), CaptionedTable("Priors", priors)]

    @override
    def _describe_method(self) -> str:
        return (
            f"{len(self._population_draws):,} draws from {CHAIN_COUNT} chains, with seed "
            f"{self.seed} and thinning {self.thinning}."
        )
