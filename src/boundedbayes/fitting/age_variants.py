"""Scenarios in which free parameters gain or lose their curves over age."""

from collections.abc import Collection
from typing import Any

import numpy as np

from boundedbayes._core.errors import InputError
from boundedbayes.config.distributions import Free, Parameter
from boundedbayes.config.serialization import to_plain_data
from boundedbayes.data import Dataset
from boundedbayes.fitting.age_covariates import fit_age_function
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.predictor_groups import PredictorGroup, group_predictors
from boundedbayes.fitting.strata import stratify_dataset
from boundedbayes.scenario import Scenario, load_scenario


def add_age_curves(scenario: Scenario, dataset: Dataset) -> Scenario:
    """Give a free slope to each free parameter that has no curve, where the ages vary."""
    if "age" not in dataset.frame or "participant" not in dataset.frame:
        raise InputError(
            f"Age effects need the columns `participant` and `age`, but {dataset.table.name} lacks "
            "one. Add it, or name its header in `columns` (--column)."
        )
    overrides: dict[str, Any] = {
        f"population.{index}.age": 0  # a curve requires the key, but a fit takes the data's ages
        for index, cohort in enumerate(scenario.population)
        if "age" not in cohort.numeric_covariates
    }
    for group in group_predictors(stratify_dataset(scenario, dataset)[1]):
        rows = np.concatenate([stratum.row_indices for stratum in group.strata])
        ages = dataset.frame["age"].iloc[rows]
        if group.get_design_columns() and "age" not in group.covariate_names and ages.nunique() > 1:
            form = _create_form(group)
            if "lognormal" in form:
                form["spread"] = form["lognormal"][1]
            curve = form.get("log_linear", {"intercept": "free"})
            curve |= {"slope": "free", "at_age": round(float(ages.mean()), 1)}
            overrides[group.predictor.key] = _select_random_terms(form) | {"log_linear": curve}
    return load_scenario(scenario, overrides=overrides)


def list_age_parameters(likelihood: MarginalLikelihood) -> list[str]:
    """The names of the parameters whose change with age is estimated."""
    groups = group_predictors(likelihood.strata)
    return list(dict.fromkeys(group.name for group in groups if _has_free_curve(group)))


def remove_age_curves(likelihood: MarginalLikelihood, names: Collection[str]) -> Scenario:
    """The fitted scenario with `names` constant over age. Their random effects are kept."""
    overrides = {}
    for group in group_predictors(likelihood.strata):
        if group.name in names and _has_free_curve(group):
            form = _create_form(group)
            if curve := form.get("log_linear"):
                curve["slope"], ages = 0, group.get_covariate("age")
                for name in curve.get("covariates", ()):
                    if fit_age_function(ages, group.get_covariate(name)):  # such as age²
                        curve["covariates"][name] = 0
            else:
                form = _select_random_terms(form) | {"value": "free"}
            overrides[group.predictor.key] = form
    return load_scenario(likelihood.scenario, overrides=overrides)


def _has_free_curve(group: PredictorGroup) -> bool:
    """Whether a constant is a special case of the group's curve."""
    parameter = Parameter.from_quantity(group.predictor.quantity)
    values = [curve.slope] if (curve := parameter.log_linear) else parameter.knot_values.values()
    has_curve = len(values) > (0 if curve else 1)
    return has_curve and all(isinstance(value, Free) for value in values)


def _create_form(group: PredictorGroup) -> dict[str, Any]:
    return dict(to_plain_data(Parameter.from_quantity(group.predictor.quantity), resolved=False))


def _select_random_terms(form: dict[str, Any]) -> dict[str, Any]:
    return {key: form[key] for key in ("spread", "deviations") if key in form}
