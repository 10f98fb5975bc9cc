from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from boundedbayes._core import cache as cache_module
from boundedbayes._core.cache import ENTRY_OVERHEAD_BYTES, ByteLimitedCache

VALUE_BYTES = 1000
ENTRY_BYTES = VALUE_BYTES + ENTRY_OVERHEAD_BYTES


def get_value(cache, key, byte_count=VALUE_BYTES):
    return cache.get_or_compute(key, np.zeros, byte_count, np.uint8)


def test_least_recently_used_value_is_evicted():
    cache = ByteLimitedCache(2 * ENTRY_BYTES)
    first_value, second_value = get_value(cache, "first"), get_value(cache, "second")
    assert get_value(cache, "first") is first_value
    get_value(cache, "third")
    assert get_value(cache, "first") is first_value
    assert get_value(cache, "second") is not second_value


def test_oversized_value_is_retained_until_the_next_insertion():
    cache = ByteLimitedCache(2 * ENTRY_BYTES)
    oversized_value = get_value(cache, "oversized", 10 * ENTRY_BYTES)
    assert get_value(cache, "oversized") is oversized_value
    get_value(cache, "small")
    assert get_value(cache, "oversized") is not oversized_value


def test_get_many_computes_each_missing_key_once_in_batches():
    cache, keys, batches = ByteLimitedCache(1e6), [1, 2, 3, 2, 4], []
    cache.get_or_compute(3, np.array, 3)

    def compute_values(indices):
        batches.append([keys[index] for index in indices])
        return [np.array(key) for key in batches[-1]]

    assert cache.get_or_compute_many(keys, compute_values, 2) == keys
    assert cache.get_or_compute_many(keys, compute_values, 2) == keys
    assert batches == [[1, 2], [4]]


def test_concurrent_misses_compute_once():
    cache, barrier, computed_values = ByteLimitedCache(1e9), Barrier(4), []

    def compute_value():
        computed_values.append(np.sort(np.random.default_rng(0).random(500_000)))
        return computed_values[-1]

    def fetch_value(_):
        barrier.wait()
        return cache.get_or_compute("key", compute_value)

    with ThreadPoolExecutor(4) as executor:
        assert all(value is computed_values[0] for value in executor.map(fetch_value, range(4)))
    assert len(computed_values) == 1


def test_cancelled_miss_computes_nothing_and_releases_the_key(monkeypatch):
    def raise_cancelled():
        raise CancelledError

    cache = ByteLimitedCache(1e6)
    with monkeypatch.context() as patch:
        patch.setattr(cache_module, "check_cancelled", raise_cancelled)
        with pytest.raises(CancelledError):
            cache.get_or_compute("key", pytest.fail)
        with pytest.raises(CancelledError):
            cache.get_or_compute_many(["key"], pytest.fail, 1)
    assert get_value(cache, "key").nbytes == VALUE_BYTES
