"""`fit`: estimate the parameters that a scenario declares free.

The data flow of this package: the task reads the data; `strata` matches the rows to
the scenario's learners; `transforms` and `linear_predictors` map the optimizer's coordinates to
each participant's parameters; `marginal_likelihood` integrates over the random effects;
`maximum_likelihood` finds the optimum; and `result.Fit` presents it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, get_args

from pydantic import InstanceOf

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.validation import validate_arguments
from boundedbayes.data import Choices, Dataset, ReportDataset, Source
from boundedbayes.data.confidence_ratings import attach_ratings
from boundedbayes.data.probability_scales import ProbabilityScale
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.fitting.datasets import read_dataset
from boundedbayes.fitting.default_parameters import (
    add_default_parameters,
    add_default_rating_noise,
    find_unidentified_default,
)
from boundedbayes.fitting.identifiability import describe_unidentified_parameters, validate_design
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate, maximize_likelihood
from boundedbayes.fitting.model_variants import apply_pooling
from boundedbayes.fitting.parameter_keys import parse_parameter_key
from boundedbayes.fitting.report_constraints import REPORT_PARAMETERS, create_noise_overrides
from boundedbayes.fitting.result import Fit
from boundedbayes.inference.concepts.second_order_rater import RATER_COLUMN
from boundedbayes.responses.choice import CHOICE_PARAMETERS
from boundedbayes.responses.confidence import ConfidenceRating
from boundedbayes.scenario import Scenario, ScenarioSource, load_scenario
from boundedbayes.storage.directory import PathLike
lazy from boundedbayes.fitting.posterior.result import PosteriorFit
lazy from boundedbayes.fitting.posterior.sampler import sample_posterior

type Pooling = Literal["pooled", "hierarchical", "participant"]


@validate_arguments
def fit(
    scenario: ScenarioSource,
    data: Source | InstanceOf[Dataset],
    *,
    level: Pooling | None = None,
    method: Literal["likelihood", "posterior"] = "likelihood",
    priors: Mapping[str, Any] | None = None,
    draws: int | None = None,
    seed: int | None = None,
    predict: Source | None = None,
    columns: Mapping[str, str] | None = None,
    where: RowFilter | None = None,
    scale: ProbabilityScale = None,
    ends: float | None = None,
    first: str | int | None = None,
    keep_outliers: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Fit:
    """Fit a scenario's free parameters to data.

    Parameters
    ----------
    scenario
        A bundled name, a path, a dict or a `Scenario`, with `free` in place of some numbers.
    data
        Belief reports, choices or concept judgments: a file, a directory, a DataFrame or a result.
    level
        By default "hierarchical" if a parameter has a `spread`, and otherwise "pooled". "pooled"
        removes every spread, "hierarchical" adds one to the first free parameter, and
        "participant" fits a separate value of each free parameter to each participant.
    method
        "likelihood" maximises the likelihood. "posterior" samples, and returns a `PosteriorFit`.
    priors
        For "posterior", the priors that replace defaults: ``{"lam.slope": {"normal": [0, 0.2]}}``.
    draws
        For "posterior", the number of draws of all chains together. By default 4,000.
    seed
        Replaces the scenario's seed, which the sampler uses. Without either, it uses 0.
    predict
        Another table, whose predictions become `Fit.predictions`.
    columns
        The header of each column, such as ``{"report": "ProbEstimate"}``.
    where
        The rows to read, such as ``{"trial_type": "slider"}``. The others are counted as unused.
    scale
        The response scale: ``(1, 7)``, ``(0, 100, 11)`` with its number of points, or one for each
        column, as in ``{"report": (1, 7), "prior": 1}``. By default it is inferred.
    ends
        Reports and priors within this of 0 or 1 are censored. By default only those at an end of
        the scale are.
    first
        For choices, the response that means the bag that a positive ``llr`` favours.
    keep_outliers
        Accept an age or covariate that is far from all other participants' values.
    out
        The output directory.
    overwrite
        Replace an earlier fit in `out`.

    Raises
    ------
    InputError
        If the likelihood does not support a setting, or the data cannot identify a free parameter.
    """
    is_posterior = method == "posterior"
    if not is_posterior and (priors is not None or draws is not None):
        raise InputError('`priors` and `draws` need method="posterior" (--method posterior).')
    result_class = PosteriorFit if is_posterior else Fit
    with result_class._stage_directory(out, overwrite=overwrite) as staging:
        scenario = load_scenario(scenario, seed=seed)
        if not scenario.free:
            raise InputError(
                "The scenario has nothing to fit. Write `free` in place of a number, as in "
                "`lam: free`."
            )
        options = collect_reader_options(
            columns=columns,
            where=where,
            scale=scale,
            ends=ends,
            first=first,
            keep_outliers=keep_outliers or None,
        )
        scenario, dataset = prepare_dataset(scenario, data, options)
        result: Fit
        if is_posterior:
            sample = sample_posterior(
                create_default_likelihood(scenario, dataset, level)[0],
                is_per_participant=level == "participant",
                priors=priors,
                draw_count=draws,
            )
            result = PosteriorFit(sample, options)
        else:
            result = Fit(estimate_parameters(scenario, dataset, level), options)
        if not result.is_identified and not result.no_lam_fits:
            raise InputError(describe_unidentified_parameters(result.solution))
        if predict is not None:
            result.predictions = result.predict(predict)
        result._write_directory(staging)
    return result


def collect_reader_options(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def prepare_dataset(
    scenario: Scenario,
    source: Source | Dataset,
    options: Mapping[str, Any],
    *,
    prefers_choices: bool = False,
) -> tuple[Scenario, Dataset]:
    """The scenario, with the noise that its responses need made free, and the validated dataset.

    Confidence ratings are scored, with the choices, if a parameter of theirs is free. A table
    that has reports too is read as choices under `prefers_choices`, or if a free parameter affects
    only choices.
    """
    is_rated = has_free_rating_parameter(scenario)
    if is_rated:  # a table that also has reports is read as choices
        options = {**options, "columns": {"response": "response", **options.get("columns", {})}}
    prefers_choices = prefers_choices or has_free_choice_parameter(scenario)
    dataset = read_dataset(
        scenario, source, options, require_responses=True, prefers_choices=prefers_choices
    )
    _reject_unused_options(dataset, options)
    if is_rated:
        scenario, notes = add_default_rating_noise(scenario)
        dataset = attach_ratings(dataset, options.get("scale"))
        dataset = replace(dataset, notes=(*dataset.notes, *notes))
    elif isinstance(dataset, ReportDataset):
        overrides, notes = create_noise_overrides(scenario, dataset)
        scenario = load_scenario(scenario, overrides=overrides)
        dataset = replace(dataset, notes=(*dataset.notes, *notes))
    return scenario, dataset


def has_free_rating_parameter(scenario: Scenario) -> bool:
    names = {RATER_COLUMN.name, *ConfidenceRating.list_parameter_names()}
    return any(names.intersection(key.split(".")) for key in scenario.free)


def has_free_choice_parameter(scenario: Scenario) -> bool:
    """Whether a free parameter affects choices or their ratings, but not reports."""
    names = {spec.name for spec in CHOICE_PARAMETERS} - REPORT_PARAMETERS
    parameters = (parse_parameter_key(scenario, key) for key in scenario.free)
    return has_free_rating_parameter(scenario) or any(
        x and x.spec.name in names for x in parameters
    )


def _reject_unused_options(dataset: Dataset, options: Mapping[str, Any]) -> None:
    if isinstance(dataset, ReportDataset) and options.get("first") is not None:
        raise InputError(
            f"`first` (--first) applies to choices, but {dataset.table.name} is read as reports. "
            "Omit it or, to fit a column of choices, map it with --column response=HEADER."
        )
    if isinstance(dataset, Choices) and options.get("ends") is not None:
        raise InputError(
            f"`ends` (--ends) applies to reports, but {dataset.table.name} is read as choices. "
            "Omit it."
        )


def estimate_parameters(
    scenario: Scenario, dataset: Dataset, pooling: Pooling | None
) -> MaximumLikelihoodEstimate:
    """Maximize the likelihood, with each default parameter that the data identify."""
    excluded_names: set[str] = set()
    while True:
        likelihood, default_names = create_default_likelihood(
            scenario, dataset, pooling, excluded_names
        )
        solution = maximize_likelihood(likelihood, is_per_participant=pooling == "participant")
        if not default_names or not (name := find_unidentified_default(solution, default_names)):
            return solution
        excluded_names.add(name)


def create_default_likelihood(
    scenario: Scenario,
    dataset: Dataset,
    pooling: Pooling | None,
    excluded_names: Collection[str] = (),
) -> tuple[MarginalLikelihood, list[str]]:
    """The likelihood with the default parameters that the design allows, and their names."""
    if pooling == "participant":
        return create_marginal_likelihood(scenario, dataset, pooling), []
    defaults = add_default_parameters(scenario, dataset, excluded_names)
    described = replace(dataset, notes=(*dataset.notes, *defaults.list_notes()))
    try:
        return create_marginal_likelihood(defaults.scenario, described, pooling), defaults.names
    except InputError:
        if not defaults.names:
            raise
    excluded_names = {*excluded_names, defaults.names[-1]}
    return create_default_likelihood(scenario, dataset, pooling, excluded_names)


def create_marginal_likelihood(
    scenario: Scenario, dataset: Dataset, pooling: Pooling | None
) -> MarginalLikelihood:
    """The likelihood at the level `pooling`, for a design that passes `validate_design`."""
    levels = get_args(Pooling.__value__)
    if pooling not in (None, *levels):
        raise InputError(f"There is no level {pooling!r}. {suggest_name(pooling, levels)}")
    if pooling in ("pooled", "participant"):
        scenario = apply_pooling(scenario, pooling)
    likelihood = MarginalLikelihood(scenario, dataset)
    if pooling == "hierarchical" and not likelihood.random_effects:
        likelihood = MarginalLikelihood(apply_pooling(scenario, pooling), dataset)
    validate_design(likelihood, is_per_participant=pooling == "participant")
    return likelihood
