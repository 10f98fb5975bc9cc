"""Grouping of agents that can share one computation."""

from random import Random
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Array

_schedule_rng = Random()


class Groups(NamedTuple):
    """Group i consists of the indices `order[offsets[i]:offsets[i + 1]]`."""

    order: Array
    offsets: Array


class UniqueRows(NamedTuple):
    first_indices: Array  # the first occurrence of each distinct row
    inverse: Array  # each row's index into `first_indices`


def group_by_key(keys: Array) -> Groups:
    """Group the indices of the integer array `keys` by value."""
    index_bits = len(keys).bit_length()
    packed = np.sort(keys << index_bits | np.arange(len(keys)))  # much faster than an argsort
    order, sorted_keys = packed & (1 << index_bits) - 1, packed >> index_bits
    starts = np.flatnonzero(sorted_keys[1:] != sorted_keys[:-1]) + 1
    return Groups(order, np.concatenate([[0], starts, [len(keys)]]))


def find_unique_rows(rows: Array) -> UniqueRows:
    """Compare the rows of a 2-D array bytewise."""
    row_bytes = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    _, first_indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    return UniqueRows(first_indices, inverse)


def shuffle_jobs[Job](jobs: list[Job]) -> list[Job]:
    """`jobs` in random order, which must not affect results.

    In a fixed order, all threads would block on the same missing cache entry.
    """
    return _schedule_rng.sample(jobs, len(jobs))
