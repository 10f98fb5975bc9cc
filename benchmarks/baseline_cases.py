"""Time one section of `benchmarks.baseline` in this process, and print the seconds as JSON.

This runs under both builds, so everything that it calls must be public in release 0.2.0.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from zlib import crc32

import boundedbayes as bb
from benchmarks.processes import measure_command, measure_python
from benchmarks.timing import Timer
lazy from benchmarks import (
    accuracy,
    bookbag,
    concept_fit,
    concepts,
    fitting,
    studies,
    survey,
    targets,
)
lazy from benchmarks.features import FEATURES
lazy from benchmarks.interfaces import run_command, run_scenario, step_model
lazy from benchmarks.operations import OPERATIONS

type RowTimes = Iterator[tuple[str, float]]  # each row's name and seconds

MIN_SECONDS = 0.1  # a faster call is repeated for this long
# Features that take over about 0.5 s at their task's default size in `_select_agent_counts`.
# A single size means that 100 agents already take most of that time.
FEATURE_AGENT_COUNTS = {
    "Bookbag: 500 trials": (100, 2000),
    "Custom task: a Python `sample`": (100, 1000),
    "`enumerate`: own stimuli": (100,),
    "`enumerate`: `budget`": (10_000,),
    "`enumerate`: own forgetting": (10_000,),
    "`enumerate`: a rater": (100,),
    "`enumerate`: 50 trials with feedback": (30,),
    "`enumerate`: stacked filters": (100,),
    "`enumerate`: ring network": (200,),
    "Particles: 50 trials": (100,),
}


def _time_call(timer: Timer, call: Callable[[], object]) -> float:
    return timer.time_best(call, min_repeats=1, min_seconds=MIN_SECONDS).seconds


def _time_scenario(
    timer: Timer, name: str, interface: Callable[[dict], object], scenario: dict
) -> tuple[str, float]:
    """Give each call a new seed, so that the posterior cache misses. Both builds get the same."""
    seeds = count(crc32(name.encode()))
    return name, _time_call(timer, lambda: interface(scenario | {"seed": next(seeds)}))


def _warm_up_scenario(scenario: dict, interface: Callable[[dict], object] | None = None) -> None:
    """Load the lazy imports and build the truth tables, on a run of two agents."""
    cohort = scenario["population"][0] | {"size": 2}
    (interface or run_scenario)(scenario | {"seed": 0, "population": [cohort]})


def _time_bookbag_workloads(timer: Timer, workloads: Iterable[bookbag.Workload]) -> RowTimes:
    run_scenario(targets.SMALL_SCENARIO)  # loads the lazy imports
    for workload in workloads:
        call = partial(bookbag.run_product, workload.job)
        yield workload.name, timer.time_best(call, min_seconds=MIN_SECONDS).seconds


def _time_concept_workloads(timer: Timer, workloads: Iterable[concepts.Workload]) -> RowTimes:
    for workload in workloads:
        _warm_up_scenario(workload.scenario)
        yield _time_scenario(timer, workload.name, run_scenario, workload.scenario)


def time_bookbag(timer: Timer) -> RowTimes:
    return _time_bookbag_workloads(timer, bookbag.generate_independent_workloads(timer))


def time_social(timer: Timer) -> RowTimes:
    return _time_bookbag_workloads(timer, bookbag.generate_social_workloads(timer))


def time_enumeration(timer: Timer) -> RowTimes:
    # First, while this process has no truth tables.
    for cache_state, concept in [("cold", "(or left small)"), ("warm", "(and red big)")]:
        yield f"One agent, {cache_state}", accuracy.time_predictives(timer, concept).seconds
    yield from _time_concept_workloads(timer, concepts.generate_enumeration_workloads(timer))


def time_particles(timer: Timer) -> RowTimes:
    return _time_concept_workloads(timer, concepts.generate_particle_workloads(timer))


def time_threads(timer: Timer) -> RowTimes:
    run_parallel = partial(run_scenario, threads=2)
    for name, scenario in targets.make_thread_scenarios(timer).items():
        _warm_up_scenario(scenario)
        yield _time_scenario(timer, f"Two threads: {name}", run_parallel, scenario)


def time_stepping(timer: Timer) -> RowTimes:
    for agent_count, scenario in targets.make_stepping_scenarios(timer).items():
        _warm_up_scenario(scenario, step_model)
        yield _time_scenario(timer, f"Stepping, {agent_count:,} agents", step_model, scenario)


def time_start_up(timer: Timer) -> RowTimes:
    yield "`--help`", min(measure_command(timer, "--help").seconds for _ in range(3))
    script = f"import boundedbayes as bb; bb.run({targets.SMALL_SCENARIO!r})"
    yield "Import and run 100 bookbag agents", measure_python(timer, "-c", script).seconds
    bb.run(targets.SMALL_SCENARIO)  # loads the lazy imports
    small_run = partial(bb.run, targets.SMALL_SCENARIO)
    yield "100 bookbag agents, once imported", _time_call(timer, small_run)
    yield "`run development`, from command to report", targets.time_demo(timer)


def time_saving(timer: Timer) -> RowTimes:
    agent_count = timer.select_size(10_000, 20)
    for name, operation in OPERATIONS.items():
        survey.measure_operation(timer, operation, 10)  # loads the lazy imports
        seconds = min(
            survey.measure_operation(timer, operation, agent_count).seconds
            for _ in range(timer.select_size(2, 1))
        )
        yield f"{name}, {agent_count:,} agents", seconds
    agent_count = timer.select_size(200_000, 200)
    scenario = FEATURES["Bookbag"](agent_count)
    yield _time_scenario(timer, f"`run --out`, {agent_count:,} agents", run_command, scenario)


def time_fits(timer: Timer) -> RowTimes:
    workloads = [
        *fitting.generate_participant_workloads(timer),
        *fitting.generate_hierarchical_workloads(timer),
    ]
    for workload in workloads:
        yield workload.name, timer.time_best(workload.fit, min_seconds=MIN_SECONDS).seconds


def time_concept_fit(timer: Timer) -> RowTimes:
    if not timer.is_quick:  # this fit has no small size
        yield "`fit set_concepts --predict`", concept_fit.time_simulated_fit(timer)


def time_power(timer: Timer) -> RowTimes:
    study_count = timer.select_size(40, 1)
    usage = studies.measure_power_curve(timer, study_count)
    yield f"A power curve: {study_count} studies at each of 4 sizes", usage.seconds


def time_sweep(timer: Timer) -> RowTimes:
    run_count = timer.select_size(1000, 2)
    yield f"A sweep of {run_count:,} runs", studies.measure_sweep(timer, run_count).seconds


def _select_agent_counts(feature: str) -> tuple[int, ...]:
    """A small size, which measures fixed costs, and a large one, which measures throughput."""
    if feature in FEATURE_AGENT_COUNTS:
        return FEATURE_AGENT_COUNTS[feature]
    if feature.startswith("Particles"):
        return 100, 1000
    return (100, 10_000) if feature.startswith("`enumerate`") else (100, 50_000)


def time_survey(timer: Timer) -> RowTimes:
    for feature, make_scenario in FEATURES.items():
        # The agent count must exceed the degree of every network.
        run_scenario(make_scenario(8) | {"seed": 0})  # builds the truth tables
        for agent_count in (10,) if timer.is_quick else _select_agent_counts(feature):
            name = f"{feature}, {agent_count:,} agents"
            yield _time_scenario(timer, name, run_scenario, make_scenario(agent_count))


SECTIONS = {
    "bookbag": time_bookbag,
    "social": time_social,
    "enumerate": time_enumeration,
    "particles": time_particles,
    "threads": time_threads,
    "stepping": time_stepping,
    "start-up": time_start_up,
    "saving": time_saving,
    "fits": time_fits,
    "concept-fit": time_concept_fit,
    "power": time_power,
    "sweep": time_sweep,
    "survey": time_survey,
}

if __name__ == "__main__":
    section, size = sys.argv[1:]
    print(json.dumps(dict(SECTIONS[section](Timer(is_quick=size == "quick")))))
