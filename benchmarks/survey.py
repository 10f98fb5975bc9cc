"""Every feature, through every interface, in agent-trials per second on one thread."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.features import FEATURES, TRIAL_COUNT, ScenarioFactory
from benchmarks.interfaces import run_command, run_scenario, step_model
from benchmarks.operations import OPERATIONS, Operation
from benchmarks.output import Row, format_rate
from benchmarks.timing import Timer, Timing

AGENT_COUNTS = (100, 1000, 10_000, 100_000, 1_000_000)
# The other agent counts serve only to extrapolate the time of the next.
REPORTED_AGENT_COUNTS = {100: "100", 10_000: "10k", 1_000_000: "1M"}
MAX_PREDICTED_SECONDS = 6
SKIPPED = "–"
_seeds = count(1)  # never reused, because the product caches posteriors by stimulus sequence


class Measurement(NamedTuple):
    seconds: float
    row_count: int


def measure_features(timer: Timer) -> Iterator[Row]:
    run_command(FEATURES["Bookbag"](10))  # loads the lazy imports
    for name, make_scenario in FEATURES.items():
        step_model(make_scenario(10) | {"seed": next(_seeds)})  # builds the truth tables
        runs = _measure_increasing_sizes(
            timer, partial(_measure_interface, timer, run_scenario, make_scenario)
        )
        agent_counts = [size for size in REPORTED_AGENT_COUNTS if size in runs]
        if ":" in name:  # a variant: the interfaces share one engine, so one size suffices
            agent_counts = [10_000 if 10_000 in runs else 100]
        steps = {
            size: _measure_interface(timer, step_model, make_scenario, size)
            for size in agent_counts
        }
        commands = {}
        if isinstance(make_scenario(10)["task"], dict):  # a CustomTask has no file form
            for size in agent_counts:
                seconds = _time_interface(timer, run_command, make_scenario, size).seconds
                commands[size] = runs[size]._replace(seconds=seconds)
        yield {
            "Feature": name,
            **_format_rates("`bb.run`", runs),
            **_format_rates("Mesa", steps),
            **_format_rates("Command", commands),
        }


def measure_operations(timer: Timer) -> Iterator[Row]:
    for name, operation in OPERATIONS.items():
        measure = partial(measure_operation, timer, operation)
        measure(10)  # loads the lazy imports
        yield {"Job": name, **_format_rates("", _measure_increasing_sizes(timer, measure))}


def measure_operation(timer: Timer, operation: Operation, agent_count: int) -> Measurement:
    scenario = FEATURES[operation.feature](agent_count) | {"seed": next(_seeds)}
    with TemporaryDirectory() as directory:
        seconds = timer.time_once(operation.prepare(scenario, Path(directory, "out"))).seconds
    return Measurement(seconds, TRIAL_COUNT * agent_count)


def _time_interface(
    timer: Timer, interface: Callable, make_scenario: ScenarioFactory, agent_count: int
) -> Timing:
    has_large_tables = agent_count >= 10_000 and interface is not run_command
    return timer.time_best(
        lambda: interface(make_scenario(agent_count) | {"seed": next(_seeds)}),
        min_repeats=2 if has_large_tables else 1,
        min_seconds=0.02,
    )


def _measure_interface(
    timer: Timer, interface: Callable, make_scenario: ScenarioFactory, agent_count: int
) -> Measurement:
    seconds, trials = _time_interface(timer, interface, make_scenario, agent_count)
    return Measurement(seconds, len(trials))


def _measure_increasing_sizes(
    timer: Timer, measure: Callable[[int], Measurement]
) -> dict[int, Measurement]:
    """Measure each of AGENT_COUNTS until the next is predicted to exceed MAX_PREDICTED_SECONDS."""
    measurements, previous_seconds = {}, None
    for agent_count in AGENT_COUNTS[: timer.select_size(len(AGENT_COUNTS), 1)]:
        measurements[agent_count] = measure(agent_count)
        seconds = measurements[agent_count].seconds
        # Only the variable cost grows. With one measurement, assume that it is half of the total.
        variable_seconds = seconds / 2 if previous_seconds is None else seconds - previous_seconds
        if seconds + 10 * variable_seconds > MAX_PREDICTED_SECONDS:
            break
        previous_seconds = seconds
    return measurements


def _format_rates(prefix: str, measurements: dict[int, Measurement]) -> Row:
    rates = {
        agent_count: format_rate(row_count / seconds)
        for agent_count, (seconds, row_count) in measurements.items()
    }
    return {
        f"{prefix} {label}".strip(): rates.get(agent_count, SKIPPED)
        for agent_count, label in REPORTED_AGENT_COUNTS.items()
    }
