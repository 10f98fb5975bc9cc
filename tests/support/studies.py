"""Small scenarios, an in-process executor, and helpers for studies in subprocesses."""

import os
import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext

import pandas as pd

from boundedbayes._core.version import __version__
from boundedbayes.execution.worker import execute_batch
from boundedbayes.studies import runner

SMALL_SCENARIO = {
    "seed": 1,
    "task": {"kind": "bookbag", "trials": 3},
    "population": [
        {"cohort": "young", "size": 4, "age": {"uniform": [4, 8]}, "lam": 3},
        {"cohort": "old", "size": 2, "lam": {"value": 0.5, "spread": 0.2}},
    ],
}
AGE_CURVE = {"intercept": {"free": 2.1}, "slope": {"free": -0.2}}
_CHILDREN_COHORT = {
    "cohort": "children",
    "size": 20,
    "age": {"uniform": [4, 12]},
    "lam": {"log_linear": AGE_CURVE, "spread": {"free": 0.4}},
    "report_noise": {"free": 0.2},
}
AGE_STUDY = {
    "seed": 1,
    "task": {"kind": "bookbag", "blocks": 2, "trials": 6},
    "population": [_CHILDREN_COHORT],
}
TIMEOUT_SECONDS = 120


def build_age_study(**cohort_overrides):
    return AGE_STUDY | {"population": [_CHILDREN_COHORT | cohort_overrides]}


class InlineExecutor:
    """Executes each batch on submission, and raises KeyboardInterrupt after `batch_limit`."""

    def __init__(self):
        self.executed_runs = []
        self.batch_limit = float("inf")

    def get_capacity(self):
        return 1

    def submit_batch(self, runs):
        if self.batch_limit == 0:
            self.batch_limit = float("inf")
            raise KeyboardInterrupt
        self.batch_limit -= 1
        outcomes = execute_batch(runs, __version__)
        self.executed_runs += [(outcome.cell_index, outcome.replicate) for outcome in outcomes]
        future = Future()
        future.set_result(outcomes)
        return future

    def collect_outcomes(self, future):
        return future.result()


def install_inline_executor(monkeypatch):
    executor = InlineExecutor()
    monkeypatch.setattr(runner, "open_executor", lambda job_count, scheduler: nullcontext(executor))
    return executor


def assert_tables_equal(actual_study, expected_study):
    for name in expected_study.TABLE_NAMES:
        pd.testing.assert_frame_equal(
            actual_study._read_table(name), expected_study._read_table(name), check_exact=True
        )


@contextmanager
def start_python(*arguments, cwd):
    """Run Python in a new session, with this process's import path and its output in `cwd/log`."""
    with (cwd / "log").open("ab") as log_file:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"condition is false after {TIMEOUT_SECONDS} s"
        time.sleep(0.02)
