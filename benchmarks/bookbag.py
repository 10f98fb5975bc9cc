"""The bookbag task against its peers, with and without a network."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

import boundedbayes as bb
from benchmarks import peer_environment
from benchmarks.comparison import PRODUCT, PeerComparison, assert_means_match, assert_tables_match
from benchmarks.peers.jobs import MEASURES, MEDIANS, SPREAD, TRUST, BookbagJob
from benchmarks.peers.runner import PeerRequest
from benchmarks.timing import Timer

PEER_MODULES = {"Numba": "bookbag_numba", "NumPy": "bookbag_numpy", "Mesa": "bookbag_mesa"}
MESA_AGENT_COUNT = 2000
MEAN_DEGREE = 10
TOLERANCE = 1e-8


class Workload(NamedTuple):
    name: str
    job: BookbagJob
    target_ratios: dict[str, float]


def generate_independent_workloads(timer: Timer) -> Iterator[Workload]:
    for bag_count, rule, full_size, target_ratios in [
        (2, "lam", 100_000, {"fastest": 1.5, "Mesa": 400}),
        (2, "lam", 1_000_000, {"fastest": 1.5, "Mesa": 400}),
        (101, "lam", 100_000, {"fastest": 2}),
        (2, "budget", 100_000, {"fastest": 3}),
        (101, "budget", 20_000, {"fastest": 3}),
    ]:
        agent_count = timer.select_size(full_size, full_size // 500)
        name = f"{bag_count} bags, `{rule}`, {agent_count:,} agents"
        yield Workload(name, BookbagJob(bag_count, rule, agent_count), target_ratios)


def generate_social_workloads(timer: Timer) -> Iterator[Workload]:
    job = _make_social_job(timer.select_size(100_000, 300))
    for update in ("simultaneous", "sequential"):
        name = f"Network, {update}, {job.agent_count:,} agents"
        yield Workload(name, replace(job, is_sequential=update == "sequential"), {"Mesa": 50})


def make_scenario(job: BookbagJob) -> dict:
    proportions = enumerate(job.red_proportions.tolist())
    bags = {f"bag {index}": {"red": red, "blue": 1 - red} for index, red in proportions}
    cohort = {"size": job.agent_count, job.rule: {"value": MEDIANS[job.rule], "spread": SPREAD}}
    scenario = {
        "seed": job.seed,
        "task": {"kind": "bookbag", "bags": bags, "trials": job.trial_count},
        "population": [cohort],
        "record": list(MEASURES),
    }
    if job.edges is not None:
        cohort["trust"] = TRUST
        update = "sequential" if job.is_sequential else "simultaneous"
        scenario["network"] = {"edges": job.edges, "update": update}
    return scenario


def run_product(job: BookbagJob) -> pd.DataFrame:
    return bb.run(make_scenario(job), threads=1, progress=False).trials


def compare_independent_agents(timer: Timer) -> Iterator[PeerComparison]:
    for name, job, target_ratios in generate_independent_workloads(timer):
        product_rate, entropies = _measure_product(timer, job, job.trial_count)
        rates = {PRODUCT: product_rate}
        for peer, module in PEER_MODULES.items():
            _verify_peer(peer, replace(job, agent_count=timer.select_size(1100, 40)))
            agent_count = job.agent_count
            if peer == "Mesa":
                agent_count = min(agent_count, timer.select_size(MESA_AGENT_COUNT, 100))
            request = PeerRequest(
                module,
                replace(job, agent_count=agent_count),
                timer,
                warm_up_job=replace(job, agent_count=1),
                returned_trial=job.trial_count,
            )
            result = peer_environment.run_peer(request)
            assert_means_match(peer, result.columns["entropy"], entropies)
            rates[peer] = result.rows_per_second
        yield PeerComparison(name, rates, target_ratios)


def compare_social_learning(timer: Timer) -> Iterator[PeerComparison]:
    for name, job, target_ratios in generate_social_workloads(timer):
        small_job = replace(_make_social_job(100), is_sequential=job.is_sequential)
        _verify_peer("Mesa", small_job)
        # Compare the first trial with testimony. On later ones, all agents are correlated.
        trial = 1 if job.is_sequential else 2
        product_rate, entropies = _measure_product(timer, job, trial)
        request = PeerRequest(
            PEER_MODULES["Mesa"],
            job,
            timer,
            warm_up_job=small_job,
            min_repeats=1,
            returned_trial=trial,
        )
        result = peer_environment.run_peer(request)
        assert_means_match(
            "Mesa", result.columns["entropy"], entropies, cluster_size=MEAN_DEGREE**2
        )
        rates = {PRODUCT: product_rate, "Mesa": result.rows_per_second}
        yield PeerComparison(name, rates, target_ratios)


def _measure_product(timer: Timer, job: BookbagJob, trial: int) -> tuple[float, np.ndarray]:
    """Return the product's rows per second, and each agent's entropy on `trial`."""
    seconds, trials = timer.time_best(partial(run_product, job))
    return len(trials) / seconds, trials["entropy"][trials["trial"] == trial].to_numpy()


def _verify_peer(peer: str, job: BookbagJob) -> None:
    """Assert that, given the product's random draws, `peer` returns the product's table."""
    result = bb.run(make_scenario(job) | {"record": [*MEASURES, "response"]}, progress=False)
    shape = job.trial_count, job.agent_count
    fixed_job = replace(
        job,
        fixed_parameters=result.agents[job.rule].to_numpy(copy=True),
        fixed_is_red=result.stimuli["red"].to_numpy().reshape(shape) > 0,
        fixed_responses=result.trials["response"].cat.codes.to_numpy().reshape(shape),
    )
    actual = peer_environment.run_peer(PeerRequest(PEER_MODULES[peer], fixed_job)).trials
    assert_tables_match(peer, actual, run_product(job), TOLERANCE)


def _make_social_job(agent_count: int) -> BookbagJob:
    graph = nx.gnm_random_graph(agent_count, agent_count * MEAN_DEGREE // 2, seed=1)
    return BookbagJob(2, "lam", agent_count, edges=np.array(graph.edges))
