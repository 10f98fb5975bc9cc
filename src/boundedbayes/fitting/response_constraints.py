"""Which parameters reports and choices can identify, whichever likelihood scores them."""

from collections.abc import Collection, Mapping

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes._kernels.fitting.kalman_filter import InitialStateSource
from boundedbayes.config.distributions import Free, Parameter
from boundedbayes.config.serialization import iterate_leaves
from boundedbayes.data import Choices, Dataset, ReportDataset, Reports
from boundedbayes.data.confidence_ratings import has_ratings
from boundedbayes.data.hypothesis_reports import HypothesisReports
from boundedbayes.data.sequence_preprocessing import get_filter_input
from boundedbayes.fitting.report_constraints import REPORT_PARAMETERS, validate_report_parameters
from boundedbayes.inference.finite.base import UPDATE_NOISE
from boundedbayes.learners.cohort import Cohort
from boundedbayes.learners.settings import Learner
from boundedbayes.responses.choice import CHOICE_PARAMETERS, SAMPLES, TEMPERATURE
from boundedbayes.responses.confidence import ConfidenceRating
from boundedbayes.responses.measures import RUNNING_MEANS
from boundedbayes.responses.report_noise import EVIDENCE_NOISE
from boundedbayes.rules import FORGETTING
from boundedbayes.rules.bound_rule import list_exponent_parameters


def validate_free_parameters(cohort: Cohort, dataset: Dataset, free_names: Collection[str]) -> None:
    """Raise InputError if the rows cannot identify one of `free_names`, or a combination."""
    update_names = {*cohort.update_rule.list_parameter_names(), FORGETTING.name}
    if isinstance(dataset, ReportDataset):
        choice_names = set(_list_choice_parameters(cohort)) - REPORT_PARAMETERS
        for name in choice_names.intersection(free_names):
            raise InputError(
                f"`{name}` has no effect on reports, so it cannot be fitted to them. Give it a "
                "value, or fit the choices by mapping their column: `--column response=HEADER`, or "
                '`columns={"response": HEADER}` in Python.'
            )
        _require_effect(free_names, update_names | REPORT_PARAMETERS, "reports")
        validate_report_parameters(
            cohort, dataset, free_names, has_nonuniform_priors=has_nonuniform_priors(dataset)
        )
    else:
        response_names = set(_list_choice_parameters(cohort))
        if has_ratings(dataset):
            response_names |= set(ConfidenceRating.list_parameter_names())
        _validate_choice_parameters(
            cohort, dataset, update_names.intersection(free_names), free_names
        )
        _require_effect(free_names, update_names | response_names, "choices")
    if FORGETTING.name in free_names and isinstance(dataset, Reports | Choices):
        _, beta_names = list_exponent_parameters(cohort.update_rule)
        for name in beta_names:
            if name in free_names and not get_filter_input(dataset, "initial_log_odds").any():
                raise InputError(
                    f"`{name}` and `forgetting` cannot both be free here: when every block starts "
                    "from 50:50, they have the same effect. Fix one, or collect blocks with "
                    "unequal priors."
                )


def has_nonuniform_priors(dataset: Dataset) -> bool:
    """Whether a block starts from a specified prior other than 0.5, which `report_gain` scales."""
    if isinstance(dataset, HypothesisReports):
        return dataset.has_nonuniform_prior
    is_specified = get_filter_input(dataset, "state_source") == InitialStateSource.TASK_PRIOR
    return bool((abs(get_filter_input(dataset, "initial_log_odds")[is_specified]) > 1e-9).any())


def get_sample_spacing(learner: Learner, dataset: Dataset, outcome_count: int) -> int:
    """The `spacing` of `enumerate_sample_counts`: 0 unless `samples` is estimated."""
    samples = learner.specified_parameters.get(SAMPLES.name)
    if not any(isinstance(value, Free) for _, value in iterate_leaves(samples)):
        return 0
    # The mode of an even number of binary draws is distributed as that of one draw fewer.
    is_majority = learner.choice_model.chooses_mode and outcome_count == 2
    return 2 if is_majority and not has_ratings(dataset) else 1


def center_sample_counts(
    learner: Learner, dataset: Dataset, outcome_count: int, values: Mapping[str, Floats]
) -> Mapping[str, Floats]:
    """`values`, with `samples` shifted if it varies continuously and is interpolated over 1, 3, ….

    A simulation rounds `samples`, so all of [2.5, 4.5) acts as 3. The interpolation must reach 3 at
    that interval's midpoint, or else a curve or a median is underestimated by half a sample.
    """
    if get_sample_spacing(learner, dataset, outcome_count) != 2:
        return values
    samples = Parameter.from_quantity(learner.specified_parameters[SAMPLES.name])
    if samples.forms == ["value"] and samples.spread is None and not samples.deviations:
        return values
    return {**values, SAMPLES.name: np.maximum(values[SAMPLES.name] - 0.5, 1.0)}


def _list_choice_parameters(cohort: Cohort) -> list[str]:
    return [spec.name for spec in (*cohort.choice_model.parameters, *CHOICE_PARAMETERS)]


def _require_effect(free_names: Collection[str], effective_names: set[str], responses: str) -> None:
    for name in free_names:
        if name not in effective_names:
            raise InputError(
                f"`{name}` has no effect on {responses}, so it cannot be fitted to them. "
                "Give it a value, or omit it."
            )


def _validate_choice_parameters(
    cohort: Cohort, dataset: Dataset, free_update_names: set[str], free_names: Collection[str]
) -> None:
    specified = cohort.specified_parameters
    for name in (UPDATE_NOISE.name, EVIDENCE_NOISE.name):
        if specified.get(name, 0.0) != 0.0:
            raise InputError(
                f"The likelihood of choices cannot include `{name}`, since it would have to "
                "integrate over every path of a latent belief. Omit it: `lapse` allows for errors."
            )
    model = cohort.choice_model
    if model.chooses_mode and TEMPERATURE.name in free_names:
        raise InputError(
            "`temperature` has no effect under `response: best`, since a power does not move the "
            "mode. Use `response: sample`."
        )
    if has_ratings(dataset):
        _validate_measure(cohort)
        return
    if SAMPLES.name in free_names and not model.is_changed_by_samples(specified):
        raise InputError(
            "`samples` has no effect on choices under `response: sample`, since a draw from a "
            "sample of draws is one draw. Use `response: best`, or fit confidence ratings too."
        )
    if model.chooses_mode and SAMPLES.name not in specified and free_update_names:
        raise InputError(
            "Under `response: best` a choice shows only which bag is more probable, which does "
            f"not identify `{min(free_update_names)}`. Use `response: sample`, or give `samples`."
        )


def _validate_measure(cohort: Cohort) -> None:
    if cohort.measure in ("correct", "avg_correct"):
        raise InputError(
            f"Under `confidence: {cohort.measure}` a rating depends on the right answers and not "
            "on the belief, so its likelihood says nothing about the learner. Use another "
            "measure, or compare the measures with `confidence`."
        )
    if cohort.measure in RUNNING_MEANS and SAMPLES.name in cohort.specified_parameters:
        raise InputError(
            f"Under `confidence: {cohort.measure}` with `samples`, a rating depends on the samples "
            "of every earlier trial, so the likelihood does not factorize. Omit one of the two."
        )
