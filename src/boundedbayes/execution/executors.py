"""Select the executor of a study: local processes or a Dask cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from boundedbayes.execution.base import BatchExecutor
from boundedbayes.execution.dask_executor import DaskExecutor, connect_client
lazy from boundedbayes.execution.local_executor import LocalExecutor

MAX_JOBS = 1024


@contextmanager
def open_executor(job_count: int | None, scheduler: Any) -> Iterator[BatchExecutor]:
    """Local processes if `scheduler` is None, or else the cluster of that address or client."""
    with ExitStack() as stack:
        if scheduler is None:
            yield stack.enter_context(closing(LocalExecutor(job_count)))
            return
        client = scheduler
        if isinstance(scheduler, str):
            client = stack.enter_context(closing(connect_client(scheduler)))
        yield stack.enter_context(closing(DaskExecutor(client, job_count)))
