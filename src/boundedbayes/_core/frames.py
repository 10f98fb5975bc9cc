"""Build a DataFrame from arrays that need no conversion."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks


def create_frame(columns: Mapping[str, Any]) -> pd.DataFrame:
    """A table over equally long numeric arrays or categoricals, without copying them.

    The constructor's validation of each column would be a fifth of a small run.
    """
    blocks = [
        (values[None] if isinstance(values, np.ndarray) else values, np.array([position]))
        for position, values in enumerate(columns.values())
    ]
    index = pd.RangeIndex(len(next(iter(columns.values()))))
    frame: pd.DataFrame = create_dataframe_from_blocks(blocks, index, _get_header(*columns).copy())
    return frame


@lru_cache(maxsize=64)
def _get_header(*names: str) -> pd.Index:
    return pd.Index(names, dtype="str")
