"""Time a peer inside its own process, so that start-up and data transfer are not counted."""

from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.peers.jobs import BookbagJob, ConceptJob, PosteriorJob
from benchmarks.timing import Timer

SINGLE_RUN_TIMER = Timer(is_quick=True)


@dataclass(frozen=True)
class PeerRequest:
    module: str  # in benchmarks.peers; it defines `run_job(job, **options)`
    job: BookbagJob | ConceptJob | PosteriorJob
    timer: Timer = SINGLE_RUN_TIMER
    options: dict[str, Any] = field(default_factory=dict)
    warm_up_job: BookbagJob | ConceptJob | None = None  # runs untimed first, to compile
    min_repeats: int = 2
    returned_trial: int | None = None  # return only this trial's rows; by default, all


@dataclass(frozen=True)
class PeerResult:
    seconds: float
    row_count: int  # of the full table
    columns: dict[str, np.ndarray]  # pickled DataFrames are not portable across pandas versions

    @property
    def rows_per_second(self) -> float:
        return self.row_count / self.seconds

    @property
    def trials(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns, copy=False)


def execute_request(request: PeerRequest) -> PeerResult:
    module = import_module(f"benchmarks.peers.{request.module}")
    run_job = partial(module.run_job, **request.options)
    if request.warm_up_job is not None:
        run_job(request.warm_up_job)
    call = partial(run_job, request.job)
    seconds, trials = request.timer.time_best(call, min_repeats=request.min_repeats)
    row_count = len(trials)
    if request.returned_trial is not None:
        trials = trials[trials["trial"] == request.returned_trial]
    return PeerResult(seconds, row_count, {name: trials[name].to_numpy() for name in trials})
