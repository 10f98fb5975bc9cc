"""`compare_age_effects`: test which parameters the data need to vary with age."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import InstanceOf
from scipy.special import fdtrc

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes._core.progress import show_progress
from boundedbayes._core.validation import validate_arguments
from boundedbayes.data import Dataset, Source
from boundedbayes.data.probability_scales import ProbabilityScale
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.fitting import age_variants, model_variants
from boundedbayes.fitting.age_effects_result import AgeEffects
from boundedbayes.fitting.candidates import Candidate, prepare_models, share_defaults
from boundedbayes.fitting.convergence import has_converged
from boundedbayes.fitting.fit import collect_reader_options, prepare_dataset
from boundedbayes.fitting.information_criteria import compute_criterion_terms
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate, maximize_likelihood
from boundedbayes.fitting.result import Fit
from boundedbayes.scenario import ScenarioSource, load_scenario
from boundedbayes.storage.directory import PathLike

_FULL_MODEL = "with every age curve"
_RECHECK_GAIN = 1.5  # in log-likelihood. A larger one is confirmed from a second starting point.
_OPTIMIZER_ERROR = 0.01  # in log-likelihood


@validate_arguments
def compare_age_effects(
    scenario: ScenarioSource,
    data: Source | InstanceOf[Dataset],
    *,
    level: Literal["pooled", "hierarchical"] | None = None,
    columns: Mapping[str, str] | None = None,
    where: RowFilter | None = None,
    scale: ProbabilityScale = None,
    ends: float | None = None,
    first: str | int | None = None,
    keep_outliers: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> AgeEffects:
    """Test each free or default parameter's change with age, while the others keep theirs.

    A free parameter without a curve over age gets a `log_linear` one. The model with every curve
    is then compared with the models that lack one.

    Parameters
    ----------
    scenario, data, columns, where, scale, ends, first, keep_outliers, out, overwrite
        As for `fit`.
    level
        As for `compare`, except "participant".

    Raises
    ------
    InputError
        If no free parameter applies to participants of different ages.
    """
    with AgeEffects._stage_directory(out, overwrite=overwrite) as staging:
        options = collect_reader_options(
            columns=columns,
            where=where,
            scale=scale,
            ends=ends,
            first=first,
            keep_outliers=keep_outliers or None,
        )
        scenario, dataset = prepare_dataset(load_scenario(scenario), data, options)
        scenario = age_variants.add_age_curves(scenario, dataset)
        names = model_variants.list_defining_parameters(scenario)
        candidates = {_FULL_MODEL: Candidate(scenario, dataset, names, is_derived=False)}
        model = prepare_models(share_defaults(candidates, scenario), level)[_FULL_MODEL]
        result = _create_result(*_fit_nested_models(model.estimate_parameters()), options)
        result._write_directory(staging)
    return result


type _ReducedModels = dict[tuple[str, ...], MaximumLikelihoodEstimate]
"""By the names of the parameters that are constant over age."""


def _fit_nested_models(
    full: MaximumLikelihoodEstimate,
) -> tuple[MaximumLikelihoodEstimate, _ReducedModels]:
    """The full model, improved if a reduced one exceeds it, and the reduced models."""
    names = age_variants.list_age_parameters(full.likelihood)
    if not names:
        raise InputError(
            "No free parameter applies to participants of different ages, so there is no age "
            "effect to test. Make one free, as in `lam: free`, in a cohort whose ages vary."
        )
    subsets, reduced_models = dict.fromkeys([*((name,) for name in names), tuple(names)]), {}
    with show_progress("Fitting", len(subsets), unit="models") as advance_progress:
        for subset in subsets:
            scenario = age_variants.remove_age_curves(full.likelihood, subset)
            likelihood = MarginalLikelihood(scenario, full.likelihood.dataset)
            reduced = maximize_likelihood(likelihood, start=_transfer_estimates(full, likelihood))
            gain = _get_log_likelihood(full) - _get_log_likelihood(reduced)
            if gain > _RECHECK_GAIN:
                reduced = max(reduced, maximize_likelihood(likelihood), key=_get_log_likelihood)
            elif gain < -_OPTIMIZER_ERROR:
                start = _transfer_estimates(reduced, full.likelihood)
                refit = maximize_likelihood(full.likelihood, start=start)
                full = max(full, refit, key=_get_log_likelihood)
            reduced_models[subset] = reduced
            if advance_progress:
                advance_progress(1)
    return full, reduced_models


def _get_log_likelihood(solution: MaximumLikelihoodEstimate) -> float:
    return float(solution.optimum.log_likelihood.sum())


def _transfer_estimates(source: MaximumLikelihoodEstimate, target: MarginalLikelihood) -> Floats:
    """Coordinates of `target`. A slope that `source` lacks is 0, and a level is its mean level."""
    estimates = source.likelihood.decode_points(source.optimum.coordinates[0])
    levels = {
        predictor.key: [estimates[key] for key in predictor.get_design_columns(1)]
        for predictor in source.likelihood.predictors
    }
    for predictor in target.predictors:
        for key in predictor.transforms.keys() - estimates.keys():
            is_coefficient = predictor.transforms[key].is_coefficient
            estimates[key] = np.array(0.0 if is_coefficient else np.mean(levels[predictor.key]))
    transforms = target.transforms.items()
    return np.array([[np.clip(t.encode(estimates[key]), t.low, t.high) for key, t in transforms]])


def _test_reduction(
    full: MaximumLikelihoodEstimate, reduced: MaximumLikelihoodEstimate
) -> dict[str, float]:
    """A likelihood-ratio test, scaled for differences between people that the model omits.

    Near the null hypothesis, the sum of squares of the participants' log-likelihood ratios, divided
    by the statistic, estimates the ratio of the sandwich variance to the model's own variance.
    """
    with_curve, without_curve = compute_criterion_terms(full), compute_criterion_terms(reduced)
    gains = with_curve.log_likelihood - without_curve.log_likelihood
    parameter_count = len(full.likelihood.transforms)
    degrees_of_freedom = parameter_count - len(reduced.likelihood.transforms)
    ratio = max(2 * float(gains.sum()), 0.0)
    dispersion = max(len(gains) * gains.var(ddof=1) / ratio, 1) if ratio else 1
    statistic = ratio / dispersion / degrees_of_freedom
    return {
        "likelihood_ratio": ratio,
        "df": degrees_of_freedom,
        "f": statistic,
        "p": float(
            fdtrc(degrees_of_freedom, max(len(gains) - 1 - degrees_of_freedom, 1), statistic)
        ),
        "delta_aic": (without_curve.aic - with_curve.aic).sum(),
        "delta_bic": (without_curve.bic - with_curve.bic).sum(),
    }


def apply_holm_correction(p_values: Floats) -> Floats:
    """Adjusted p-values that control the familywise error rate."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def _create_result(
    full: MaximumLikelihoodEstimate, reduced_models: _ReducedModels, options: Mapping[str, object]
) -> AgeEffects:
    fit = Fit(full, options)
    tests = {subset: _test_reduction(full, reduced) for subset, reduced in reduced_models.items()}
    rows = {subset[0]: test for subset, test in tests.items() if len(subset) == 1}
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="parameter"))
    table.insert(4, "p_adjusted", apply_holm_correction(table["p"].to_numpy()))
    solutions = {_FULL_MODEL: full} | {
        f"without the age curve of {', '.join(subset)}": reduced
        for subset, reduced in reduced_models.items()
    }
    warnings = [
        f"The search for the model {name} did not converge, so its test is unreliable."
        for name, solution in solutions.items()
        if not has_converged(solution)
    ]
    return AgeEffects(
        heading=f"Age effects in {fit.source}: {fit.sample_description}",
        table=table,
        joint_p=float(tests[tuple(rows)]["p"]),
        estimates=fit.estimates,
        warnings=[*warnings, *(text for text in fit.warnings if text != fit.chance_warning)],
        chance_warning=fit.chance_warning,
        notes=[fit.usage, *full.likelihood.dataset.notes],
        is_within_cohorts=len(fit.scenario.population) > 1,
        fit=fit,
    )
