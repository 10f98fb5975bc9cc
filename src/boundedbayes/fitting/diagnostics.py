"""The warnings and notes of a fit."""

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Bools
from boundedbayes._core.errors import InputError
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.data import ReportDataset
from boundedbayes.fitting.convergence import count_failures
from boundedbayes.fitting.effect_notes import list_effect_notes
from boundedbayes.fitting.likelihood import LocalLikelihood
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate, maximize_likelihood
from boundedbayes.fitting.model_variants import SLIDER_MODEL, create_candidate_scenario
from boundedbayes.fitting.monte_carlo_error import list_simulation_notes
from boundedbayes.fitting.response_constraints import has_nonuniform_priors
from boundedbayes.fitting.summary_tables import tabulate_estimates, tabulate_participants
from boundedbayes.fitting.weak_parameters import list_weak_parameter_warnings
from boundedbayes.responses.probability_report import REPORT_GAIN
from boundedbayes.rules import UpdateRule
from boundedbayes.rules.bound_rule import list_exponent_parameters, probe_tempering
from boundedbayes.rules.free_exponents import ALPHA, FreeExponents

SLIDER_CONFOUND_WARNING = (
    "This design cannot tell λ from slider use: no block starts from a stated prior other than "
    "50:50, so a learner who under-weights the evidence and one who understates a Bayesian belief "
    "give the same reports. The same holds for any trend with age. Blocks with unequal priors "
    "would separate the two."
)
DECISIVE_AIC_DIFFERENCE = 10  # beyond this, the worse model has essentially no support
_BOUND_MARGIN = 1e-3  # a link function keeps an intercept slightly inside its range


def is_confounded_with_slider(likelihood: MarginalLikelihood) -> bool:
    return isinstance(likelihood.dataset, ReportDataset) and not has_nonuniform_priors(
        likelihood.dataset
    )


def list_capped_names(solution: MaximumLikelihoodEstimate) -> list[str]:
    """The free parameters of rules whose α cannot exceed 1."""
    rules = (rule for rule in _list_rules(solution) if rule.max_alpha <= 1)
    names = {name for rule in rules for name in rule.list_parameter_names()}
    return sorted(names & _get_free_names(solution.likelihood))


def list_alpha_names(solution: MaximumLikelihoodEstimate) -> list[str]:
    """The free parameters that set α directly."""
    names = {name for rule in _list_rules(solution) for name in list_exponent_parameters(rule)[0]}
    return sorted(names & _get_free_names(solution.likelihood))


def detect_over_inference(solution: MaximumLikelihoodEstimate) -> str | None:
    """A warning if λ or a budget is free although the data require α > 1."""
    likelihood = solution.likelihood
    if not list_capped_names(solution):
        return None
    if likelihood.is_expensive and not _has_alpha_near_one(solution):
        return None
    try:
        scenario = create_candidate_scenario(
            likelihood.scenario, FreeExponents.get_kind(), use_scalar_parameters=True
        )
        exponents_likelihood = MarginalLikelihood(scenario, likelihood.dataset)
    except InputError:
        return None
    return describe_over_inference(maximize_likelihood(exponents_likelihood))


def describe_over_inference(exponents_solution: MaximumLikelihoodEstimate) -> str | None:
    """A warning if, in a fit of free exponents, the 95% interval of an α lies above 1."""
    if ALPHA not in (predictor.spec for predictor in exponents_solution.likelihood.predictors):
        return None
    estimates = tabulate_estimates(exponents_solution)
    is_alpha = estimates["key"].astype(str).str.endswith(f".{ALPHA.name}")
    # The margin excludes rounding error in noise-free data.
    exceeds_one = is_alpha & (estimates["low"] > 1 + 1e-6)
    if not exceeds_one.any():
        return None
    listing = "; ".join(
        f"{name} = {row['estimate']:.3f} (95% interval {row['low']:.3f} to {row['high']:.3f})"
        for name, row in estimates[exceeds_one].iterrows()
    )
    return (
        f"No λ fits these data. With free exponents, {listing}: the evidence gets more weight than "
        "Bayes gives it, and no λ or budget makes α exceed 1. Interpret neither; fit `alpha: free`."
    )


def list_warnings(
    solution: MaximumLikelihoodEstimate, estimates: pd.DataFrame, *, is_over_inferring: bool
) -> list[str]:
    """The warnings about the estimates of a fit that converged."""
    likelihood, warnings = solution.likelihood, []
    if solution.is_per_participant:
        warnings += _list_participant_warnings(solution)
    else:
        warnings += _list_bound_warnings(estimates[~_find_expected_bounds(solution, estimates)])
    warnings += list_weak_parameter_warnings(solution, estimates)
    task_values = likelihood.decode_task_values(solution.optimum.coordinates)
    warnings += dict.fromkeys(
        warning
        for stratum in likelihood.strata
        if isinstance(stratum.likelihood, LocalLikelihood)
        for warning in stratum.likelihood.list_warnings(task_values)
    )
    return warnings if is_over_inferring else warnings + _list_slider_warnings(solution)


def list_notes(solution: MaximumLikelihoodEstimate, estimates: pd.DataFrame) -> list[str]:
    notes = [*_list_interval_notes(solution), *list_simulation_notes(solution)]
    notes += list_effect_notes(solution)
    if (is_expected := _find_expected_bounds(solution, estimates)).any():
        notes.append(
            "At a bound, as is usual for a process that is absent or rare, with a one-sided "
            f"interval: {', '.join(estimates.index[is_expected])}."
        )
    return notes


def _find_expected_bounds(solution: MaximumLikelihoodEstimate, estimates: pd.DataFrame) -> Bools:
    """The mask of estimates at the bound where a process outside the rule has no effect.

    Such a process can also be absent at most ages, which takes its slope to a limit.
    """
    rule_names = {name for rule in _list_rules(solution) for name in rule.list_parameter_names()}
    values = dict(zip(estimates["key"], estimates["estimate"], strict=True))
    expected_keys = [
        key
        for predictor in solution.likelihood.predictors
        if predictor.name not in rule_names
        for key, transform in predictor.transforms.items()
        if transform.is_coefficient or _is_neutral(predictor.spec, key, values[key])
    ]
    return np.asarray(estimates["at_bound"].astype(bool) & estimates["key"].isin(expected_keys))


def _is_neutral(spec: ParameterSpec, key: str, value: float) -> bool:
    if key.endswith(".intercept"):
        value = float(spec.invert_link(np.array(value)))
    return abs(value - spec.fill_value) < _BOUND_MARGIN


def _list_interval_notes(solution: MaximumLikelihoodEstimate) -> list[str]:
    likelihood = solution.likelihood
    if solution.is_per_participant or not likelihood.transforms:
        return []
    if not np.isfinite(solution.intervals.degrees_of_freedom) or likelihood.has_participant_effects:
        return []
    clusters = "blocks" if likelihood.is_anonymous else "people"
    return [f"Intervals allow for differences between {clusters}."]


def _list_rules(solution: MaximumLikelihoodEstimate) -> list[UpdateRule]:
    arms = solution.likelihood.scenario.list_arms()
    rules = (cohort.update_rule for arm in arms for cohort in arm.cohorts)
    return list({type(rule): rule for rule in rules}.values())


def _has_alpha_near_one(solution: MaximumLikelihoodEstimate) -> bool:
    participants, alpha_names = (
        tabulate_participants(solution, with_intervals=False),
        set(list_alpha_names(solution)),
    )
    for rule in _list_rules(solution):
        for name in alpha_names.intersection(rule.list_parameter_names()):
            tempering = probe_tempering(rule, {name: participants[name].dropna().tolist()})
            if (tempering.alpha_or_budget > 0.95).any():
                return True
    return False


def _get_free_names(likelihood: MarginalLikelihood) -> set[str]:
    return {predictor.name for predictor in likelihood.predictors if predictor.transforms}


def _list_slider_warnings(solution: MaximumLikelihoodEstimate) -> list[str]:
    """A warning if `report_gain` can explain what the fit attributes to the update rule."""
    likelihood, free_names = solution.likelihood, _get_free_names(solution.likelihood)
    if not (isinstance(likelihood.dataset, ReportDataset) and list_alpha_names(solution)):
        return []
    if is_confounded_with_slider(likelihood):
        return [SLIDER_CONFOUND_WARNING]
    if solution.is_per_participant or REPORT_GAIN.name in free_names:
        return []
    try:
        scenario = create_candidate_scenario(likelihood.scenario, SLIDER_MODEL)
        slider_solution = maximize_likelihood(MarginalLikelihood(scenario, likelihood.dataset))
    except InputError:
        return []
    gain = (slider_solution.optimum.log_likelihood - solution.optimum.log_likelihood).sum()
    extra_parameter_count = len(slider_solution.likelihood.transforms) - len(likelihood.transforms)
    aic_difference = 2 * (gain - extra_parameter_count)
    warning = (
        f"Slider use fits these data better than this model, by {aic_difference:,.0f} in AIC: "
        "people may update as Bayes does and scale what they report. Any trend with age may be in "
        "slider use too. Make `report_gain` free as well, or compare the models."
    )
    return [warning] if aic_difference > DECISIVE_AIC_DIFFERENCE else []


def _list_participant_warnings(solution: MaximumLikelihoodEstimate) -> list[str]:
    participants, warnings = tabulate_participants(solution), []
    if failure_count := count_failures(solution):
        warnings.append(f"The search did not converge for {failure_count:,} participants.")
    bound_counts = participants.filter(regex="_at_bound$").sum()
    if bound_counts.any():
        sentences = (
            f"{str(column).removesuffix('_at_bound')} is at a bound for {count:,} of "
            f"{len(participants):,} participants."
            for column, count in bound_counts[bound_counts > 0].items()
        )
        warnings.append(" ".join(sentences))
    intervals = solution.intervals
    is_unidentified = intervals.is_confounded.any(axis=1) | intervals.has_no_effect.all(axis=1)
    if count := int((is_unidentified & solution.likelihood.has_data).sum()):
        warnings.append(f"{count:,} participants have too little data for an estimate.")
    return warnings


def _list_bound_warnings(estimates: pd.DataFrame) -> list[str]:
    bounded = estimates[estimates["at_bound"].astype(bool)]
    if bounded.empty:
        return []
    listing = ", ".join(f"{label} = {value:.3g}" for label, value in bounded["estimate"].items())
    warnings = [
        f"At the end of the range, with a one-sided interval and no standard error: {listing}."
    ]
    for label, key in bounded["key"].items():
        if key.endswith(".intercept"):
            warnings.append(
                f"{str(label).removesuffix('.intercept')} is at the end of its range for nearly "
                "everyone, so no trend in it can be estimated. Fit one value for all."
            )
    return warnings
