"""Concept learning against its peers, in the design of Mills et al.: 6 concepts, 5 trials each."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pandas as pd

import boundedbayes as bb
from benchmarks import peer_environment
from benchmarks.comparison import PRODUCT, PeerComparison, assert_means_match, assert_tables_match
from benchmarks.peers.concepts_numpy import HypothesisTable
from benchmarks.peers.jobs import CONCEPT_MEASURES, MEDIANS, SPREAD, ConceptJob
from benchmarks.peers.runner import PeerRequest
from benchmarks.timing import Timer, Timing
from boundedbayes import lot
lazy from boundedbayes.lot.tables import TruthTables, truth_tables

# Every production probability in the default grammar is a multiple of 1/288.
PROBABILITY_DENOMINATOR = 288
# The product prunes negligible truth tables and refines its truncation; the NumPy peer does not.
MAX_MEDIAN_DIFFERENCE, MAX_MEAN_DIFFERENCE = 0.002, 0.01
MAX_PEER_SEQUENCES = 30  # agents with their own stimuli that the NumPy peer runs


class Workload(NamedTuple):
    name: str
    scenario: dict
    target_ratios: dict[str, float]


def make_scenario(agent_count: int, *, inference="enumerate", **task) -> dict:
    lam = {"value": MEDIANS["lam"], "spread": SPREAD}
    return {
        "task": {"kind": "concept", **task},
        "population": [{"size": agent_count, "lam": lam, "inference": inference}],
        "record": list(CONCEPT_MEASURES),
    }


def generate_enumeration_workloads(timer: Timer) -> Iterator[Workload]:
    for stimuli, agent_count, block_count, target_ratio in [
        ("shared", timer.select_size(100_000, 12), timer.select_size(6, 2), 3),
        ("shared", timer.select_size(1_000_000, 8), 1, 3),
        ("own", timer.select_size(500, 4), timer.select_size(6, 2), 20),
    ]:
        name = f"`enumerate`, {stimuli} stimuli, {agent_count:,} agents"
        scenario = make_scenario(agent_count, stimuli=stimuli, blocks=block_count)
        yield Workload(name, scenario, {"NumPy": target_ratio})


def generate_particle_workloads(timer: Timer) -> Iterator[Workload]:
    for particle_count, move_count, agent_count in [
        (20, 10, timer.select_size(2000, 200)),
        (100, 100, timer.select_size(60, 20)),
    ]:
        name = f"{particle_count} particles, {move_count} moves, {agent_count:,} agents"
        inference = {"particles": particle_count, "moves": move_count}
        yield Workload(name, make_scenario(agent_count, inference=inference), {"Numba": 1.5})


def extract_job(result: bb.Result, agent_count: int) -> ConceptJob:
    """Return the parameters and stimuli of the first `agent_count` agents of `result`."""
    task = result.scenario.task
    stimuli = _select_first_agents(result.stimuli, agent_count)
    shape = task.blocks, task.trials, agent_count
    if task.stimuli == "own":
        sequence_keys = np.arange(task.blocks * agent_count)
    else:
        sequence_keys = stimuli["concept"].cat.codes.to_numpy().reshape(shape)[:, 0].ravel()
    _, first_indices, sequence_indices = np.unique(
        sequence_keys, return_index=True, return_inverse=True
    )
    block, agent = np.divmod(first_indices[:, None], agent_count)
    row_indices = np.ravel_multi_index((block, np.arange(task.trials), agent), shape)
    rows = stimuli.iloc[row_indices.ravel()]
    shown_types, test_types = (
        [task.domain.group(items.split(", ")) for items in rows[column]]
        for column in ("show", "test")
    )
    labels = [[label == "1" for label in text.split()] for text in rows["passed"]]
    sequence_shape = len(first_indices), task.trials, -1
    alpha = 1 / (1 + result.agents["lam"].to_numpy()[:agent_count])
    return ConceptJob(
        label_log_odds=alpha * np.log(1 / task.noise - 1),
        sequence_indices=sequence_indices.reshape(task.blocks, agent_count),
        shown_types=np.reshape(shown_types, sequence_shape),
        labels=np.reshape(labels, sequence_shape),
        test_types=np.reshape(test_types, sequence_shape),
    )


def convert_truth_tables(tables: TruthTables) -> HypothesisTable:
    return HypothesisTable(tables.masks, tables.mass, len(tables.stimulus_types))


def compare_enumeration(timer: Timer) -> Iterator[PeerComparison]:
    options = {"hypotheses": convert_truth_tables(truth_tables(lot.Grammar()))}
    for name, scenario, target_ratios in generate_enumeration_workloads(timer):
        seconds, result = _time_product(timer, scenario)
        agent_count = len(result.agents)
        if scenario["task"]["stimuli"] == "own":
            agent_count = min(agent_count, MAX_PEER_SEQUENCES)
        job = extract_job(result, agent_count)
        request = PeerRequest("concepts_numpy", job, timer, options, min_repeats=1)
        peer_result = peer_environment.run_peer(request)
        expected = _select_first_agents(result.trials, agent_count)
        assert_tables_match("NumPy", peer_result.trials, expected, np.inf)
        differences = (peer_result.trials - expected)[list(CONCEPT_MEASURES)].abs()
        if not (
            (differences.median(skipna=False) <= MAX_MEDIAN_DIFFERENCE).all()
            and (differences.mean() <= MAX_MEAN_DIFFERENCE).all()
        ):
            raise AssertionError(f"NumPy differs from the product:\n{differences.describe()}")
        rates = {PRODUCT: len(result.trials) / seconds, "NumPy": peer_result.rows_per_second}
        yield PeerComparison(name, rates, target_ratios)


def compare_particles(timer: Timer) -> Iterator[PeerComparison]:
    (productions,) = lot.Grammar().productions
    opcode_table = np.repeat(
        np.uint8([production.opcode for production in productions]),
        [round(production.probability * PROBABILITY_DENOMINATOR) for production in productions],
    )
    for name, scenario, target_ratios in generate_particle_workloads(timer):
        seconds, result = _time_product(timer, scenario)
        inference = scenario["population"][0]["inference"]
        options = {
            "opcode_table": opcode_table,
            "feature_matrix": lot.FILTERS.value_matrix,
            "particle_count": inference["particles"],
            "move_count": inference["moves"],
        }
        job = extract_job(result, len(result.agents))
        one_agent_job = replace(
            job,
            label_log_odds=job.label_log_odds[:1],
            sequence_indices=job.sequence_indices[:, :1].copy(),
        )
        request = PeerRequest("concepts_numba", job, timer, options, warm_up_job=one_agent_job)
        peer_result = peer_environment.run_peer(request)
        assert_tables_match("Numba", peer_result.trials, result.trials, np.inf)
        # On the same stimuli, each agent's difference is Monte Carlo error with mean 0.
        actual, expected = (
            trials.groupby("agent")["entropy"].mean()
            for trials in (peer_result.trials, result.trials)
        )
        assert_means_match("Numba", (actual - expected).to_numpy(), np.zeros(1))
        rates = {
            PRODUCT: result.diagnostics["moves"] / seconds,
            "Numba": peer_result.rows_per_second * inference["particles"] * inference["moves"],
        }
        yield PeerComparison(name, rates, target_ratios)


def _select_first_agents(table: pd.DataFrame, agent_count: int) -> pd.DataFrame:
    return table[table["agent"] < agent_count].reset_index(drop=True)


def _time_product(timer: Timer, scenario: dict) -> Timing:
    """Each call has a new seed, because the product caches posteriors by stimulus sequence."""
    seeds = count(scenario["population"][0]["size"])
    return timer.time_best(lambda: bb.run(scenario, seed=next(seeds), threads=1, progress=False))
