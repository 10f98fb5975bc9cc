"""Reports of the probability of the first of two hypotheses."""

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.random_streams import derive_stream, draw_uniforms
from boundedbayes._kernels.common.logistic import write_logistic
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.config.parameter_spec import (
    ParameterSpec,
    SoftLogCoordinate,
    declare_noise_parameter,
)
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.responses.base import ResponseContext, ResponseModel
from boundedbayes.responses.choice import PERSEVERATION
from boundedbayes.responses.gaussian import ResponseInterval, compute_interval_log_probability
from boundedbayes.responses.report_noise import EVIDENCE_NOISE, OUTLIER_RATE, OUTLIER_SCALE

REPORT_NOISE = declare_noise_parameter(
    "report_noise", "The SD of noise on the log-odds of the report alone.", 0.3
)
REPORT_GAIN = ParameterSpec(
    "report_gain",
    lower=1e-6,
    upper=1e6,
    default=1.0,
    description="Slider use. The report's log-odds are this multiple of the belief's.",
    typical_range=(0.5, 1.5),
    starting_values=(1, 0.1, 0.3, 0.6, 2),
)
PERSEVERATION_DECAY = ParameterSpec(
    "perseveration_decay",
    lower=0,
    upper=1e6,
    default=0.0,
    description="Two bags: a report is repeated with probability `perseveration` × exp(−this × "
    "the squared change in log-odds that was intended).",
    typical_range=(0.2, 2),
    starting_values=(0.3, 0.03, 3, 30),
    search_coordinate=SoftLogCoordinate(knee=0.1, max_value=1e4),
)
MAX_PERSEVERATION = 1 - 1e-9
"""In a likelihood. It keeps that of a changed report finite."""
REPORT_COLUMN = ColumnSpec("report", dependency="report_log_odds")
REPORT_LOG_ODDS_COLUMN = ColumnSpec("report_log_odds")


class ProbabilityReport(ResponseModel[ResponseInterval]):
    """The report's log-odds are `report_gain` times the belief's, plus Gaussian `report_noise`.

    `belief` and `responses` are both log-odds. `perseveration` repeats ``prior_log_odds``, which
    the outputs must then hold. `compute_log_probability` is that of the intended report at the
    given noise: a filter combines it over outliers and repeats.
    """

    parameters = (
        REPORT_NOISE,
        REPORT_GAIN,
        PERSEVERATION_DECAY,
        OUTLIER_RATE,
        OUTLIER_SCALE,
        EVIDENCE_NOISE,
    )

    def compute_mean(self, belief: Floats, parameters: ParameterValues) -> Floats:
        gain = parameters.get_specified(REPORT_GAIN)
        return belief if gain is None else gain * belief

    def sample_responses(self, belief: Floats, context: ResponseContext) -> None:
        log_odds = context.outputs["report_log_odds"]
        log_odds[:] = self.compute_mean(belief, context.parameters)
        if (noise := context.draw_noise(REPORT_NOISE)) is not None:
            log_odds += noise
        if context.parameters.get_specified(PERSEVERATION) is not None:
            previous = context.outputs["prior_log_odds"]
            with np.errstate(invalid="ignore"):  # both reports may be infinite
                probability = compute_repeat_probability(log_odds - previous, context.parameters)
            np.copyto(log_odds, previous, where=draw_repeats(context, probability, previous))
        if "report" in context.outputs:
            write_logistic(log_odds, context.outputs["report"])

    def compute_log_probability(
        self, belief: Floats, responses: ResponseInterval, parameters: ParameterValues
    ) -> Floats:
        mean = self.compute_mean(belief, parameters)
        return compute_interval_log_probability(
            mean, parameters.get_values(REPORT_NOISE), responses
        )


def compute_repeat_probability(intended_change: Floats, parameters: ParameterValues) -> Floats:
    """The probability of repeating the previous report, given the change in log-odds."""
    probability = parameters.get_values(PERSEVERATION)
    if (decay := parameters.get_specified(PERSEVERATION_DECAY)) is None:
        return probability
    squared_change = np.minimum(np.abs(intended_change), 1e100) ** 2
    return np.asarray(probability * np.exp(-decay * squared_change))


def draw_repeats(context: ResponseContext, probability: Floats, previous: Floats) -> Bools:
    """The mask of the agents who repeat their `previous` report, which is NaN if unknown."""
    stream = derive_stream("report_repeat", context.block, context.trial)
    return np.asarray((draw_uniforms(context.keys, stream) < probability) & ~np.isnan(previous))
