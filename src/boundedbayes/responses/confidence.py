"""Confidence ratings from 0 to 100."""

from dataclasses import replace

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.config.parameter_spec import (
    LinearCoordinate,
    ParameterSpec,
    SoftLogCoordinate,
    declare_noise_parameter,
)
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.responses.base import ResponseContext, ResponseModel
from boundedbayes.responses.gaussian import ResponseInterval, compute_interval_log_probability

MAX_RATING = 100.0
CONFIDENCE_BIAS = ParameterSpec(
    "confidence_bias",
    lower=-MAX_RATING,
    upper=MAX_RATING,
    default=0.0,
    description="Points added to the confidence, which stays within 0–100.",
    typical_range=(-10, 10),
    starting_values=(0, -30, -10, 10, 30),
    search_coordinate=LinearCoordinate(unit=10, max_value=MAX_RATING),
)
CONFIDENCE_NOISE = replace(
    declare_noise_parameter(
        "confidence_noise", "The SD, in points, of noise on the confidence.", 10
    ),
    typical_range=(5, 20),
    starting_values=(15, 1, 3, 7, 30),
    search_coordinate=SoftLogCoordinate(power=2, knee=1, max_value=1000),
)
STOP_AT = ParameterSpec(
    "stop_at",
    lower=0,
    upper=MAX_RATING,
    link="identity",
    description="Leave the block once confidence reaches this.",
    disabled_value=np.inf,
)
CONFIDENCE_COLUMN = ColumnSpec("confidence")  # each learner sets its dependency


class ConfidenceRating(ResponseModel[ResponseInterval]):
    """100 times a certainty, plus a bias and Gaussian noise, censored at 0 and 100.

    `belief` is the certainty, from 0 to 1: see `measures.compute_certainty`.
    """

    parameters = (CONFIDENCE_BIAS, CONFIDENCE_NOISE)

    def sample_responses(self, belief: Floats, context: ResponseContext) -> None:
        rating = self._compute_mean(belief, context.parameters, context.outputs["confidence"])
        if (noise := context.draw_noise(CONFIDENCE_NOISE)) is not None:
            rating += noise
        rating.clip(0.0, MAX_RATING, out=rating)

    def compute_log_probability(
        self, belief: Floats, responses: ResponseInterval, parameters: ParameterValues
    ) -> Floats:
        mean = self._compute_mean(belief, parameters, np.empty(len(belief)))
        return compute_interval_log_probability(
            mean, parameters.get_values(CONFIDENCE_NOISE), responses
        )

    def _compute_mean(self, certainty: Floats, parameters: ParameterValues, out: Floats) -> Floats:
        np.multiply(certainty, MAX_RATING, out=out)
        if (bias := parameters.get_specified(CONFIDENCE_BIAS)) is not None:
            out += bias
        return out
