"""Threads, scaling, memory and start-up."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import boundedbayes as bb
from benchmarks import bookbag, concepts
from benchmarks.interfaces import run_scenario, step_model
from benchmarks.output import Row, format_duration, format_number, make_target_row
from benchmarks.peers.jobs import BookbagJob
from benchmarks.processes import measure_command, measure_python
from benchmarks.timing import Timer

SMALL_SCENARIO = {"task": {"kind": "bookbag"}, "population": [{"size": 100, "lam": 1}]}
TABLE_BYTES_SCRIPT = """
import json, sys, boundedbayes as bb
result = bb.run(json.loads(sys.argv[1]), progress=False)
print(sum(table.memory_usage(deep=True).sum() for table in (result.trials, result.agents)))
"""
_seeds = count(10**6)


def measure_targets(timer: Timer) -> Iterator[Row]:
    yield from _measure_threads(timer)
    yield from _measure_scaling(timer)
    yield from _measure_memory(timer)
    yield from _measure_start_up(timer)
    yield from _measure_stepping(timer)


def make_thread_scenarios(timer: Timer) -> dict[str, dict]:
    select_size = timer.select_size
    return {
        "101 bags, `lam`": _make_bookbag(select_size(100_000, 3000), 101),
        "101 bags, `budget`": _make_bookbag(select_size(30_000, 3000), 101, "budget"),
        "`enumerate`, shared stimuli": concepts.make_scenario(select_size(200_000, 99), blocks=1),
        "`enumerate`, own stimuli": concepts.make_scenario(
            select_size(500, 9), blocks=1, stimuli="own"
        ),
        "particles": concepts.make_scenario(select_size(1000, 99), inference={"particles": 20}),
    }


def make_stepping_scenarios(timer: Timer) -> dict[int, dict]:
    agent_counts = 100, timer.select_size(100_000, 1000)
    return {size: _record_all_columns(_make_bookbag(size)) for size in agent_counts}


def time_demo(timer: Timer) -> float:
    with TemporaryDirectory() as directory:
        arguments = "run", "development", "--out", directory, "--overwrite"
        return measure_command(timer, *arguments).seconds


def _make_bookbag(
    agent_count: int, bag_count: int = 2, rule: str = "lam", trial_count: int = 20
) -> dict:
    return bookbag.make_scenario(BookbagJob(bag_count, rule, agent_count, trial_count))


def _record_all_columns(scenario: dict) -> dict:
    return {key: value for key, value in scenario.items() if key != "record"}


def _time_interface(timer: Timer, interface: Callable, scenario: dict) -> float:
    return timer.time_best(
        lambda: interface(scenario | {"seed": next(_seeds)}), min_repeats=4, min_seconds=0.3
    ).seconds


def _measure_threads(timer: Timer) -> Iterator[Row]:
    timer = replace(timer, uses_cpu_time=False)
    run_parallel = partial(run_scenario, threads=2)
    for name, scenario in make_thread_scenarios(timer).items():
        if not run_parallel(scenario | {"seed": 1}).equals(run_scenario(scenario | {"seed": 1})):
            raise AssertionError(f"threads=2 changes the output of {name}")
        serial_seconds = _time_interface(timer, run_scenario, scenario)
        speedup = serial_seconds / _time_interface(timer, run_parallel, scenario)
        description = f"Two threads, identical output: {name}"
        yield make_target_row(description, f"{speedup:.2f}×", "≥ 1.8×", speedup >= 1.8)


def _measure_scaling(timer: Timer) -> Iterator[Row]:
    agent_count = timer.select_size(10_000, 2)
    particle_agent_count = ceil(agent_count / 10)
    make_enumeration = partial(concepts.make_scenario, blocks=1)
    make_particles = partial(make_enumeration, inference={"particles": 20})
    for name, make_scenario in {
        "agents: bookbag": lambda scale: _make_bookbag(10 * agent_count * scale),
        "agents: `enumerate`": lambda scale: make_enumeration(3 * agent_count * scale),
        "agents: particles": lambda scale: make_particles(particle_agent_count * scale),
        "trials: bookbag": lambda scale: _make_bookbag(agent_count, trial_count=100 * scale),
        "trials: `enumerate`": lambda scale: make_enumeration(agent_count, trials=2 * scale),
        "trials: particles": lambda scale: make_particles(particle_agent_count, trials=5 * scale),
    }.items():
        scaled_seconds = _time_interface(timer, run_scenario, make_scenario(10))
        ratio = scaled_seconds / _time_interface(timer, run_scenario, make_scenario(1))
        measured = f"{ratio:.1f}× the time"
        yield make_target_row(f"Ten times the {name}", measured, "≤ 11×", ratio <= 11)


def _measure_memory(timer: Timer) -> Iterator[Row]:
    agent_count = timer.select_size(1_000_000, 100)
    for name, scenario in {
        "bookbag, 3 measures": _make_bookbag(agent_count),
        "concepts, every column": _record_all_columns(
            concepts.make_scenario(agent_count, blocks=1)
        ),
    }.items():
        usage = measure_python(timer, "-c", TABLE_BYTES_SCRIPT, json.dumps(scenario))
        table_megabytes = float(usage.stdout_tokens[-1]) / 1e6
        max_megabytes = 1.3 * table_megabytes + 300
        yield make_target_row(
            f"Peak memory, {agent_count:,} agents: {name}",
            f"{format_number(usage.peak_megabytes)} MB, "
            f"for tables of {format_number(table_megabytes)} MB",
            f"≤ {format_number(max_megabytes)} MB",
            usage.peak_megabytes <= max_megabytes,
        )
    with TemporaryDirectory() as directory:
        scenario_path = Path(directory, "large.json")
        scenario_path.write_text(json.dumps(_make_bookbag(10 * agent_count)))
        usage = measure_command(timer, "run", scenario_path, "--out", Path(directory, "out"))
    yield make_target_row(
        f"`run --out`, {10 * agent_count:,} agents × 20 trials, 3 measures",
        f"{format_number(usage.peak_megabytes)} MB, in {format_duration(usage.seconds)}",
        "< 1,000 MB",
        usage.peak_megabytes < 1000,
    )


def _measure_start_up(timer: Timer) -> Iterator[Row]:
    demo_seconds = min(time_demo(timer) for _ in range(timer.select_size(2, 1)))
    help_seconds = min(
        measure_command(timer, "--help").seconds for _ in range(timer.select_size(5, 1))
    )
    small_run_seconds = timer.time_best(partial(bb.run, SMALL_SCENARIO)).seconds
    for description, seconds, max_seconds in [
        ("`--help`", help_seconds, 0.3),
        ("100 bookbag agents, once imported", small_run_seconds, 0.005),
        ("`run development`, from command to report", demo_seconds, 5),
    ]:
        target = f"≤ {format_duration(max_seconds)}"
        yield make_target_row(description, format_duration(seconds), target, seconds <= max_seconds)


def _measure_stepping(timer: Timer) -> Iterator[Row]:
    for agent_count, scenario in make_stepping_scenarios(timer).items():
        stepping_seconds = _time_interface(timer, step_model, scenario)
        ratio = stepping_seconds / _time_interface(timer, run_scenario, scenario)
        description = f"Stepping the Mesa model against `bb.run`, {agent_count:,} agents"
        yield make_target_row(description, f"{ratio:.2f}× the time", "≤ 2×", ratio <= 2)
