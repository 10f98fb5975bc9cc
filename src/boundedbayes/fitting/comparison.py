"""`compare`: fit candidate models to the same responses, and rank them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from pydantic import InstanceOf

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes._core.progress import show_progress
from boundedbayes._core.validation import validate_arguments
from boundedbayes.data import Dataset, Source
from boundedbayes.data.probability_scales import ProbabilityScale
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.fitting import diagnostics
from boundedbayes.fitting.candidates import (
    Candidate,
    create_candidates,
    prepare_models,
    resolve_model_sources,
)
from boundedbayes.fitting.comparison_result import Comparison
from boundedbayes.fitting.fit import Pooling, collect_reader_options
from boundedbayes.fitting.information_criteria import compute_criterion_terms
from boundedbayes.fitting.refitting import cross_validate_model
from boundedbayes.fitting.result import Fit
from boundedbayes.scenario import ScenarioSource, load_scenario
from boundedbayes.storage.directory import PathLike


@validate_arguments
def compare(
    scenario: ScenarioSource,
    data: Source | InstanceOf[Dataset],
    *,
    models: str | Sequence[str] | Mapping[str, ScenarioSource] | None = None,
    level: Pooling | None = None,
    folds: int = 5,
    columns: Mapping[str, str] | None = None,
    where: RowFilter | None = None,
    scale: ProbabilityScale = None,
    ends: float | None = None,
    first: str | int | None = None,
    keep_outliers: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Fit candidate models, and rank them by AIC, BIC and held-out likelihood.

    A named candidate replaces the scenario's rule, and varies with age in the same way. The
    scenario's other free parameters, and the default ones, are refitted under each.

    Parameters
    ----------
    scenario, data, columns, where, scale, ends, first, keep_outliers, out, overwrite
        As for `fit`. The scenario need not have a free parameter.
    models
        A list of names: "bayes", "forgetting", "slider" (a Bayesian whose reports are scaled by
        `report_gain`), or the `kind` of any rule, such as "lam" or "delta". Or a mapping from
        labels to scenarios or such names. By default "bayes", "lam", "budget", "exponents", the
        scenario's rule and, for reports, "slider".
    level
        By default each model's first parameter gets a `spread`, unless participants are too few
        or anonymous, or the task is expensive to fit. "hierarchical" requires the spreads, and
        "pooled" and "participant" are as for `fit`.
    folds
        The number of cross-validation folds, to which participants are assigned in rotation.
        0 skips cross-validation, as do per-participant fits.
    """
    if not isinstance(folds, int) or folds < 0 or folds == 1:
        raise InputError(f"`folds` must be 0, or an integer of at least 2, not {folds!r}.")
    sources = resolve_model_sources(models)
    with Comparison._stage_directory(out, overwrite=overwrite) as staging:
        options = collect_reader_options(
            columns=columns,
            where=where,
            scale=scale,
            ends=ends,
            first=first,
            keep_outliers=keep_outliers or None,
        )
        candidates = create_candidates(load_scenario(scenario), sources, data, options, level)
        prepared = prepare_models(candidates, level)
        fits, held_out_scores = {}, {}
        with show_progress("Fitting", len(prepared), unit="models") as advance_progress:
            for name, model in prepared.items():
                solution = model.estimate_parameters()
                fits[name] = Fit(solution, options)
                fold_count = min(folds, int(np.count_nonzero(solution.likelihood.has_data)))
                if fold_count > 1 and not solution.is_per_participant:
                    held_out_scores[name] = cross_validate_model(solution, fold_count)
                if advance_progress:
                    advance_progress(1)
        comparison = _create_comparison(fits, held_out_scores, _describe_defaults(candidates, fits))
        comparison._write_directory(staging)
    return comparison


def _describe_defaults(candidates: dict[str, Candidate], fits: dict[str, Fit]) -> list[str]:
    names = dict.fromkeys(
        predictor.name
        for label, fit in fits.items()
        for predictor in fit.solution.likelihood.predictors
        if predictor.name in candidates[label].defaults
    )
    listing = ", ".join(f"`{name}`" for name in names)
    note = f"Where it is identified and not stated, each model also estimates: {listing}."
    return [note] if names else []


def _tabulate_ranking(fits: dict[str, Fit], held_out_scores: dict[str, Floats]) -> pd.DataFrame:
    terms = {name: compute_criterion_terms(fit.solution) for name, fit in fits.items()}
    table = pd.DataFrame(
        [(fit.parameters, fit.log_likelihood) for fit in fits.values()],
        pd.Index(fits, name="model"),
        ["parameters", "log_likelihood"],
    )
    criteria = {
        criterion: pd.DataFrame({name: getattr(term, criterion) for name, term in terms.items()})
        for criterion in ("aic", "bic")
    }
    for criterion, losses in criteria.items():
        table[criterion] = losses.sum()
    errors = {}
    for criterion, losses in criteria.items():
        table[f"delta_{criterion}"], errors[f"delta_{criterion}_se"] = _subtract_best(losses)
    if held_out_scores:
        scores = pd.DataFrame(held_out_scores)
        table["held_out"] = scores.sum()
        table["delta_held_out"], table["delta_se"] = _subtract_best(-scores)
    return table.assign(**errors)


def _subtract_best(losses: pd.DataFrame) -> tuple[pd.Series[float], pd.Series[float]]:
    """From (participants, models): each total's excess over the lowest, and its standard error."""
    differences = losses.sub(losses[losses.sum().idxmin()], axis="index")
    return differences.sum(), differences.std() * np.sqrt(len(losses))


def _create_comparison(
    fits: dict[str, Fit], held_out_scores: dict[str, Floats], notes: list[str]
) -> Comparison:
    first_fit = next(iter(fits.values()))
    likelihood = first_fit.solution.likelihood
    capped_fits = [fit for fit in fits.values() if diagnostics.list_capped_names(fit.solution)]
    over_inference = capped_fits[0].over_inference_warning if capped_fits else None
    for fit in fits.values():
        if not over_inference and not fit.solution.is_per_participant:
            over_inference = diagnostics.describe_over_inference(fit.solution)
    is_at_chance = all(fit.chance_warning for fit in fits.values())
    warnings = [over_inference] if over_inference and not is_at_chance else []
    has_free_alpha = any(diagnostics.list_alpha_names(fit.solution) for fit in fits.values())
    if has_free_alpha and diagnostics.is_confounded_with_slider(likelihood):
        warnings.append(diagnostics.SLIDER_CONFOUND_WARNING)
    for name, fit in fits.items():
        if not fit.is_identified:
            warnings.append(f"In the {name} model, the data do not determine every parameter.")
        elif not fit.converged:
            warnings.append(f"The search for the {name} model did not converge.")
    heading = f"Comparison of updating rules on {first_fit.source}: {first_fit.sample_description}"
    return Comparison(
        heading=heading,
        table=_tabulate_ranking(fits, held_out_scores),
        estimates=pd.concat({name: fit.estimates for name, fit in fits.items()}, names=["model"]),
        no_lam_fits=is_at_chance or bool(over_inference),
        warnings=warnings,
        notes=[first_fit.usage, *likelihood.dataset.notes, *notes],
        fits=fits,
        chance_warning=first_fit.chance_warning if is_at_chance else None,
    )
