"""The eight predictors of confidence of Mills et al. (2023, Table 2)."""

from collections.abc import Callable, Mapping
from math import log
from typing import Literal, get_args

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._core.errors import InputError, wrap_user_errors
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes.config.column_spec import ColumnSpec

type Measure = Literal[
    "max_probability",
    "difference",
    "ratio",
    "entropy",
    "response_probability",
    "avg_response_probability",
    "correct",
    "avg_correct",
]
type MeasureFunction = Callable[[Floats, Array], Floats]

MEASURES: tuple[str, ...] = get_args(Measure.__value__)
RUNNING_MEANS = {"avg_correct": "correct", "avg_response_probability": "response_probability"}
"""Each mean over the block so far, and the column that it averages."""
_PREDICTIVE_MEASURES = tuple(name for name in MEASURES if name not in ("correct", *RUNNING_MEANS))
MEASURE_COLUMNS = tuple(
    ColumnSpec(name, np.bool_, "response")
    if name == "correct"
    else ColumnSpec(name, dependency=RUNNING_MEANS.get(name))
    for name in MEASURES
)


def compute_measures(predictive: Floats, responses: Ints) -> dict[str, Array]:
    """The columns that `compute_certainty` takes, for given responses and a single trial."""
    row_count = len(responses)
    columns: dict[str, Array] = {name: np.empty(row_count) for name in _PREDICTIVE_MEASURES}
    sampler = ResponseSampler(
        np.zeros(row_count, np.uint64), 0, columns, observed_responses=responses
    )
    sampler.sample_responses(np.ascontiguousarray(predictive))
    return columns | {"predictive": predictive, "response": responses}


def compute_certainty(
    measure: str | MeasureFunction, columns: Mapping[str, Array], outcome_count: int
) -> Array:
    """The measure on a scale from 0 to 1 that rises with confidence."""
    if callable(measure):
        return _call_measure(measure, columns["predictive"], columns["response"])
    if measure == "ratio":
        return 1 - 1 / columns["ratio"]
    if measure == "entropy":
        return np.maximum(1 - columns["entropy"] / log(outcome_count), 0)
    return columns[measure]


def _call_measure(measure: MeasureFunction, predictive: Floats, response: Array) -> Floats:
    with wrap_user_errors("The confidence measure"):
        values = np.asarray(measure(predictive, response.copy()), float)
    if values.shape != response.shape:
        raise InputError(
            f"The confidence measure gave shape {values.shape} for a predictive of shape "
            f"{predictive.shape}. It must give one number per row."
        )
    if not (np.abs(values - 0.5) <= 0.5 + 1e-9).all():
        raise InputError("The confidence measure must give numbers from 0 to 1, and no NaN.")
    return np.asarray(values.clip(0, 1))
