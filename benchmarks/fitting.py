"""Fitting speed: `python -m benchmarks.fitting [BEADS.csv]`.

Without a file, simulated reports of the same size replace the beads data.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import boundedbayes as bb
from benchmarks import scipy_fits
from benchmarks.output import Row, format_duration, format_number, format_status, format_table
from benchmarks.timing import Timer
from boundedbayes.data import read_reports

TARGET_RATIO = 20
# `cohort_study` with 8 blocks of 5 trials, half of them from unequal priors.
COHORT_STUDY_OVERRIDES = {
    "task.blocks": [
        {"prior": {"A": prior, "B": 1 - prior}, "repeat": repeat}
        for prior, repeat in [(0.5, 4), (0.75, 2), (0.25, 2)]
    ],
    "task.trials": 5,
    "population.0.lam.log_linear.intercept": {"free": 0.4},
}


class ParticipantWorkload(NamedTuple):
    name: str
    fit: Callable[[], pd.DataFrame]
    fit_with_scipy: Callable[[], pd.DataFrame]


class HierarchicalWorkload(NamedTuple):
    name: str
    fit: Callable[[], object]
    max_seconds: float


def generate_participant_workloads(
    timer: Timer, beads_path: str | None = None
) -> Iterator[ParticipantWorkload]:
    beads_name, beads = _get_beads_data(timer, beads_path)
    participant_count = timer.select_size(1000, 20)
    scenario = _make_scenario(lam="free", update_noise="free")

    def fit_participants(reports: object) -> pd.DataFrame:
        return bb.fit(scenario, reports, level="participant").participants

    for data_name, source, make_objective in [
        (beads_name, beads, scipy_fits.make_censored_objective),
        (
            f"{participant_count:,} people × 40 trials, in percent",
            _simulate_reports(participant_count, block_count=5, slider_steps=100),
            scipy_fits.make_rounded_objective,
        ),
    ]:
        reports = read_reports(source)
        yield ParticipantWorkload(
            f"Per participant, with intervals: {data_name}",
            partial(fit_participants, reports),
            partial(scipy_fits.fit_participants, reports, make_objective),
        )


def generate_hierarchical_workloads(
    timer: Timer, beads_path: str | None = None
) -> Iterator[HierarchicalWorkload]:
    beads_name, beads = _get_beads_data(timer, beads_path)
    scenario = _make_scenario(lam={"value": "free", "spread": "free"})
    name = f"Hierarchical: {beads_name}, reading and checks included"
    yield HierarchicalWorkload(name, lambda: repr(bb.fit(scenario, beads)), 2.0)
    study = bb.run(bb.load_scenario("cohort_study", overrides=COHORT_STUDY_OVERRIDES))
    name = "Hierarchical: `cohort_study`, 60 × 40 trials"
    yield HierarchicalWorkload(name, lambda: bb.fit(study.scenario, study).estimates, 0.02)


def measure_fits(timer: Timer, beads_path: str | None = None) -> Iterator[Row]:
    for name, fit, fit_with_scipy in generate_participant_workloads(timer, beads_path):
        product, peer = timer.time_best(fit), timer.time_best(fit_with_scipy)
        alphas = 1 / (1 + np.array([product.value["lam"], peer.value["lam"]]))
        np.testing.assert_allclose(*alphas, atol=1e-3)
        ratio = peer.seconds / product.seconds
        yield {
            "Fit": name,
            "Time": format_duration(product.seconds),
            "Target": f"{format_number(ratio)}× scipy.optimize's {format_duration(peer.seconds)} "
            f"({TARGET_RATIO}×: {format_status(ratio >= TARGET_RATIO)})",
        }
    for name, fit, max_seconds in generate_hierarchical_workloads(timer, beads_path):
        seconds = timer.time_best(fit).seconds
        yield {
            "Fit": name,
            "Time": format_duration(seconds),
            "Target": f"{format_duration(max_seconds)}: {format_status(seconds <= max_seconds)}",
        }


def _make_scenario(agent_count: int = 1, block_count: int = 64, **learner: object) -> bb.Scenario:
    task = {"kind": "bookbag", "blocks": block_count, "trials": 8}
    cohort = {"size": agent_count, **learner}
    return bb.load_scenario({"seed": 1, "task": task, "population": [cohort]})


def _simulate_reports(participant_count: int, block_count: int, slider_steps: int) -> pd.DataFrame:
    """Reports are rounded to multiples of 1/`slider_steps`, so the extreme ones are censored."""
    lam = {"value": 2, "spread": 0.5}
    trials = bb.run(
        _make_scenario(participant_count, block_count, lam=lam, update_noise=0.6)
    ).trials
    report = (trials["report"] * slider_steps).round() / slider_steps
    return trials[["agent", "block", "trial", "llr"]].assign(report=report)


def _get_beads_data(timer: Timer, path: str | None) -> tuple[str, str | pd.DataFrame]:
    """Return a description of the data, and a source that `bb.fit` accepts."""
    if path:
        return "the beads data", path
    reports = _simulate_reports(23, block_count=timer.select_size(64, 8), slider_steps=1440)
    return "simulated reports of the beads data's size", reports


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fitting", description=__doc__)
    parser.add_argument("path", nargs="?")
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, not wall time")
    options = parser.parse_args()
    print(format_table(list(measure_fits(Timer(uses_cpu_time=options.cpu_time), options.path))))
