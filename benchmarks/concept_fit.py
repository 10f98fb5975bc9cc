"""The `set_concepts` fit, from the command to its predictions and report.

`python -m benchmarks.concept_fit FILE` times it on a file of real data.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import boundedbayes as bb
from benchmarks.output import Row, format_duration, make_target_row
from benchmarks.processes import measure_command
from benchmarks.timing import Timer
from boundedbayes import lot

MAX_SECONDS = 30
# Also in quick mode: with fewer lists the weights are weakly identified, and the fit is slower.
LIST_COUNT = 34


def measure_concept_fit(timer: Timer) -> Iterator[Row]:
    yield _make_row(f"{LIST_COUNT} simulated lists of 25 sets", time_simulated_fit(timer))


def time_simulated_fit(timer: Timer) -> float:
    with TemporaryDirectory() as directory:
        data_path = Path(directory, "counts.csv")
        _simulate_counts().to_csv(data_path, index=False)
        return _time_fit(timer, data_path)


def _time_fit(timer: Timer, data_path: Path) -> float:
    with TemporaryDirectory() as output_directory:
        options = "--out", output_directory, "--predict", data_path
        return measure_command(timer, "fit", "set_concepts", data_path, *options).seconds


def _make_row(data_name: str, seconds: float) -> Row:
    description = f"`fit set_concepts --predict`, {data_name}"
    is_met = seconds <= MAX_SECONDS
    return make_target_row(description, format_duration(seconds), f"{MAX_SECONDS} s", is_met)


def _simulate_counts() -> pd.DataFrame:
    """Use other learners than the scenario's, so that the fit does not start at its optimum."""
    task = bb.load_scenario("set_concepts").task
    # `lot.Grammar` is public, so this also runs under the release, for `benchmarks.baseline`.
    grammar = lot.Grammar(task.domain, weights=task.grammar.weights, form=task.grammar.form)
    programs = grammar.sample(2000, seed=1)
    short_concepts = dict.fromkeys(str(program) for program in programs if len(program) <= 5)
    overrides = {
        "task.concepts": list(short_concepts)[:LIST_COUNT],
        "task.blocks": LIST_COUNT,
        "task.order": "listed",
        "task.grammar": {"form": "dnf"},
        "population": [{"size": 22, "lam": {"choice": [0.2, 1, 3, 20]}, "lapse": 0.1}],
    }
    scenario = bb.load_scenario("set_concepts", overrides=overrides)
    judgments = bb.run(scenario, progress=False).judgments()
    items = judgments.groupby(["block", "trial", "slot", *task.features, "label"], observed=True)
    counts = items["response"].agg(yes="sum", no="size")
    return counts.assign(no=counts["no"] - counts["yes"]).reset_index()


if __name__ == "__main__":
    print(*_make_row(sys.argv[1], _time_fit(Timer(), Path(sys.argv[1]))).values(), sep="  ")
