"""Warm the chains up, and sample until the diagnostics pass or the limit is reached."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core import memory
from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError
from boundedbayes._core.progress import show_progress
from boundedbayes._core.random_streams import derive_stream
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.posterior.chains import CHAIN_COUNT, Chains
from boundedbayes.fitting.posterior.convergence import diagnose_draws
from boundedbayes.fitting.posterior.density import PosteriorDensity
from boundedbayes.fitting.posterior.initialization import approximate_posterior
from boundedbayes.fitting.posterior.priors import JointPrior
from boundedbayes.fitting.posterior.proposals import ScoreProposal
from boundedbayes.fitting.summary_tables import find_dependent_participants

DEFAULT_DRAW_COUNT = 4000
MIN_DRAW_COUNT = 1000  # fewer could rarely pass the diagnostics
MAX_THINNING = 16
_WARM_UP_WINDOWS = (25, 50, 75, 150)  # in iterations, for up to 8 free parameters


class _Trace(NamedTuple):
    """The states of the chains. The last two axes of each array are (chains, draws)."""

    scores: Floats  # after (problems, free parameters)
    effects: Array  # after (random effects, participants)
    log_likelihood: Array  # after (participants,)


@dataclass(frozen=True)
class PosteriorSample:
    """The kept draws.

    Attributes
    ----------
    scores
        The prior's scores, as (problems, draws, free parameters), one chain after another.
    effects
        The standardized random effects, as (random effects, participants, draws).
    log_likelihood
        As (participants, draws). With random effects, each value is an estimate.
    diagnostics
        A row for each free parameter of each problem, with their indices.
    thinning
        The number of iterations per kept draw.
    """

    density: PosteriorDensity
    scores: Floats
    effects: Array
    log_likelihood: Array
    diagnostics: pd.DataFrame
    thinning: int
    seed: int

    @cached_property
    def values(self) -> dict[str, Floats]:
        """Each free parameter by dotted key, as (problems, draws)."""
        return self.density.prior.compute_values(self.scores)

    @cached_property
    def points(self) -> Floats:
        """The likelihood's coordinates, in the shape of `scores`."""
        return self.density.prior.compute_points(self.scores)

    @property
    def has_converged(self) -> bool:
        return bool(self.diagnostics["converged"].all())


def sample_posterior(
    likelihood: MarginalLikelihood,
    *,
    is_per_participant: bool,
    priors: Mapping[str, Any] | None = None,
    draw_count: int | None = None,
) -> PosteriorSample:
    """At least `draw_count` draws. Each failure of the diagnostics doubles the chains' length."""
    seed = likelihood.scenario.seed or 0
    draw_count = DEFAULT_DRAW_COUNT if draw_count is None else draw_count
    if draw_count < MIN_DRAW_COUNT:
        raise InputError(
            f"`draws` is {draw_count}, but convergence cannot be checked on fewer than "
            f"{MIN_DRAW_COUNT}. It counts the draws of all {CHAIN_COUNT} chains together."
        )
    memory.require_memory(
        _estimate_bytes_per_draw(likelihood, is_per_participant) * draw_count,
        f"Keeping {draw_count:,} draws",
        "Ask for fewer `draws`.",
    )
    chain_length = ceil(draw_count / CHAIN_COUNT)
    rng = np.random.default_rng(derive_stream("posterior", seed))
    density = PosteriorDensity(likelihood, JointPrior(likelihood, priors or {}), is_per_participant)
    density, mode, covariance = approximate_posterior(density, rng)
    chains = Chains(density, ScoreProposal.from_moments(mode, covariance), rng)
    window_scale = max(mode.shape[1] / 8, 1)
    for index, window in enumerate(_WARM_UP_WINDOWS):
        label = f"Warming up ({index + 1} of {len(_WARM_UP_WINDOWS)})"
        _warm_up_chains(chains, rng, round(window * window_scale), label)

    thinning, trace = 1, _record_trace(chains, chain_length, 1)
    diagnostics = _diagnose_trace(chains.density, trace)
    while thinning < MAX_THINNING and not diagnostics["converged"].all():
        thinning *= 2
        _adapt_chains(chains, rng, _merge_chains(trace.scores).swapaxes(1, 2))
        # The first half is discarded, since it may hold a transient. The second is thinned.
        kept = [array[..., chain_length // 2 :: 2] for array in trace]
        extension = _record_trace(chains, chain_length - kept[0].shape[-1], thinning)
        trace = _Trace(*(np.concatenate(pair, -1) for pair in zip(kept, extension, strict=True)))
        diagnostics = _diagnose_trace(chains.density, trace)
    scores, effects, log_likelihood = map(_merge_chains, trace)
    return PosteriorSample(
        chains.density, scores.swapaxes(1, 2), effects, log_likelihood, diagnostics, thinning, seed
    )


def _estimate_bytes_per_draw(likelihood: MarginalLikelihood, is_per_participant: bool) -> int:
    """With the temporary copies that the tables need."""
    value_count = len(likelihood.transforms if is_per_participant else likelihood.random_effects)
    return 24 * (likelihood.participant_count * (value_count + 1) + len(likelihood.transforms))


def _warm_up_chains(
    chains: Chains, rng: np.random.Generator, iteration_count: int, label: str
) -> None:
    history = []
    for _ in _iterate_with_progress(label, iteration_count):
        chains.advance_chains(adaptation_rate=0.2)
        history.append(chains.scores.copy())
    _adapt_chains(chains, rng, np.concatenate(history[iteration_count // 5 :], axis=1))


def _adapt_chains(chains: Chains, rng: np.random.Generator, scores: Floats) -> None:
    chains.proposal = chains.proposal.refit_proposal(scores, prior_count=10 * scores.shape[-1])
    chains.replace_density(chains.density.adapt_effect_proposal(chains.proposal.median, rng))


def _record_trace(chains: Chains, draw_count: int, thinning: int) -> _Trace:
    shape, effect_shape = (CHAIN_COUNT, draw_count), chains.density.effect_shape
    if not chains.density.likelihood.has_participant_effects:
        effect_shape = (0, effect_shape[1])
    trace = _Trace(
        np.empty((*chains.proposal.median.shape, *shape)),
        np.empty((*effect_shape, *shape), np.float32),
        np.empty((effect_shape[1], *shape), np.float32),
    )
    label = "Sampling" if thinning == 1 else f"Not converged; sampling {thinning}× as long"
    for index in _iterate_with_progress(label, draw_count):
        for _ in range(thinning):
            chains.advance_chains()
        trace.scores[..., index] = chains.scores.swapaxes(1, 2)
        trace.effects[..., index] = chains.draw_effects()
        trace.log_likelihood[..., index] = chains.evaluation.log_likelihood
    return trace


def _diagnose_trace(density: PosteriorDensity, trace: _Trace) -> pd.DataFrame:
    values = density.prior.compute_values(np.moveaxis(trace.scores, 1, -1))
    tables = []
    for index, (key, draws) in enumerate(values.items()):
        problems = np.zeros(1, int)
        if density.is_per_participant:
            problems = np.flatnonzero(find_dependent_participants(density.likelihood, key))
        tables.append(diagnose_draws(draws[problems]).assign(parameter=index, problem=problems))
    return pd.concat(tables, ignore_index=True)


def _iterate_with_progress(label: str, count: int) -> Iterator[int]:
    with show_progress(label, count, unit="draws") as advance_progress:
        for index in range(count):
            yield index
            if advance_progress:
                advance_progress(1)


def _merge_chains(array: Array) -> Array:
    return array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])
