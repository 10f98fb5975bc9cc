"""The arrays that the engine writes, and their conversion to tables."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes._core.frames import create_frame
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.tasks.trial_runner import CategoricalColumn

_CACHE_LINE_BYTES, _HUGE_PAGE_BYTES = 64, 1 << 21
_MAX_CACHED_CATEGORIES = 200


def allocate_columns(specs: Mapping[str, ColumnSpec], row_count: int) -> dict[str, Array]:
    """Columns cut from one allocation, so that the system can back a large table by huge pages."""
    padded_count = -(-row_count // _CACHE_LINE_BYTES) * _CACHE_LINE_BYTES
    sizes = [padded_count * np.dtype(spec.dtype).itemsize for spec in specs.values()]
    alignment = _HUGE_PAGE_BYTES if sum(sizes) > 4 * _HUGE_PAGE_BYTES else _CACHE_LINE_BYTES
    buffer = np.empty(sum(sizes) + 2 * alignment, np.uint8)
    offsets = accumulate(sizes, initial=-buffer.ctypes.data % alignment)
    return {
        name: np.ndarray(row_count, spec.dtype, buffer, offset)
        for (name, spec), offset in zip(specs.items(), offsets, strict=False)
    }


class CategoryEncoder:
    """The names in a column of text, with codes in order of first appearance."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(dict.fromkeys(names))
        self.codes = {name: code for code, name in enumerate(self.names)}

    def encode_names(self, names: Sequence[str]) -> Array:
        for name in names:
            if self.codes.setdefault(name, len(self.names)) == len(self.names):
                self.names.append(name)
        return np.array([self.codes[name] for name in names], np.int32)

    def translate_codes(self, codes: Array, names: Sequence[str]) -> None:
        """Change codes into `names`, in place, to this encoder's."""
        if list(names) != self.names[: len(names)]:
            codes[:] = self.encode_names(names)[codes]

    def build_categorical(self, codes: Array) -> Any:
        is_cached = len(self.names) <= _MAX_CACHED_CATEGORIES
        dtype = (_get_cached_dtype if is_cached else _create_dtype)(*self.names)
        return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def _create_dtype(*names: str) -> Any:
    return pd.CategoricalDtype(pd.Index(names, dtype="str"))


_get_cached_dtype = lru_cache(maxsize=64)(_create_dtype)  # creating them is a sixth of a small run


def build_frame(
    columns: Mapping[str, Array], encoders: Mapping[str, CategoryEncoder]
) -> pd.DataFrame:
    """A table over these arrays, without copying them."""
    return create_frame(
        {
            name: encoders[name].build_categorical(values) if name in encoders else values
            for name, values in columns.items()
        }
    )


def concatenate_batches(
    batches: Iterable[Mapping[str, Array | CategoricalColumn]],
    row_counts: Sequence[int],
    names: Iterable[str],
) -> pd.DataFrame:
    """Join batches of rows. A batch without a column, such as a colour, has zeros there."""
    columns: dict[str, Array] = {}
    encoders: dict[str, CategoryEncoder] = {}
    total_rows, bounds = sum(row_counts), pairwise(accumulate(row_counts, initial=0))
    for batch, (start, stop) in zip(batches, bounds, strict=True):
        for name, values in batch.items():
            if isinstance(values, CategoricalColumn):
                encoder = encoders.setdefault(name, CategoryEncoder())
                values = encoder.encode_names(values.names).take(values.codes)
            if name not in columns:
                columns[name] = np.zeros(total_rows, values.dtype)
            columns[name][start:stop] = values
    absent_dtype = np.int16 if columns else np.int32
    ordered = {n: columns[n] if n in columns else np.zeros(total_rows, absent_dtype) for n in names}
    return build_frame(ordered, encoders)
