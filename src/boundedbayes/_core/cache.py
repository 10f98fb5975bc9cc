"""A thread-safe LRU cache that is bounded by bytes rather than by entry count."""

from collections.abc import Callable, Hashable, Sequence
from itertools import batched
from threading import Condition
from typing import Protocol

from cachetools import LRUCache, cached

from boundedbayes._core.thread_pool import check_cancelled

ENTRY_OVERHEAD_BYTES = 2000  # an estimate for each entry's key and bookkeeping


class SupportsNbytes(Protocol):
    @property
    def nbytes(self) -> int: ...


class ByteLimitedCache[Value: SupportsNbytes]:
    """Retains the most recently used values, up to `capacity` bytes.

    A value larger than `capacity` evicts all others and is retained until the next insertion.
    """

    def __init__(self, capacity: float) -> None:
        max_bytes = int(capacity)

        def get_entry_size(value: Value) -> int:
            return min(value.nbytes + ENTRY_OVERHEAD_BYTES, max_bytes)

        self._values: LRUCache[Hashable, Value] = LRUCache(max_bytes, get_entry_size)
        self._condition = Condition()

        @cached(self._values, key=lambda key, compute, arguments: key, condition=self._condition)
        def compute_once(
            key: Hashable, compute: Callable[..., Value], arguments: tuple[object, ...]
        ) -> Value:
            check_cancelled()
            return compute(*arguments)

        self._compute_once = compute_once

    def get_or_compute(
        self, key: Hashable, compute: Callable[..., Value], *arguments: object
    ) -> Value:
        """Return the value for `key`. On concurrent misses, one thread calls `compute`."""
        return self._compute_once(key, compute, arguments)

    def get_or_compute_many(
        self, keys: Sequence[Hashable], compute: Callable[[list[int]], list[Value]], batch_size: int
    ) -> list[Value]:
        """Return the values for `keys`, passing `compute` the indices of the missing ones.

        Each call of `compute` receives up to `batch_size` indices. Threads do not wait for each
        other here, so two may compute the same value.
        """
        values: dict[Hashable, Value] = {}
        missing_indices: dict[Hashable, int] = {}
        with self._condition:
            for key, index in {key: index for index, key in enumerate(keys)}.items():
                if key in self._values:
                    values[key] = self._values[key]
                else:
                    missing_indices[key] = index
        for indices in batched(missing_indices.values(), batch_size, strict=False):
            check_cancelled()
            new_values = compute(list(indices))
            with self._condition:
                for index, value in zip(indices, new_values, strict=True):
                    values[keys[index]] = self._values[keys[index]] = value
        return [values[key] for key in keys]
