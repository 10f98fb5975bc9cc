"""The declaration of a column of the trials table."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

REPORT_COLUMN_PREFIX = "report_"


class ColumnSpec(NamedTuple):
    """A column, its type while it is written (text is held as codes), and what it needs."""

    name: str
    dtype: type = np.float64
    dependency: str | None = None  # the column that it is computed from
    is_recordable: bool = True  # if not, it serves only to compute others
    # Unless None, the column is recorded by default only if one of these parameters is specified.
    enabling_parameters: tuple[str, ...] | None = None


def list_report_columns(hypotheses: Iterable[str]) -> list[str]:
    """The names of the columns that hold the reported probabilities of `hypotheses`."""
    return [REPORT_COLUMN_PREFIX + name for name in hypotheses]


def add_dependencies(names: Iterable[str], specs: Mapping[str, ColumnSpec]) -> frozenset[str]:
    """These columns, and all that they are computed from."""
    required: set[str] = set()
    for name in names:
        current: str | None = name
        while current is not None and current not in required:
            required.add(current)
            current = specs[current].dependency
    return frozenset(required)
