"""Execute batches in local processes, with loky, which never imports the user's script again."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from threading import Thread
from typing import Any
lazy import resource

import loky
from loky.backend import get_context, resource_tracker

from boundedbayes._core.thread_pool import get_cpu_count
from boundedbayes._core.version import __version__
from boundedbayes.execution.base import BatchFuture, WorkerLostError
from boundedbayes.execution.worker import Run, RunOutcome, execute_batch

_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    # loky starts with `python -m`, which would let the working directory shadow any module.
    "PYTHONSAFEPATH": "1",
    # loky would restart a worker that grows by 300 MB, as the caches of one run can.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}
_DESCRIPTORS_PER_WORKER = 16  # its pipes and, on macOS, its semaphores
_RESERVED_DESCRIPTORS = 256


class LocalExecutor:
    """Up to `job_count` workers, started on demand. The default is one per available CPU.

    Each worker has its own loky executor, because a terminated worker fails every pending future
    of its executor, and must lose only its own batch.
    """

    def __init__(self, job_count: int | None) -> None:
        self._job_count = job_count or get_cpu_count()
        self._workers: list[_WorkerProcess] = []
        self._busy_workers: dict[BatchFuture, _WorkerProcess] = {}
        self._liveness_reader, self._liveness_writer = Pipe(duplex=False)
        _raise_descriptor_limit(_RESERVED_DESCRIPTORS + _DESCRIPTORS_PER_WORKER * self._job_count)

    def get_capacity(self) -> int:
        return self._job_count

    def submit_batch(self, runs: list[Run]) -> BatchFuture:
        busy_workers = set(self._busy_workers.values())
        worker = next((worker for worker in self._workers if worker not in busy_workers), None)
        if worker is None:
            worker = _WorkerProcess(self._liveness_reader)
            self._workers.append(worker)
        try:
            future = worker.submit_batch(runs)
        except loky.BrokenProcessPool:  # it terminated while idle
            self._remove_worker(worker)
            return self.submit_batch(runs)
        self._busy_workers[future] = worker
        return future

    def collect_outcomes(self, future: BatchFuture) -> list[RunOutcome]:
        worker = self._busy_workers.pop(future)
        try:
            return future.result()
        except loky.BrokenProcessPool:
            self._remove_worker(worker)
            raise WorkerLostError(f"Its worker {worker.describe_exit()}.") from None

    def close(self) -> None:
        with self._liveness_reader, self._liveness_writer:
            while self._workers:
                self._remove_worker(self._workers[-1])

    def _remove_worker(self, worker: _WorkerProcess) -> None:
        self._workers.remove(worker)
        worker.kill_process()


class _WorkerProcess:
    """A loky executor with one process."""

    def __init__(self, liveness_reader: Connection) -> None:
        import_paths = [os.fspath(entry) or os.curdir for entry in sys.path]
        self._executor = loky.ProcessPoolExecutor(
            max_workers=1,
            context=get_context("loky"),
            initializer=_initialize_worker,
            initargs=(liveness_reader, import_paths),
            env=_WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(import_paths)},
        )
        self._process: Any = None

    def submit_batch(self, runs: list[Run]) -> BatchFuture:
        with _block_interrupts():
            future: BatchFuture = self._executor.submit(execute_batch, runs, __version__)
            if self._process is None:  # the first submission started it
                # loky has no public access to the exit code.
                (self._process,) = self._executor._processes.values()
                # While the parent also holds the write end of the result pipe, loky blocks
                # forever on the partial result of a worker that is killed while sending it.
                self._executor._result_queue._writer.close()
        return future

    def kill_process(self) -> None:
        self._executor.shutdown(kill_workers=True)

    def describe_exit(self) -> str:
        exit_code = self._process.exitcode
        if exit_code is not None and exit_code < 0:
            return f"was killed by signal {-exit_code}"
        return f"exited with status {exit_code}"


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """Processes started in this block inherit a blocked SIGINT, so Ctrl-C cannot hit start-up."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it would unblock SIGINT
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _raise_descriptor_limit(descriptor_count: int) -> None:
    """Raise the soft limit on open files, whose usual value of 1,024 allows about 150 workers."""
    if sys.platform == "win32":
        return
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard_limit != resource.RLIM_INFINITY:
        descriptor_count = min(descriptor_count, hard_limit)
    if soft_limit != resource.RLIM_INFINITY and soft_limit < descriptor_count:
        with suppress(ValueError, OSError):  # macOS has a lower, unreported maximum
            resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor_count, hard_limit))


def _initialize_worker(liveness_reader: Connection, import_paths: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    sys.path[:] = import_paths  # loky resolves "" against the parent's initial directory
    # What users' code prints goes to standard error, because standard output is for results.
    os.dup2(2, 1)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    Thread(target=_exit_with_parent, args=(liveness_reader,), daemon=True).start()


def _exit_with_parent(liveness_reader: Connection) -> None:
    """Exit at end of file. loky's workers would otherwise outlive a parent that is killed."""
    wait([liveness_reader])
    os._exit(0)
