"""What a fit keeps of the joint uncertainty of its estimates, and the test that each form gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field
from scipy.special import bdtr, stdtr, stdtrit

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes.fitting.contrasts.expression import Expression
from boundedbayes.fitting.contrasts.quadratic_profile import (
    MAX_SCORE,
    Marginal,
    QuadraticProfile,
    create_score_grid,
)
from boundedbayes.fitting.contrasts.reference_covariates import ReferenceCovariates
from boundedbayes.fitting.intervals import NORMAL_QUANTILE_95
from boundedbayes.fitting.linear_predictors import list_required_covariates
from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate
from boundedbayes.fitting.summary_tables import estimate_median, find_dependent_participants
from boundedbayes.fitting.transforms import create_value_transform
from boundedbayes.storage import parquet
from boundedbayes.storage.directory import StagingDirectory
from boundedbayes.storage.manifest import Manifest
from boundedbayes.storage.stored_result import parse_metadata

UNCERTAINTY_FILE = "uncertainty.parquet"
_MIN_PARTICIPANT_COUNT = 6  # the fewest with a distribution-free 95% interval of a median
_BOOTSTRAP_COUNT = 1999
_MAX_LINK_STANDARD_ERROR = 1.0


class Statistics(NamedTuple):
    estimate: float
    se: float
    low: float
    high: float
    p: float
    method: str


class _QuadraticLikelihood(BaseModel):
    """Each column of the table is a `Marginal`'s values."""

    kind: Literal["likelihood"] = "likelihood"
    limits: list[tuple[float, float]]
    correlation: list[list[float]]
    degrees_of_freedom: float

    def compute_statistics(self, expression: Expression, table: pd.DataFrame) -> Statistics:
        indices = [list(table).index(key) for key in expression.keys]
        marginals = {
            key: Marginal(self.limits[index], table[key].to_numpy())
            for key, index in zip(expression.keys, indices, strict=True)
        }
        correlation = np.array(self.correlation)[np.ix_(indices, indices)]
        profile = QuadraticProfile(expression, marginals, correlation)
        quantile = float(stdtrit(self.degrees_of_freedom, 0.975))
        low, high = profile.compute_interval(quantile)
        distance = profile.compute_distance(expression.null_value)
        standard_error = profile.standard_error
        if any(0 in marginal.limits for marginal in marginals.values()):  # an estimate at a bound
            standard_error = (high - low) / (2 * quantile)
        method = f"t test, {self.degrees_of_freedom:.3g} degrees of freedom"
        return Statistics(
            profile.estimate,
            standard_error,
            low,
            high,
            float(2 * stdtr(self.degrees_of_freedom, -distance)),
            method if self.degrees_of_freedom < 1000 else "z test",
        )


class _PosteriorDraws(BaseModel):
    """Each row of the table is a draw."""

    kind: Literal["posterior"] = "posterior"

    def compute_statistics(self, expression: Expression, table: pd.DataFrame) -> Statistics:
        draws = expression.compute_values({key: table[key].to_numpy() for key in expression.keys})
        method = f"twice the smaller tail of {len(draws):,} posterior draws"
        return _summarize_draws(float(np.median(draws)), draws, expression.null_value, method)


class _ParticipantEstimates(BaseModel):
    """Each row of the table is a participant, with NaN for a parameter that has no estimate."""

    kind: Literal["participants"] = "participants"

    def compute_statistics(self, expression: Expression, table: pd.DataFrame) -> Statistics:
        table = table[expression.keys].dropna(how="all")
        if (count := table.count().min()) < _MIN_PARTICIPANT_COUNT:
            raise InputError(
                f"A test over participants needs at least {_MIN_PARTICIPANT_COUNT} with an "
                f"estimate of {table.count().idxmin()}, and this fit has {count}."
            )
        if len(complete := table.dropna()) >= max(len(table) / 2 + 1, _MIN_PARTICIPANT_COUNT):
            return _test_within_participants(expression, complete)
        return _test_between_participants(expression, table)


class _Description(BaseModel):
    reference: ReferenceCovariates
    model: Annotated[
        _QuadraticLikelihood | _PosteriorDraws | _ParticipantEstimates, Field(discriminator="kind")
    ]


class _Metadata(BaseModel):
    uncertainty: _Description


@dataclass(frozen=True)
class Uncertainty:
    """`table` has a column for each free parameter that has an estimate, by dotted key."""

    description: _Description
    table: pd.DataFrame

    @classmethod
    def from_solution(
        cls, solution: MaximumLikelihoodEstimate, draws: Mapping[str, Floats] | None = None
    ) -> Self:
        """From the posterior `draws` by dotted key or, if they are None, from `solution`."""
        reference = ReferenceCovariates.from_samples(
            (predictor.key, {name: stratum.covariates[name] for name in names})
            for stratum in solution.likelihood.strata
            for predictor in stratum.predictors.values()
            if (names := list_required_covariates(predictor.quantity))
        )
        model: _QuadraticLikelihood | _PosteriorDraws | _ParticipantEstimates
        if solution.is_per_participant:
            model, columns = _ParticipantEstimates(), _collect_participant_estimates(solution)
        elif draws is not None:
            model, columns = _PosteriorDraws(), dict(draws)
        else:
            model, columns = _approximate_likelihood(solution)
        return cls(_Description(reference=reference, model=model), pd.DataFrame(columns))

    @classmethod
    def read_files(cls, directory: Path, manifest: Manifest) -> Self | None:
        """None if the fit was stored without its uncertainty."""
        if UNCERTAINTY_FILE not in manifest.files:
            return None
        description = parse_metadata(_Metadata, directory, manifest).uncertainty
        return cls(description, parquet.read_table(directory / UNCERTAINTY_FILE))

    def write_files(self, staging: StagingDirectory) -> None:
        parquet.write_table(staging / UNCERTAINTY_FILE, self.table)
        metadata = _Metadata(uncertainty=self.description).model_dump(mode="json")
        staging.metadata = {**staging.metadata, **metadata}

    def compute_statistics(self, expression: Expression) -> Statistics:
        return self.description.model.compute_statistics(expression, self.table)


def _collect_participant_estimates(solution: MaximumLikelihoodEstimate) -> dict[str, Floats]:
    likelihood = solution.likelihood
    values = likelihood.decode_points(solution.optimum.coordinates)
    return {
        key: np.where(find_dependent_participants(likelihood, key) & ~mask, values[key], np.nan)
        for key, mask in zip(values, solution.intervals.is_unidentified.T, strict=True)
    }


def _approximate_likelihood(
    solution: MaximumLikelihoodEstimate,
) -> tuple[_QuadraticLikelihood, dict[str, Floats]]:
    if not solution.likelihood.transforms:
        return _QuadraticLikelihood(limits=[], correlation=[], degrees_of_freedom=1), {}
    intervals = solution.intervals
    is_interior = intervals.standard_errors[0] > 0
    is_included = is_interior | intervals.is_inactive[0] | (intervals.high[0] > intervals.low[0])
    scales = np.where(is_interior, intervals.standard_errors[0], np.inf)
    correlation = intervals.covariance[0] / np.outer(scales, scales)
    np.fill_diagonal(correlation, 1)
    marginals = {
        key: _tabulate_marginal(solution, index, key)
        for index, key in enumerate(solution.likelihood.transforms)
        if is_included[index]
    }
    model = _QuadraticLikelihood(
        limits=[marginal.limits for marginal in marginals.values()],
        correlation=correlation[np.ix_(is_included, is_included)].tolist(),
        degrees_of_freedom=min(intervals.degrees_of_freedom, 1e9),
    )
    return model, {key: marginal.values for key, marginal in marginals.items()}


def _tabulate_marginal(solution: MaximumLikelihoodEstimate, index: int, key: str) -> Marginal:
    """At a bound, the standard error is the one that reproduces the one-sided interval."""
    intervals, transform = solution.intervals, solution.likelihood.transforms[key]
    center, error = solution.optimum.coordinates[0, index], intervals.standard_errors[0, index]
    if intervals.is_inactive[0, index]:
        return Marginal((0, 0), transform.decode(center + create_score_grid(0, 0)))
    # The estimate, the interval's ends, and two points for a derivative.
    points = np.array(
        [center, intervals.low[0, index], intervals.high[0, index], center - 1e-6, center + 1e-6]
    )
    decode, bounds = transform.decode, np.array([transform.low, transform.high])
    predictor = next((p for p in solution.likelihood.predictors if key in p.transforms), None)
    is_scalar = predictor and list(predictor.get_design_columns(1)) == [key]
    if predictor and is_scalar and not error < _MAX_LINK_STANDARD_ERROR:
        # Near a bound the log-likelihood is flat on the link scale, but not in this coordinate.
        spec, coordinate = predictor.spec, create_value_transform(predictor.spec)
        is_linked = predictor.is_on_link_scale
        values = transform.decode(np.concatenate([points, bounds]).clip(*bounds))
        encoded = coordinate.encode(spec.invert_link(values) if is_linked else values)
        points, bounds = encoded[:-2], encoded[-2:]
        error *= (points[4] - points[3]) / 2e-6

        def decode(points: Floats) -> Floats:
            values: Floats = coordinate.decode(points)
            return spec.apply_link(values).clip(-600, 600) if is_linked else values

    center, low, high = points[:3]
    if not error > 0:
        error = (high - low) / intervals.quantile
        bounds = np.where([center == low, center == high], center, bounds)
    lower_limit, upper_limit = ((bounds - center) / error).clip(-MAX_SCORE, MAX_SCORE).tolist()
    grid = (center + error * create_score_grid(lower_limit, upper_limit)).clip(*bounds)
    return Marginal((lower_limit, upper_limit), decode(grid))


def _test_within_participants(expression: Expression, table: pd.DataFrame) -> Statistics:
    """The median of the participants' contrasts, its order-statistic interval and the sign test."""
    values = expression.compute_values({key: table[key].to_numpy() for key in expression.keys})
    median, null_value = estimate_median(values), expression.null_value
    counts = np.sum(values < null_value), np.sum(values > null_value)
    with np.errstate(invalid="ignore"):
        standard_error = (median["high"] - median["low"]) / (2 * NORMAL_QUANTILE_95)
    return Statistics(
        float(median["estimate"]),
        float(standard_error),
        float(median["low"]),
        float(median["high"]),
        p=min(2 * float(bdtr(min(counts), sum(counts), 0.5)), 1.0),
        method=f"sign test over {np.sum(~np.isnan(values)):,} participants",
    )


def _test_between_participants(expression: Expression, table: pd.DataFrame) -> Statistics:
    """The contrast of the medians, with a percentile bootstrap within each group."""
    rng, estimates = np.random.default_rng(0), table.to_numpy()
    _, groups = np.unique(np.isnan(estimates), axis=0, return_inverse=True)
    estimates, counts = estimates[groups.argsort()], np.bincount(groups)
    sizes, offsets = counts.repeat(counts), (counts.cumsum() - counts).repeat(counts)
    is_known = ~np.isnan(estimates.T)  # the same in every resample
    medians = [
        [np.median(column[mask]) for column, mask in zip(resample.T, is_known, strict=True)]
        for resample in (estimates[offsets + rng.integers(sizes)] for _ in range(_BOOTSTRAP_COUNT))
    ]
    draws = expression.compute_values(dict(zip(table.columns, np.transpose(medians), strict=True)))
    estimate = expression.compute_scalar({key: table[key].median() for key in expression.keys})
    method = f"bootstrap of the medians of {len(table):,} participants"
    return _summarize_draws(estimate, draws, expression.null_value, method)


def _summarize_draws(estimate: float, draws: Floats, null_value: float, method: str) -> Statistics:
    if np.isnan(draws).any():
        return Statistics(np.nan, np.nan, np.nan, np.nan, np.nan, method)
    low, high = np.quantile(draws, [0.025, 0.975], method="inverted_cdf").tolist()
    tail_count = min(np.sum(draws <= null_value), np.sum(draws >= null_value))
    p_value = min(2 * (int(tail_count) + 1) / (len(draws) + 1), 1.0)
    standard_error = float(draws.std(ddof=1)) if np.isfinite(draws).all() else np.inf
    return Statistics(estimate, standard_error, low, high, p_value, method)
