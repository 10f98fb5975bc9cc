"""Errors for free parameters that the data cannot identify."""

from collections.abc import Iterable

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.predictor_groups import group_predictors
from boundedbayes.fitting.summary_tables import format_parameter_label
from boundedbayes.scenario import Scenario


def validate_design(likelihood: MarginalLikelihood, *, is_per_participant: bool) -> None:
    """Raise InputError for identifiability problems that are detectable before optimization."""
    dataset, source_name = likelihood.dataset, likelihood.dataset.table.name
    if likelihood.response_count <= len(likelihood.transforms):
        raise InputError(f"{source_name} has too few responses to fit. {dataset.usage}")
    for key in likelihood.specified_values:
        if key not in likelihood.transforms:
            raise InputError(
                f"{key} is free, but no row of {source_name} depends on it. Only a learner's "
                "parameters can be fitted, in cohorts that have data. Give it a value."
            )
    if is_per_participant and (likelihood.is_anonymous or likelihood.task_keys):
        raise InputError(
            "Per-participant fits need a `participant` column, and a scenario in which only "
            "learner parameters are free. Fit the task's parameters first, and then fix them."
        )

    for group in group_predictors(likelihood.strata):
        predictor, columns = group.predictor, group.get_design_columns()
        participant_count = len(np.unique(group.participant_indices))
        if (
            predictor.spread_keys
            and not likelihood.is_anonymous
            and participant_count <= len(columns)
        ):
            raise InputError(
                f"{_join_labels(likelihood.scenario, predictor.spread_keys[-1:])} needs at least "
                f"{len(columns) + 1} participants, and {source_name} has {participant_count}. "
                "Remove the `spread`."
            )
        if len(columns) > 1:
            _validate_full_rank(likelihood.scenario, columns)


def describe_unidentified_parameters(solution: MaximumLikelihoodEstimate) -> str:
    """The error message for free parameters that the likelihood's maximum does not determine."""
    scenario, intervals = solution.likelihood.scenario, solution.intervals
    keys = np.array(list(solution.likelihood.transforms))
    if intervals.is_confounded.any():
        confounded_keys = keys[intervals.is_confounded.any(axis=0)]
        labels = _join_labels(scenario, confounded_keys)
        if len(confounded_keys) == 1:
            return (
                f"These data do not determine {labels}: a range of values fits them equally well. "
                "Give it a value, or use a design in which it has more effect."
            )
        return (
            f"{labels} are confounded in these data: a change in one is offset by the others. "
            "Give one of them a value, or use a design that separates them."
        )
    labels = _join_labels(scenario, keys[intervals.has_no_effect.all(axis=0)])
    return (
        f"These data have no information about {labels}: every value fits them equally well. "
        "Give it a value, or omit it."
    )


def _validate_full_rank(scenario: Scenario, columns: dict[str, Floats]) -> None:
    matrix = np.array(list(columns.values()))
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    matrix /= np.where(norms > 0, norms, 1)
    # Singular values resolve a covariate whose origin is far from its values, such as a year.
    vectors, singular_values, _ = np.linalg.svd(np.linalg.qr(matrix.T, mode="r").T)
    if len(singular_values) < len(columns) or singular_values[-1] < 1e-8:
        loadings = zip(columns, vectors[:, -1], strict=True)
        keys = [key for key, loading in loadings if abs(loading) > 1e-4]
        raise InputError(
            "The ages and covariates in these data do not vary enough to determine "
            f"{_join_labels(scenario, keys)}. Give {'one of them' if len(keys) > 1 else 'it'} "
            "a value."
        )


def _join_labels(scenario: Scenario, keys: Iterable[str]) -> str:
    *labels, last_label = (f"`{format_parameter_label(scenario, key)}`" for key in keys)
    return f"{', '.join(labels)} and {last_label}" if labels else last_label
