"""Execute batches on a Dask cluster."""

import math
import pickle
import sys
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, cast

lazy import distributed

from boundedbayes._core.errors import InputError
from boundedbayes._core.version import __version__
from boundedbayes.execution.base import BatchFuture, WorkerLostError
from boundedbayes.execution.module_transfer import collect_module_sources, install_module_sources
from boundedbayes.execution.worker import Run, RunOutcome, execute_batch, format_error

CONNECT_TIMEOUT_SECONDS = 5.0
_THREAD_COUNT_TTL_SECONDS = 2.0  # workers may join and leave
_CLOSED_CLIENT_ERRORS = (OSError, AttributeError, RuntimeError)
_CONNECTION_LOST_MESSAGE = "The connection to the Dask scheduler was lost. Restart the scheduler."


class DaskExecutor:
    """The workers of a cluster. Outcomes return to this process, so they need no shared disk."""

    def __init__(self, client: Any, job_count: int | None) -> None:
        self._client = client
        self._job_count = job_count
        self._executor = client.get_executor(pure=False)
        self._pickled_sources = pickle.dumps(collect_module_sources())
        self._thread_count: int | None = None
        self._thread_count_expiry = -math.inf

    def get_capacity(self) -> int:
        if time.monotonic() > self._thread_count_expiry:
            self._refresh_thread_count()
        return self._job_count or self._thread_count or 1

    def submit_batch(self, runs: list[Run]) -> BatchFuture:
        if self._client.status != "running":
            raise InputError(_CONNECTION_LOST_MESSAGE)
        future = self._executor.submit(
            _execute_with_modules,
            runs=_OpaqueRunList(runs),
            client_version=__version__,
            pickled_sources=self._pickled_sources,
        )
        return cast(BatchFuture, future)

    def collect_outcomes(self, future: BatchFuture) -> list[RunOutcome]:
        try:
            return future.result()
        except distributed.KilledWorker:
            raise WorkerLostError("It killed every Dask worker that executed it.") from None
        except CancelledError:
            raise InputError(_CONNECTION_LOST_MESSAGE) from None
        except Exception as error:
            raise InputError(
                f"The Dask cluster could not execute a batch of runs. {format_error(error)}\n"
                f"Its scheduler and workers all need boundedbayes {__version__}."
            ) from error

    def close(self) -> None:
        with suppress(*_CLOSED_CLIENT_ERRORS):
            self._executor.shutdown(wait=False)

    def _refresh_thread_count(self) -> None:
        try:
            thread_count = sum(self._client.nthreads().values())
        except _CLOSED_CLIENT_ERRORS:
            raise InputError(_CONNECTION_LOST_MESSAGE) from None
        if thread_count == 0 and self._thread_count != 0:
            print("The Dask cluster has no workers. Waiting for one.", file=sys.stderr)
        self._thread_count = thread_count
        self._thread_count_expiry = time.monotonic() + _THREAD_COUNT_TTL_SECONDS


class _OpaqueRunList(list[Run]):
    """A list that Dask passes on unchanged, rather than traversing it for tasks."""


def _execute_with_modules(
    runs: list[Run], client_version: str, pickled_sources: bytes
) -> list[RunOutcome]:
    """Every batch carries the user's modules, because a worker may join or restart at any time."""
    install_module_sources(pickle.loads(pickled_sources))
    return execute_batch(runs, client_version)


def connect_client(address: str) -> Any:
    """A `distributed.Client` of the scheduler at `address`."""
    if find_spec("distributed") is None:
        raise InputError(
            "A scheduler needs Dask, which is not installed: pip install 'boundedbayes[dask]'"
        )
    create_client: Any = distributed.Client  # its constructor has no annotations
    try:
        return create_client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r} ({error}). Check the address, such as "
            "tcp://127.0.0.1:8786, and that `dask scheduler` is running; or omit the scheduler, "
            "to use this machine."
        ) from None
