"""Timing of calls. The peers' environment imports this module too."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_REPEATS = 50
# BLAS reads these when NumPy loads. Every comparison is of one core against one core.
SINGLE_THREAD_VARIABLES = {f"{name}_NUM_THREADS": "1" for name in ("OPENBLAS", "MKL", "OMP")}


class Timing(NamedTuple):
    seconds: float
    value: Any


@dataclass(frozen=True)
class Timer:
    """Times calls, and selects between full and quick workload sizes."""

    is_quick: bool = False
    uses_cpu_time: bool = False  # CPU time is less sensitive to other load than wall time

    def select_size(self, full_size: int, quick_size: int) -> int:
        return quick_size if self.is_quick else full_size

    def time_once(self, call: Callable[[], Any]) -> Timing:
        clock = time.process_time if self.uses_cpu_time else time.perf_counter
        start = clock()
        value = call()
        return Timing(clock() - start, value)

    def time_best(
        self, call: Callable[[], Any], *, min_repeats: int = 2, min_seconds: float = 0.5
    ) -> Timing:
        """Return the minimum time of at least `min_repeats` calls, lasting `min_seconds` in all.

        On a virtual machine, the first access to a memory page can be many times slower than
        later ones, so a single call overstates the cost of large tables.
        """
        times = []
        while True:
            seconds, value = self.time_once(call)
            times.append(seconds)
            is_complete = len(times) >= min_repeats and sum(times) >= min_seconds
            if self.is_quick or is_complete or len(times) == MAX_REPEATS:
                return Timing(min(times), value)
            del value  # free this call's tables before the next call allocates
            gc.collect(1)
