"""Submit runs to an executor in batches, and isolate the run that crashes a worker."""

from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from itertools import islice

from boundedbayes.execution.base import BatchExecutor, BatchFuture, WorkerLostError
from boundedbayes.execution.worker import Run, RunOutcome

MAX_BATCH_SIZE = 256
MAX_CONSECUTIVE_CRASHES = 3  # per cell; its remaining runs are then skipped
_POLL_INTERVAL_SECONDS = 0.5


def schedule_runs(
    executor: BatchExecutor, runs: Iterator[Run], run_count: int
) -> Iterator[list[RunOutcome]]:
    """Yield exactly one outcome for each of `run_count` runs, in order of completion.

    The runs of a lost batch are retried in isolation: one at a time, with no other batch pending.
    A run therefore fails only if it crashes a worker by itself, and not because concurrent runs
    exhausted the memory.
    """
    return _Scheduler(executor, runs, run_count).iterate_outcomes()


class _Scheduler:
    def __init__(self, executor: BatchExecutor, runs: Iterator[Run], run_count: int) -> None:
        self._executor = executor
        self._unsubmitted_runs = runs
        self._unfinished_count = run_count
        self._deferred_runs: deque[Run] = deque()  # not executed, because of a batch limit
        self._retry_runs: deque[Run] = deque()  # from lost batches
        self._pending_batches: dict[BatchFuture, list[Run]] = {}
        self._crash_counts: Counter[int] = Counter()  # by cell index
        self._batch_size = 1
        self._is_retry_pending = False

    def iterate_outcomes(self) -> Iterator[list[RunOutcome]]:
        while self._unfinished_count:
            yield from self._submit_batches()
            completed_futures, _ = wait(
                self._pending_batches, timeout=_POLL_INTERVAL_SECONDS, return_when=FIRST_COMPLETED
            )
            for future in completed_futures:
                if outcomes := self._collect_outcomes(future):
                    self._unfinished_count -= len(outcomes)
                    yield outcomes

    def _submit_batches(self) -> Iterator[list[RunOutcome]]:
        """Fill the executor's capacity, and yield the failures of the runs that are skipped."""
        capacity = self._executor.get_capacity()
        while True:
            is_retry = bool(self._retry_runs)
            batch = self._take_next_batch(capacity)
            if not batch:
                return
            if skipped_runs := [run for run in batch if self._should_skip(run)]:
                message = (
                    f"Skipped, because {MAX_CONSECUTIVE_CRASHES} consecutive runs of its cell "
                    "killed their workers."
                )
                self._unfinished_count -= len(skipped_runs)
                yield [RunOutcome.from_error(run, message) for run in skipped_runs]
            if batch := [run for run in batch if not self._should_skip(run)]:
                self._pending_batches[self._executor.submit_batch(batch)] = batch
                self._is_retry_pending = is_retry

    def _should_skip(self, run: Run) -> bool:
        return self._crash_counts[run.cell_index] >= MAX_CONSECUTIVE_CRASHES

    def _take_next_batch(self, capacity: int) -> list[Run]:
        if self._retry_runs or self._is_retry_pending:
            return [] if self._pending_batches else [self._retry_runs.popleft()]
        if len(self._pending_batches) >= capacity:
            return []
        # Batches shrink toward the end, so that the workers finish together.
        size = max(1, min(self._batch_size, self._unfinished_count // (2 * capacity)))
        batch = [self._deferred_runs.popleft() for _ in range(min(size, len(self._deferred_runs)))]
        return batch + list(islice(self._unsubmitted_runs, size - len(batch)))

    def _collect_outcomes(self, future: BatchFuture) -> list[RunOutcome]:
        """The outcomes of a completed batch. Its runs that have none are queued again."""
        batch = self._pending_batches.pop(future)
        is_retry, self._is_retry_pending = self._is_retry_pending, False
        try:
            outcomes = self._executor.collect_outcomes(future)
        except WorkerLostError as error:
            if not is_retry:
                self._retry_runs.extend(batch)
                return []
            (run,) = batch
            self._crash_counts[run.cell_index] += 1
            return [RunOutcome.from_error(run, f"{error} Did it run out of memory?")]
        for outcome in outcomes:
            self._crash_counts.pop(outcome.cell_index, None)
        self._deferred_runs.extendleft(reversed(batch[len(outcomes) :]))
        self._batch_size = min(2 * len(outcomes), MAX_BATCH_SIZE)
        return outcomes
