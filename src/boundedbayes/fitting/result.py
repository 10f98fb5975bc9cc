"""`Fit`, the result of a fit."""

from collections.abc import Mapping
from functools import cached_property
from math import log
from pathlib import Path
from typing import Any, Literal, Self, override

import numpy as np
import pandas as pd

from boundedbayes._core.errors import InputError
from boundedbayes._core.formatting import CaptionedTable
from boundedbayes._core.validation import validate_arguments
from boundedbayes.config import yaml_parser
from boundedbayes.data import Choices, Dataset, ReportDataset, Source
from boundedbayes.fitting import (
    age_curves,
    convergence,
    derived_quantities,
    diagnostics,
    fit_storage,
    model_variants,
    prediction,
    summary_tables,
)
from boundedbayes.fitting.contrasts.contrast import Contrast, estimate_contrast
from boundedbayes.fitting.contrasts.uncertainty import Uncertainty
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.personal_effects import draw_random_effects
from boundedbayes.learners.settings import list_known_specs
from boundedbayes.scenario import Scenario, load_scenario
from boundedbayes.storage.directory import StagingDirectory
from boundedbayes.storage.manifest import MANIFEST_FILE, Manifest
from boundedbayes.storage.stored_result import DisplayBlock, StoredResult
lazy from boundedbayes.fitting.checks.checker import PredictiveChecker
lazy from boundedbayes.fitting.checks.design import FittedDesign
lazy from boundedbayes.fitting.checks.replication import ParameterDraws
lazy from boundedbayes.fitting.checks.statistics import summarize_checks
lazy from boundedbayes.fitting.fit_report import render_fit_report
lazy from boundedbayes.plotting.fit_plots import FitPlots

type EffectSource = Literal["participants", "population"]


class Fit(StoredResult):
    """Estimates of a scenario's free parameters. Each table is computed on first access.

    Attributes
    ----------
    estimates : DataFrame
        One row per free parameter, by its short name: ``estimate``, ``se``, the 95% interval from
        ``low`` to ``high``, ``p`` for a slope or coefficient of 0, ``at_bound``, its dotted ``key``
        in the scenario, and its ``status``: "ok", "not converged" or "not identified". For
        per-participant fits, the median over participants.
    derived : DataFrame
        Quantities that the data identify whatever the task's settings, such as ``label_weight``.
    participants : DataFrame
        One row per participant, with their estimates or, in a hierarchical fit, their posterior
        medians and intervals at their first visit.
    curves : DataFrame
        Each fitted curve over age, with its 95% band.
    age_tests : DataFrame
        For each curve, the test of any change with age: ``f``, its numerator's ``df``, and ``p``.
    rows : DataFrame
        The rows that were used, with the ``observed`` and ``predicted`` values.
    scenario : Scenario
        The scenario with the estimates filled in, ready for `run`.
    level : str
        "pooled", "hierarchical" or "participant".
    log_likelihood, aic, bic : float
        For reports, the likelihood is a density of log-odds.
    parameters, n, people : int
        The numbers of free parameters, of rows used and of participants.
    converged, is_identified : bool
        Whether the search reached a maximum, and whether the data determine every parameter.
    no_lam_fits : bool
        Whether the responses are no better than chance, or λ or a budget is free although the 95%
        interval of a free α lies above 1.
    alerts, warnings, notes : list of str
        The problems that lead the output; those and all others; and how the data were read.
    predictions : DataFrame or None
        The table passed as `predict`, with its predictions.
    """

    KIND = "fit"
    _manifest_path: Path | None = None  # set on a loaded fit, which has no `solution`

    def __init__(self, solution: MaximumLikelihoodEstimate, options: Mapping[str, Any]) -> None:
        likelihood, dataset = solution.likelihood, solution.likelihood.dataset
        self.solution, self.options = solution, dict(options)
        if isinstance(dataset, ReportDataset | Choices):  # a table to predict may lack the column
            self.options["blank"] = "report" if isinstance(dataset, ReportDataset) else "response"
        self.name, self.source = likelihood.scenario.name, Path(dataset.table.name).name
        if solution.is_per_participant:
            self.level = "participant"
        else:
            self.level = "hierarchical" if likelihood.random_effects else "pooled"
        self.log_likelihood = float(solution.optimum.log_likelihood.sum())
        self.parameters = summary_tables.count_parameters(solution)
        self.n, self.usage = dataset.usage.used, str(dataset.usage)
        self.responses = likelihood.response_count
        self.people = 0 if likelihood.is_anonymous else int(np.count_nonzero(likelihood.has_data))
        self.predictions: pd.DataFrame | None = None

    @property
    def aic(self) -> float:
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.parameters * log(self.responses) - 2 * self.log_likelihood

    @property
    def values(self) -> dict[str, float]:
        """The estimates by dotted key, as in `Scenario.free`."""
        return dict(zip(self.estimates["key"], self.estimates["estimate"], strict=True))

    @cached_property
    def converged(self) -> bool:
        return convergence.has_converged(self.solution)

    @cached_property
    def is_identified(self) -> bool:
        if not self.solution.likelihood.transforms:
            return True
        return not self.solution.intervals.is_unidentified.all(axis=0).any()

    @cached_property
    def estimates(self) -> pd.DataFrame:
        return convergence.add_status(self._tabulate_estimates(), self.solution, self.converged)

    @cached_property
    def derived(self) -> pd.DataFrame:
        return derived_quantities.tabulate_derived_quantities(self.scenario, self.estimates)

    @cached_property
    def participants(self) -> pd.DataFrame:
        return summary_tables.tabulate_participants(self.solution)

    @cached_property
    def curves(self) -> pd.DataFrame:
        return age_curves.tabulate_age_curves(self.solution)

    @cached_property
    def age_tests(self) -> pd.DataFrame:
        return age_curves.tabulate_age_tests(self.solution)

    @cached_property
    def rows(self) -> pd.DataFrame:
        return summary_tables.tabulate_fitted_rows(self.solution)

    @cached_property
    def scenario(self) -> Scenario:
        if self._manifest_path is not None:
            document = yaml_parser.parse_yaml(self.scenario_text, str(self._manifest_path))
            return load_scenario(dict(document))
        likelihood = self.solution.likelihood
        final_iterate = likelihood.decode_points(self.solution.optimum.coordinates)
        values = {
            key: float(final_iterate[key][0] if np.isnan(estimate) else estimate)
            for key, estimate in self.values.items()
        }
        return model_variants.fill_free_values(likelihood.scenario, values)

    @cached_property
    def scenario_text(self) -> str:
        return self.scenario.to_yaml()

    @cached_property
    def own_points(self) -> dict[str, dict[str, float]]:
        """For per-participant fits, each participant's values by dotted key."""
        if not self.solution.is_per_participant:
            return {}
        likelihood = self.solution.likelihood
        estimates = likelihood.decode_points(self.solution.optimum.coordinates)
        names = prediction.list_participant_names(likelihood)
        return {
            names[index]: {key: float(values[index]) for key, values in estimates.items()}
            for index in np.flatnonzero(likelihood.has_data).tolist()
        }

    @cached_property
    def over_inference_warning(self) -> str | None:
        return diagnostics.detect_over_inference(self.solution)

    @cached_property
    def chance_warning(self) -> str | None:
        return self._checker.describe_chance_responding()

    @cached_property
    def no_lam_fits(self) -> bool:
        return bool(self.chance_warning or self.over_inference_warning)

    @cached_property
    def alerts(self) -> list[str]:
        alerts = [
            self.chance_warning or self.over_inference_warning,
            None if self.converged else self._describe_convergence_failure(),
            None if self.is_identified else convergence.describe_unidentified(self.estimates),
        ]
        return [alert for alert in alerts if alert]

    @cached_property
    def warnings(self) -> list[str]:
        warnings = [*self.alerts, *self._checker.list_impossibility_warnings()]
        return warnings + self._list_estimate_warnings() if self._has_estimates else warnings

    @cached_property
    def notes(self) -> list[str]:
        notes = [*self.solution.likelihood.dataset.notes]
        if self._has_estimates:
            notes += diagnostics.list_notes(self.solution, self.estimates)
            notes += derived_quantities.describe_derived_quantities(self.scenario, self.derived)
        return notes

    @property
    def heading(self) -> str:
        level = "Per-participant" if self.level == "participant" else self.level.capitalize()
        return f"{level} fit of {self.name} to {self.source}: {self.sample_description}"

    @property
    def sample_description(self) -> str:
        if not self.people:
            return f"{self.responses:,} responses"
        noun = "participant" if self.people == 1 else "participants"
        return f"{self.responses:,} responses from {self.people:,} {noun}"

    @property
    def plot(self) -> FitPlots:
        """Figures: `by_age`, `participants`, `predictions`, `updates`, `checks` and `learning`."""
        return FitPlots(self, {name: spec.label for name, spec in list_known_specs().items()})

    def test_contrast(self, contrast: str) -> Contrast:
        """The estimate, 95% interval and p of an expression such as ``"a.lam - b.lam"``.

        It may have the labels of `estimates`, a parameter of a cohort, condition or block type, a
        curve's value at an age as in ``lam(12)``, numbers, ``+ - * /``, ``log`` and ``exp``.
        """
        if not self.converged:
            raise InputError("The fit did not converge, so it has no estimates to contrast.")
        return estimate_contrast(contrast, self.scenario, self.estimates, self.uncertainty)

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        return Uncertainty.from_solution(self.solution)

    def predict(self, data: Source | Dataset, **options: Any) -> pd.DataFrame:
        """A table's rows, in order, plus ``predicted_report``, ``p_first`` or ``p_yes``.

        A report is predicted from the evidence and the earlier reports of its block. Predictions
        average over the population's `spread`; after per-participant fits they use each
        participant's estimates. `options` replace the fit's `columns`, `where` and `scale`.
        """
        return prediction.predict_table(
            self.scenario,
            self.own_points,
            data,
            self.options | options,
            inherits_columns="columns" not in options,
        )

    @validate_arguments
    def simulate_responses(
        self, count: int = 1, *, seed: int | None = None, effects: EffectSource = "participants"
    ) -> list[pd.DataFrame]:
        """`count` simulated copies of the data's table, with responses from the fitted model.

        Each has the data's own participants, stimuli, scale and missing responses, and can be
        fitted with the same options. Rows that the fit did not use are unchanged.

        Parameters
        ----------
        count
            The number of replicates.
        seed
            Equal arguments give equal replicates. By default they differ on every call.
        effects
            In a hierarchical fit, each replicate draws random effects from the posterior of each
            of the "participants", or draws new ones from the "population".
        """
        return self._checker.simulate_tables(count, seed, is_conditional=effects != "population")

    @validate_arguments
    def check_predictions(
        self, count: int | None = None, *, seed: int = 0, effects: EffectSource = "participants"
    ) -> pd.DataFrame:
        """A row per statistic of the data, against its distribution over `count` replicates.

        The columns are ``observed``; the replicates' ``mean`` and 95% range from ``low`` to
        ``high``; a two-sided ``p``; ``failed``, which allows for the number of rows; and the row's
        ``measure``, ``age_group`` and ``trial``. By default `count` is from 39 to 199, by the size
        of the data, and over 60,000 rows only a random ``sample_share`` of participants is checked.
        See `simulate_responses` for the other arguments.
        """
        if (count, seed, effects) != (None, 0, "participants"):
            return self._checker.tabulate_checks(
                count, seed, is_conditional=effects != "population"
            )
        if isinstance(checks := self._default_checks, str):
            raise InputError(summarize_checks(checks))
        return checks.copy()

    def describe_checks(self) -> str:
        """A sentence that says which of the default predictive checks fail."""
        return summarize_checks(self._default_checks)

    @override
    def html(self) -> str:
        """The report, as one self-contained page."""
        counts: dict[str, float] = {"Participants": self.people} if self.people else {}
        return render_fit_report(
            scenario_name=self.name,
            heading=self.heading,
            alerts=self.alerts,
            statistics=counts | {"Responses": self.responses} | self._collect_criteria(),
            estimates=self._format_estimates(),
            extra_tables=self._list_extra_tables(),
            checks=self._default_checks,
            plots=self.plot,
            has_estimates=self._has_estimates,
            warnings=self._other_warnings,
            notes=[self._describe_method(), self.usage, *self.notes],
            scenario_text=self.scenario_text,
        )

    @property
    def _has_estimates(self) -> bool:
        """Whether the values can be presented as estimates, with intervals."""
        return self.converged and self.is_identified and not self.chance_warning

    @property
    def _other_warnings(self) -> list[str]:
        return [warning for warning in self.warnings if warning not in self.alerts]

    @cached_property
    def _checker(self) -> PredictiveChecker:
        if self._manifest_path is not None:
            raise InputError(
                f"{self._manifest_path.parent} stores the default predictive checks, but not the "
                "data that new replicates need. Fit the data again."
            )
        design = FittedDesign(
            self.solution.likelihood, self.solution.optimum.coordinates, self.scenario
        )
        return PredictiveChecker(design, self._draw_parameters)

    @cached_property
    def _default_checks(self) -> pd.DataFrame | str:
        """The table, or the reason why the fitted model cannot be simulated."""
        try:
            return self._checker.tabulate_checks(None, 0, is_conditional=True)
        except InputError as error:
            return str(error)

    def _draw_parameters(
        self, count: int, rng: np.random.Generator, is_conditional: bool
    ) -> ParameterDraws:
        effects = draw_random_effects(self.solution, count, rng, conditional=is_conditional)
        points = self.solution.optimum.coordinates[:, None]
        return ParameterDraws(points, [effect[:, 0] for effect in effects])

    def _tabulate_estimates(self) -> pd.DataFrame:
        return summary_tables.tabulate_estimates(self.solution)

    def _describe_convergence_failure(self) -> str:
        return convergence.describe_failure(self.solution)

    def _list_estimate_warnings(self) -> list[str]:
        return diagnostics.list_warnings(
            self.solution, self.estimates, is_over_inferring=self.no_lam_fits
        )

    def _collect_criteria(self) -> dict[str, float]:
        return {"Log-likelihood": self.log_likelihood, "AIC": self.aic, "BIC": self.bic}

    def _describe_method(self) -> str:
        return (
            f"Log-likelihood {self.log_likelihood:,.1f}, AIC {self.aic:,.1f}, BIC {self.bic:,.1f}."
        )

    def _format_estimates(self) -> pd.DataFrame:
        if not self._has_estimates:
            return convergence.format_final_values(self.estimates, is_at_chance=self.no_lam_fits)
        headers = {"estimate": "median"} if self.level == "participant" else {}
        return summary_tables.format_estimates(self.estimates).rename(columns=headers)

    def _list_extra_tables(self) -> list[CaptionedTable]:
        if not self._has_estimates or self.derived.empty:
            return []
        headers = {"low": "95% low", "high": "95% high", "derived_from": "derived from"}
        return [CaptionedTable("Derived quantities", self.derived.rename(columns=headers))]

    @override
    def _list_display_blocks(self) -> list[DisplayBlock]:
        tables: list[DisplayBlock] = [self._format_estimates(), *self._list_extra_tables()]
        footer = "\n".join([self._describe_method(), self.usage, *self.notes])
        return [*self.alerts, self.heading, *tables, *self._other_warnings, footer]

    @classmethod
    @override
    def _list_file_names(cls) -> list[str]:
        return list(fit_storage.FILE_NAMES)

    @override
    def _write_files(self, staging: StagingDirectory) -> None:
        fit_storage.write_fit_files(self, self._default_checks, staging)

    @classmethod
    @override
    def _read_files(cls, directory: Path, manifest: Manifest, **options: Any) -> Self:
        fit = cls.__new__(cls)
        vars(fit).update(fit_storage.read_fit_files(directory, manifest))
        fit._manifest_path = directory / MANIFEST_FILE
        return fit
