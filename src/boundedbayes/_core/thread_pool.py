"""The CPU count, and a thread pool whose tasks can be cancelled part-way, as Ctrl-C requires."""

import os
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from math import ceil
from threading import Event, local

from boundedbayes._core.cgroups import read_cpu_quotas

_thread_state = local()
_get_cpu_quotas = cache(read_cpu_quotas)  # reading the files takes as long as a small run


def get_cpu_count() -> int:
    """The default number of threads or workers: what the affinity mask and CPU quotas allow."""
    return ceil(min([os.process_cpu_count() or 1, *_get_cpu_quotas()]))


class CancellableThreadPool:
    """A pool that persists between steps, since starting one takes as long as a quick step."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self._owner_pid = 0  # of the process that has the threads, which a fork does not inherit

    def __reduce__(self) -> tuple[type[CancellableThreadPool], tuple[int]]:
        return CancellableThreadPool, (self._thread_count,)

    @contextmanager
    def open_executor(self) -> Iterator[ThreadPoolExecutor]:
        """The executor. An exception or Ctrl-C in this block shuts it down."""
        if self._owner_pid != os.getpid():
            self._owner_pid, self._cancellation = os.getpid(), Event()
            self._executor = ThreadPoolExecutor(
                self._thread_count, initializer=_attach_event, initargs=(self._cancellation,)
            )
        try:
            yield self._executor
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the threads. Unfinished tasks stop at their next `check_cancelled`."""
        if self._owner_pid == os.getpid():
            self._owner_pid = 0
            self._cancellation.set()
            self._executor.shutdown(cancel_futures=True)


def _attach_event(cancellation: Event) -> None:
    _thread_state.cancellation = cancellation


def check_cancelled() -> None:
    """Long loops call this, because signals reach only the main thread."""
    if hasattr(_thread_state, "cancellation") and _thread_state.cancellation.is_set():
        raise CancelledError
