"""The interface between the scheduler and the workers."""

from concurrent.futures import Future
from typing import Protocol

from boundedbayes.execution.worker import Run, RunOutcome

type BatchFuture = Future[list[RunOutcome]]


class WorkerLostError(Exception):
    """The worker terminated while it was executing a batch."""


class BatchExecutor(Protocol):
    """Executes batches of runs asynchronously."""

    def get_capacity(self) -> int:
        """The maximum number of pending batches."""

    def submit_batch(self, runs: list[Run]) -> BatchFuture:
        """Start `execute_batch` on a worker."""

    def collect_outcomes(self, future: BatchFuture) -> list[RunOutcome]:
        """The outcomes of a completed batch. Raises `WorkerLostError`."""
