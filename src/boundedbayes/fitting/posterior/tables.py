"""Tables of a posterior sample, with the columns of those of a maximum-likelihood estimate."""

from collections import defaultdict

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes.fitting import summary_tables
from boundedbayes.fitting.age_curves import create_age_curves
from boundedbayes.fitting.personal_effects import compute_first_visit_values
from boundedbayes.fitting.posterior.chains import CHAIN_COUNT
from boundedbayes.fitting.posterior.point_estimate import INTERVAL_PROBABILITIES, PosteriorMedian
from boundedbayes.fitting.posterior.sampler import PosteriorSample

_PROBABILITIES = (0.5, *INTERVAL_PROBABILITIES)
_MAX_CHUNK_SIZE = 1 << 20  # segments × draws in one call

type PersonalDraws = dict[str, Array]
"""By parameter name, the value of each participant as (participants, draws); NaN if unused."""


def tabulate_estimates(sample: PosteriorSample, solution: PosteriorMedian) -> pd.DataFrame:
    table = summary_tables.tabulate_estimates(solution)
    if not solution.is_per_participant:
        table["se"] = [draws.std(ddof=1) for draws in sample.values.values()]
    if not sample.has_converged:
        table[["estimate", "se", "low", "high", "p"]] = np.nan
    return table


def tabulate_diagnostics(sample: PosteriorSample) -> pd.DataFrame:
    """A row per free parameter. For per-participant fits, the worst over participants."""
    table = sample.diagnostics.groupby("parameter").agg(
        {"r_hat": "max", "ess_bulk": "min", "ess_tail": "min", "converged": "all"}
    )
    labels = np.array(sample.density.prior.labels)[table.index]
    return table.set_axis(pd.Index(labels, name="parameter"))


def compute_personal_draws(sample: PosteriorSample) -> PersonalDraws:
    """Each estimated learner parameter, at each participant's first visit."""
    likelihood, points = sample.density.likelihood, sample.points
    chunk_size = max(_MAX_CHUNK_SIZE // max(each.segment_count for each in likelihood.strata), 1)
    chunks = defaultdict(list)
    for start in range(0, points.shape[1], chunk_size):
        chunk = slice(start, start + chunk_size)
        nodes = list(sample.effects[:, :, chunk, None].astype(float)) or None
        for name, values in compute_first_visit_values(likelihood, points[:, chunk], nodes).items():
            chunks[name].append(values.astype(np.float32))
    return {name: np.hstack(arrays) for name, arrays in chunks.items()}


def list_personal_names(sample: PosteriorSample) -> list[str]:
    """The learner parameters that have a random effect for each participant."""
    likelihood = sample.density.likelihood
    predictors = likelihood.predictors if likelihood.has_participant_effects else []
    names = (each.name for each in predictors if each.has_random_effect and each.transforms)
    return list(dict.fromkeys(names))


def tabulate_participants(sample: PosteriorSample, solution: PosteriorMedian) -> pd.DataFrame:
    """The values of a problem that did not converge are NaN."""
    likelihood = solution.likelihood
    identifiers = summary_tables.tabulate_identifiers(likelihood)
    if solution.is_per_participant:
        table = summary_tables.tabulate_participants(solution)
    else:
        columns = identifiers | {"log_likelihood": solution.participant_log_likelihood}
        for name, draws in compute_personal_draws(sample).items():
            median, low, high = np.quantile(draws, _PROBABILITIES, axis=1).astype(float)
            columns[name] = median
            if name in list_personal_names(sample):
                columns |= {f"{name}_low": low, f"{name}_high": high}
        table = pd.DataFrame(columns)[likelihood.has_data].reset_index(drop=True)
    problems = np.flatnonzero(likelihood.has_data) * solution.is_per_participant
    failures = sample.diagnostics.query("not converged")["problem"]
    estimated = table.drop(columns=list(identifiers)).select_dtypes(float).columns
    table.loc[np.isin(problems, failures), estimated] = np.nan
    return table


def tabulate_age_curves(sample: PosteriorSample) -> pd.DataFrame:
    """The posterior median of each curve, with its pointwise 95% band."""
    tables = []
    for label, ages, predictor in create_age_curves(sample.density.likelihood):
        draws = predictor.compute_median(sample.values)
        estimate, low, high = np.quantile(draws, _PROBABILITIES, axis=1)
        identifiers = {"curve": label, "parameter": predictor.name, "age": ages}
        tables.append(pd.DataFrame({**identifiers, "estimate": estimate, "low": low, "high": high}))
    if not (tables and sample.has_converged):
        return pd.DataFrame(columns=["curve", "parameter", "age", "estimate", "low", "high"])
    return pd.concat(tables, ignore_index=True)


def tabulate_population_draws(sample: PosteriorSample) -> pd.DataFrame:
    """A row per draw, and a column per free parameter that the participants share."""
    draw_count = sample.scores.shape[1]
    chains, draws = np.divmod(np.arange(draw_count), draw_count // CHAIN_COUNT)
    table = pd.DataFrame({"chain": chains, "draw": draws})
    if not sample.density.is_per_participant:
        for label, values in zip(sample.density.prior.labels, sample.values.values(), strict=True):
            table[label] = values[0]
    return table


def tabulate_personal_draws(sample: PosteriorSample) -> pd.DataFrame:
    """A row per participant with data and draw, in that order, and a column per personal value."""
    likelihood = sample.density.likelihood
    if sample.density.is_per_participant:
        draws = {}
        for label, (key, values) in zip(
            sample.density.prior.labels, sample.values.items(), strict=True
        ):
            is_used = summary_tables.find_dependent_participants(likelihood, key)
            draws[label] = np.where(is_used[:, None], values, np.nan)
    else:
        names = list_personal_names(sample)
        all_draws = compute_personal_draws(sample) if names else {}
        draws = {name: all_draws[name] for name in names}
    return pd.DataFrame(
        {name: values[likelihood.has_data].ravel() for name, values in draws.items()}
    )
