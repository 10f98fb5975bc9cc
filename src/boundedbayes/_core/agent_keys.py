"""The random keys of a group's agents."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from boundedbayes._core.array_types import Array, Keys
from boundedbayes._core.random_streams import derive_member_keys, derive_stream

ALL_ROWS = slice(None)
MAX_CACHED_AGENTS = 2_000_000
"""Above this group size, per-agent arrays that can be recomputed are not cached."""


@dataclass(frozen=True)
class AgentKeys:
    """Members of one cohort, or of a few small ones, as each cohort's name and member indices."""

    seed: int
    members: tuple[tuple[str, range], ...]
    role: str = ""  # gives the same agents independent random numbers

    def __len__(self) -> int:
        return self.cohort_rows[-1].stop

    @cached_property
    def cohort_rows(self) -> list[range]:
        """The rows of each cohort."""
        bounds = accumulate((len(indices) for _, indices in self.members), initial=0)
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def get_cohort_index(self, rows: slice | int) -> Array | int:
        return 0 if len(self.members) == 1 else self._cohort_indices[rows]

    def get_keys(self, rows: slice = ALL_ROWS) -> Keys:
        if len(self.members) == 1 and len(self) > MAX_CACHED_AGENTS:
            return self._derive_keys(*self.members[0], rows)
        return self._keys[rows]

    def number_members(self, cohort_offsets: Mapping[str, int], rows: slice) -> Array:
        """Each agent's index in its cohort, plus that cohort's offset."""
        if len(self.members) > 1:
            offsets = np.array([cohort_offsets[name] for name, _ in self.members])
            cohort_indices, member_indices = self._cohort_indices[rows], self._member_indices[rows]
            return np.asarray(offsets.take(cohort_indices) + member_indices)
        name, indices = self.members[0]
        return cohort_offsets[name] + _expand_range(indices[rows])

    def derive_common_key(self, *labels: str) -> Keys:
        """A single key, the same for every agent of every cohort."""
        return np.array([derive_stream(self.seed, "common", *labels)], np.uint64)

    def _derive_keys(self, cohort: str, indices: range, rows: slice = ALL_ROWS) -> Keys:
        family = derive_stream(self.seed, "cohort", cohort + self.role)
        return derive_member_keys(family, indices[rows])

    @cached_property
    def _keys(self) -> Keys:
        keys = [self._derive_keys(*member) for member in self.members]
        return keys[0] if len(keys) == 1 else np.concatenate(keys)

    @cached_property
    def _cohort_indices(self) -> Array:
        return np.repeat(np.arange(len(self.members)), [len(rows) for rows in self.cohort_rows])

    @cached_property
    def _member_indices(self) -> Array:
        return np.concatenate([_expand_range(indices) for _, indices in self.members])


def _expand_range(indices: range) -> Array:
    return np.arange(indices.start, indices.stop, indices.step)
