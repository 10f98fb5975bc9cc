"""The parts of a fitted scenario that follow from the data.

These are the knots of `spline: free`, and the random effects without which a hierarchical fit would
assume that a within-participant effect is the same for everyone.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config import serialization
from boundedbayes.config.base import format_location
from boundedbayes.config.distributions import Free, Parameter
from boundedbayes.data import Dataset
from boundedbayes.fitting.age_covariates import fit_age_function
from boundedbayes.fitting.predictor_groups import PredictorGroup, group_predictors
from boundedbayes.fitting.strata import Stratum
from boundedbayes.scenario import Scenario, load_scenario

_KNOT_QUANTILES = (0.05, 0.35, 0.65, 0.95)
_MIN_PARTICIPANT_COUNT = 3  # with a within-participant effect, to estimate its SD
_MIN_WITHIN_AGE_FRACTION = 0.5  # of the variance of age, for a random slope

type _Replacements = Iterator[tuple[str, Parameter]]


def complete_scenario(
    scenario: Scenario, dataset: Dataset, strata: list[Stratum]
) -> Scenario | None:
    """The scenario after one round of additions, or None if it is complete."""
    groups = group_predictors(strata)
    replacements = dict(_choose_knots(groups))
    if not replacements and "participant" in dataset.frame:
        random_names = {g.predictor.name for g in groups if g.predictor.has_random_effect}
        groups = [group for group in groups if group.predictor.name in random_names]
        replacements = dict(_add_deviations(scenario, groups)) or dict(_add_random_slopes(groups))
    return _replace_parameters(scenario, replacements) if replacements else None


def _choose_knots(groups: list[PredictorGroup]) -> _Replacements:
    for group in groups:
        predictor = group.predictor
        if not isinstance(parameter := predictor.quantity, Parameter):
            continue
        if parameter.spline is not None and not parameter.knot_values:
            ages = group.get_covariate("age")
            knots = np.unique(ages)
            if len(knots) > len(_KNOT_QUANTILES):
                knots = np.unique(np.quantile(ages, _KNOT_QUANTILES).round(1))
            if len(knots) < 2:
                raise InputError(
                    f"The ages in these data do not vary enough for {predictor.key}.spline. "
                    f"Write `{predictor.name}: free`."
                )
            spline = dict.fromkeys(knots.tolist(), Free())
            yield predictor.key, parameter.model_copy(update={"spline": spline})


def _add_random_slopes(groups: list[PredictorGroup]) -> _Replacements:
    """A random slope, centered at the covariate's mean, for each free within-participant slope."""
    for group in groups:
        parameter = group.predictor.quantity
        if not (isinstance(parameter, Parameter) and (curve := parameter.log_linear)):
            continue
        origins = {
            name: float(group.get_covariate(name).mean())
            for name, coefficient in ({"age": curve.slope} | curve.covariates).items()
            if isinstance(coefficient, Free)
            and name not in curve.spreads
            and _varies_within_participants(group, name)
        }
        if origins:
            update = {
                "spreads": curve.spreads | dict.fromkeys(origins, Free()),
                "spread_origins": curve.spread_origins | origins,
            }
            curve = curve.model_copy(update=update)
            yield group.predictor.key, parameter.model_copy(update={"log_linear": curve})


def _varies_within_participants(group: PredictorGroup, name: str) -> bool:
    """Age, or a function of it, counts only if most of its variance is within participants."""
    values = group.get_covariate(name)
    deviations = _center_by_participant(values, group.participant_indices)
    is_varying = abs(deviations) > 1e-9 * abs(values).max()
    if len(np.unique(group.participant_indices[is_varying])) < _MIN_PARTICIPANT_COUNT:
        return False
    if "age" in group.covariate_names and fit_age_function(group.get_covariate("age"), values):
        return bool(deviations.var() > _MIN_WITHIN_AGE_FRACTION * values.var())
    return True


def _center_by_participant(values: Floats, participant_indices: Array) -> Floats:
    counts = np.bincount(participant_indices)[participant_indices]
    return values - np.bincount(participant_indices, values)[participant_indices] / counts


def _add_deviations(scenario: Scenario, groups: list[PredictorGroup]) -> _Replacements:
    """A deviation for each block type or condition in which the same participants take part."""
    groups_by_name = defaultdict(list)
    for group in groups:
        groups_by_name[group.predictor.name].append(group)
    for levels in groups_by_name.values():
        parameters = [Parameter.from_quantity(level.predictor.quantity) for level in levels]
        if len(levels) < 2 or any(parameter.deviations for parameter in parameters):
            continue
        is_member = np.zeros(
            (len(levels), max(g.participant_indices.max() for g in levels) + 1), bool
        )
        for row, level in zip(is_member, levels, strict=True):
            row[level.participant_indices] = True
        is_member &= is_member.sum(axis=0) > 1
        is_free = np.array([bool(level.get_design_columns()) for level in levels])
        is_within = is_free & (is_member.sum(axis=1) >= _MIN_PARTICIPANT_COUNT)
        has_deviation = is_within.copy()
        if is_member.sum(axis=0).max() == 2:
            # Two spreads and one deviation span the covariance of two levels.
            is_set = [".set." in level.predictor.key for level in levels]
            order = np.lexsort((is_set, is_free))
            has_deviation[order] &= (is_member[order].cumsum(axis=0) * is_member[order] > 1).any(1)
        for index in np.flatnonzero(is_within).tolist():
            key, parameter, update = (
                levels[index].predictor.key,
                parameters[index],
                dict[str, Any](),
            )
            if parameter.spread is None and not parameter.lognormal:
                update["spread"] = Free()
            if has_deviation[index]:
                update["deviations"] = {_get_level_name(scenario, key): Free()}
            if update:
                yield key, parameter.model_copy(update=update)


def _get_level_name(scenario: Scenario, key: str) -> str:
    if match := re.match(r"task\.blocks\.(\d+)\.set\.", key):
        return str(scenario.task.resolve_blocks()[int(match[1])].name)
    if match := re.match(r"conditions\.(.+?)(?:\.task\.blocks\.(\d+))?\.set\.", key):
        return "_".join(filter(None, match.groups()))
    return "baseline"


def _replace_parameters(scenario: Scenario, replacements: dict[str, Parameter]) -> Scenario:
    document = scenario.to_dict()
    locations = {
        format_location(location[:length]): location[:length]
        for location, _ in serialization.iterate_leaves(scenario)
        for length in range(1, len(location) + 1)
    }
    for key, parameter in replacements.items():
        parent: Any = document
        for component in locations[key][:-1]:
            parent = parent[component]
        parent[locations[key][-1]] = serialization.to_plain_data(parameter, resolved=False)
    return load_scenario(document)
