from concurrent.futures import Future
from random import Random

import pytest

from boundedbayes.execution.base import WorkerLostError
from boundedbayes.execution.scheduler import MAX_CONSECUTIVE_CRASHES, schedule_runs
from boundedbayes.execution.worker import Run, RunOutcome

CRASHING_RUNS = {(1, replicate) for replicate in range(40)} | {(2, 7)}


def get_run_key(run):
    return run.cell_index, run.replicate


class UnreliableExecutor:
    """Executes a prefix of each batch. It loses `CRASHING_RUNS`, and 10% of concurrent runs."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.is_concurrent_by_future = {}

    def get_capacity(self):
        return self.random.randint(1, 4)

    def submit_batch(self, runs):
        future = Future()
        future.set_result(runs[: self.random.randint(1, len(runs))])
        self.is_concurrent_by_future[future] = len(runs) > 1 or bool(self.is_concurrent_by_future)
        return future

    def collect_outcomes(self, future):
        is_lost = self.is_concurrent_by_future.pop(future) and self.random.random() < 0.1
        if is_lost or any(get_run_key(run) in CRASHING_RUNS for run in future.result()):
            raise WorkerLostError("Killed.")
        return [RunOutcome(run.cell_index, run.replicate, {}) for run in future.result()]


@pytest.mark.parametrize("seed", range(10))
def test_each_run_has_one_outcome_and_only_crashing_runs_fail(seed):
    runs = [Run(cell_index, replicate, b"") for cell_index in range(4) for replicate in range(40)]
    batches = schedule_runs(UnreliableExecutor(seed), iter(runs), len(runs))
    outcomes = [outcome for batch in batches for outcome in batch]
    assert sorted(map(get_run_key, outcomes)) == list(map(get_run_key, runs))
    failures = [outcome for outcome in outcomes if outcome.is_failure]
    assert set(map(get_run_key, failures)) == CRASHING_RUNS
    crash_count = sum(b"Killed." in failure.tables["failures"].streams[0] for failure in failures)
    assert crash_count == MAX_CONSECUTIVE_CRASHES + 1
