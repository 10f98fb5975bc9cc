"""Sweeps and power curves on two workers, from the command to the finished output directory."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import boundedbayes as bb
from benchmarks.output import Row, format_duration, format_number, make_target_row
from benchmarks.processes import ProcessUsage, measure_command
from benchmarks.timing import Timer

SWEEP_SCENARIO = {"seed": 1, "task": {"kind": "bookbag"}, "population": [{"size": 10, "lam": 1}]}
WORKER_COUNT = 2
MAX_SECONDS = 60


def measure_studies(timer: Timer) -> Iterator[Row]:
    small_count, large_count = timer.select_size(1000, 2), timer.select_size(10_000, 20)
    small_sweep, large_sweep = measure_sweep(timer, small_count), measure_sweep(timer, large_count)
    yield _make_time_row(f"A sweep of {large_count:,} runs of 10 agents", large_sweep.seconds)

    scenario = bb.load_scenario(SWEEP_SCENARIO, overrides={"task.trials": 8})
    bb.run(scenario)  # loads the lazy imports
    run_seconds = timer.time_best(lambda: bb.run(scenario, threads=1)).seconds
    seconds_per_run = max(large_sweep.seconds - small_sweep.seconds, 0) / (
        large_count - small_count
    )
    if not timer.uses_cpu_time:
        seconds_per_run *= WORKER_COUNT
    yield make_target_row(
        "Each further run, per core",
        f"{format_duration(seconds_per_run)}, "
        f"of which `bb.run` takes {format_duration(run_seconds)}",
    )
    yield make_target_row(
        f"Peak memory of any process, at {small_count:,} and {large_count:,} runs",
        f"{format_number(small_sweep.peak_megabytes)} MB and "
        f"{format_number(large_sweep.peak_megabytes)} MB",
        "flat",
        large_sweep.peak_megabytes <= 1.1 * small_sweep.peak_megabytes,
    )

    study_count = timer.select_size(500, 1)
    yield _make_time_row(
        f"A power curve: {study_count} studies at each of 4 sizes, and as many with no effect",
        measure_power_curve(timer, study_count).seconds,
    )


def measure_sweep(timer: Timer, run_count: int) -> ProcessUsage:
    with TemporaryDirectory() as directory:
        scenario_path = Path(directory, "scenario.json")
        scenario_path.write_text(json.dumps(SWEEP_SCENARIO))
        grid = "--vary", "task.trials=5,10", "--replicates", run_count // 2
        return _measure_study(timer, "sweep", scenario_path, *grid)


def measure_power_curve(timer: Timer, study_count: int) -> ProcessUsage:
    sizes = "--participants", "20,40,60,80", "--studies", study_count
    return _measure_study(timer, "power", "cohort_study", *sizes)


def _measure_study(timer: Timer, *arguments: object) -> ProcessUsage:
    with TemporaryDirectory() as directory:
        options = "--jobs", WORKER_COUNT, "--out", Path(directory, "out")
        return measure_command(timer, *arguments, *options)


def _make_time_row(description: str, seconds: float) -> Row:
    is_met = seconds <= MAX_SECONDS
    return make_target_row(description, format_duration(seconds), f"{MAX_SECONDS} s", is_met)
