"""Posterior sampling against NumPyro's NUTS, in effective draws per CPU second."""

from collections.abc import Iterator
from dataclasses import replace

import emcee
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import logit, ndtri

import boundedbayes as bb
from benchmarks.output import Row, format_duration, format_number, format_status
from benchmarks.peer_environment import run_peer
from benchmarks.peers.jobs import PosteriorJob
from benchmarks.peers.runner import PeerRequest
from benchmarks.timing import Timer
from boundedbayes.fitting.fit import prepare_dataset
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.posterior.density import PosteriorDensity
from boundedbayes.fitting.posterior.importance import draw_variates
from boundedbayes.fitting.posterior.initialization import approximate_posterior
from boundedbayes.fitting.posterior.priors import JointPrior

TARGET_RATIO = 10
BLOCK_COUNT, TRIAL_COUNT = 8, 8
MEDIANS = {"lam": 1.0, "forgetting": 0.1, "lapse": 0.05}
# The product's default priors, which the peer is given.
MEDIAN_PRIORS = np.array([[0, 1.8], [-2.9, 1.5], [-2.9, 1.5]])
_OPTIONS = {"first": "A"}
_WALKER_COUNT, _EMCEE_NODE_COUNT = 16, 16
_QUANTILES = (0.05, 0.5, 0.95)
_FALSE_POSITIVE_RATE = 0.001  # that two correct samplers are said to disagree


def make_scenario(participant_count: int) -> dict:
    priors = [(0.5, 4), (0.75, 2), (0.25, 2)]
    blocks = [{"prior": {"A": prior, "B": 1 - prior}, "repeat": repeat} for prior, repeat in priors]
    learner = {
        name: {"value": {"free": median}, "spread": {"free": 0.5}}
        for name, median in MEDIANS.items()
    }
    return {
        "seed": 1,
        "task": {"kind": "bookbag", "blocks": blocks, "trials": TRIAL_COUNT},
        "population": [{"size": participant_count, "temperature": 1, **learner}],
    }


def simulate_choices(scenario: dict) -> pd.DataFrame:
    trials = bb.run(scenario, progress=False).trials.sort_values(["agent", "block", "trial"])
    choices = trials[["agent", "block", "trial", "llr", "response"]]
    return choices.assign(prior=trials["prior"].where(trials["trial"] == 1))


def make_job(choices: pd.DataFrame, draw_count: int) -> PosteriorJob:
    def reshape_column(column: pd.Series) -> np.ndarray:
        return column.to_numpy().reshape(-1, BLOCK_COUNT, TRIAL_COUNT).transpose(2, 0, 1)

    return PosteriorJob(
        prior_log_odds=logit(reshape_column(choices["prior"])[0]),
        llr=reshape_column(choices["llr"]),
        is_first_chosen=reshape_column(choices["response"] == "A"),
        median_priors=MEDIAN_PRIORS,
        spread_scale=1.0,
        warm_up_count=draw_count,
        draw_count=draw_count,
    )


def compare_samplers(timer: Timer) -> Iterator[Row]:
    timer = replace(timer, uses_cpu_time=True)  # JAX may use several threads
    participant_count = timer.select_size(100, 6)
    scenario = make_scenario(participant_count)
    choices = simulate_choices(scenario)

    def fit_choices() -> bb.Fit:
        fit = bb.fit(scenario, choices, method="posterior", **_OPTIONS)
        repr(fit)
        return fit

    product = timer.time_best(fit_choices)
    job = make_job(choices, timer.select_size(1000, 250))
    peer = run_peer(PeerRequest("posterior_numpyro", job, timer, min_repeats=1))
    ensemble = timer.time_once(lambda: run_emcee(scenario, choices, timer.select_size(1000, 40)))
    product_draws = flatten_draws(product.value)
    peer_draws = {name: peer.columns[name].reshape(job.chain_count, -1) for name in product_draws}
    max_error = compare_posteriors(product_draws, peer_draws)
    peer_rate = _compute_min_ess(peer_draws) / peer.seconds
    for name, seconds, draws in [
        ("NumPyro NUTS", peer.seconds, peer_draws),
        ("emcee, on our marginal likelihood", *ensemble),
        ("boundedbayes", product.seconds, product_draws),
    ]:
        min_ess = _compute_min_ess(draws)
        ratio = min_ess / seconds / peer_rate
        row = {
            f"{participant_count} people × {BLOCK_COUNT * TRIAL_COUNT} choices": name,
            "CPU time": format_duration(seconds),
            "Lowest bulk ESS": format_number(min_ess),
            "Per second": format_number(min_ess / seconds),
            "Ratio": f"{format_number(ratio)}×",
        }
        if draws is product_draws:
            row["Ratio"] += f" ({TARGET_RATIO}×: {format_status(ratio >= TARGET_RATIO)})"
            row["Largest difference from NUTS"] = f"{max_error:.1f} Monte Carlo SEs"
        yield row


def run_emcee(scenario: dict, choices: pd.DataFrame, step_count: int) -> dict[str, np.ndarray]:
    """The scores of the population's parameters, as (walkers, steps), after a fifth for warm-up.

    emcee gets the product's mode, scores and importance sampler. It needs a deterministic density,
    so the nodes are fixed, which makes its posterior approximate.
    """
    likelihood = MarginalLikelihood(*prepare_dataset(bb.load_scenario(scenario), choices, _OPTIONS))
    rng = np.random.default_rng(0)
    density = PosteriorDensity(likelihood, JointPrior(likelihood, {}), is_per_participant=False)
    density, mode, covariance = approximate_posterior(density, rng)
    variates = draw_variates(rng, (*density.effect_shape, 1), _EMCEE_NODE_COUNT)

    def compute_log_density(scores: np.ndarray) -> np.ndarray:
        log_likelihood = density.evaluate_likelihood(scores[None], variates).log_likelihood
        return density.compute_log_density(scores[None], log_likelihood)[0]

    sampler = emcee.EnsembleSampler(
        _WALKER_COUNT, mode.size, compute_log_density, moves=emcee.moves.DEMove(), vectorize=True
    )
    start = rng.multivariate_normal(mode[0], covariance[0], _WALKER_COUNT)
    sampler.run_mcmc(
        emcee.State(start, random_state=np.random.RandomState(0).get_state()), step_count
    )
    return dict(
        zip(density.prior.labels, sampler.get_chain(discard=step_count // 5).T, strict=True)
    )


def flatten_draws(fit: bb.Fit) -> dict[str, np.ndarray]:
    """Each population parameter and personal value, as (chains, draws), by the peer's names."""
    posterior = fit.draws["posterior"]
    draws = {label: posterior[label].to_numpy() for label in fit.estimates.index}
    for name in MEDIANS:
        personal_draws = np.moveaxis(posterior[f"participants.{name}"].to_numpy(), -1, 0)
        draws |= {f"{name}[{index}]": values for index, values in enumerate(personal_draws)}
    return draws


def compare_posteriors(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> float:
    """The largest difference, in standard errors, in the probability below a pooled quantile."""
    errors = {}
    for name in first:
        for probability in _QUANTILES:
            threshold = np.quantile(np.append(first[name], second[name]), probability)
            below = [(draws[name] < threshold).astype(float) for draws in (first, second)]
            inverse_ess = sum(1 / array_stats.ess(values, method="mean") for values in below)
            standard_error = np.sqrt(probability * (1 - probability) * inverse_ess)
            errors[name, probability] = abs(below[0].mean() - below[1].mean()) / standard_error
    worst = max(errors, key=errors.get)
    if not errors[worst] < -ndtri(_FALSE_POSITIVE_RATE / 2 / len(errors)):
        raise AssertionError(
            f"The posteriors differ by {errors[worst]:.1f} standard errors at the {worst[1]} "
            f"quantile of {worst[0]}"
        )
    return errors[worst]


def _compute_min_ess(draws: dict[str, np.ndarray]) -> float:
    return array_stats.ess(np.array(list(draws.values()))).min()
