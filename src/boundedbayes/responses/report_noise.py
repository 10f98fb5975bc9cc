"""Departures from Gaussian noise: outlier trials, and noise in the weight of the evidence."""

from dataclasses import replace

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.random_streams import derive_stream, draw_uniforms
from boundedbayes.config.parameter_spec import ParameterSpec, declare_noise_parameter
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.responses.base import ResponseContext

OUTLIER_RATE = ParameterSpec(
    "outlier_rate",
    lower=0,
    upper=1,
    default=0.0,
    description="Heavy tails: the chance that a trial's `update_noise` and `report_noise` are "
    "multiplied by `outlier_scale`.",
    typical_range=(0.03, 0.2),
    starting_values=(0.1, 0.02, 0.3),
)
OUTLIER_SCALE = ParameterSpec(
    "outlier_scale",
    lower=1,
    upper=1e3,
    default=5.0,
    description="The factor on the SD of the noise on an outlier trial.",
    typical_range=(3, 8),
    starting_values=(5, 2.5, 10),
)
EVIDENCE_NOISE = replace(
    declare_noise_parameter(
        "evidence_noise",
        "Two bags: the SD of the log of a random weight on each trial's log-likelihood. It varies "
        "the size of an update, but not its direction.",
        0.5,
    ),
    upper=2,
    typical_range=(0.2, 0.7),
    starting_values=(0.5, 0.1, 0.25, 0.9),
)

# A likelihood divides the standardized log weight of the evidence into these intervals. It treats
# the update in each as normal, with the updates at the two edges one SD from its mean.
# They extend further above 0 than below, where additive noise dominates the small updates.
_NODE_SPACING = 0.9
EVIDENCE_NODE_EDGES: Floats = _NODE_SPACING * np.arange(-3.0, 5.0)
_NODE_WEIGHTS = np.exp(
    -((EVIDENCE_NODE_EDGES[1:] - _NODE_SPACING / 2) ** 2) / (2 - _NODE_SPACING**2 / 2)
)
EVIDENCE_NODE_LOG_WEIGHTS: Floats = np.log(_NODE_WEIGHTS / _NODE_WEIGHTS.sum())


def draw_outliers(context: ResponseContext, specs: tuple[ParameterSpec, ...]) -> ParameterValues:
    """The context's parameters, with the SDs in `specs` scaled where this trial is an outlier."""
    parameters = context.parameters
    if (rate := parameters.get_specified(OUTLIER_RATE)) is None:
        return parameters
    stream = derive_stream("outlier", context.block, context.trial)
    is_outlier = draw_uniforms(context.keys, stream) < rate
    factor = np.where(is_outlier, parameters.get_values(OUTLIER_SCALE), 1.0)
    scaled = {
        spec.name: factor * deviation
        for spec in specs
        if (deviation := parameters.get_specified(spec)) is not None
    }
    return ParameterValues(parameters.agent_count, {**parameters.specified, **scaled})


def list_noise_scales(parameters: ParameterValues) -> list[tuple[Floats, Floats]]:
    """The log probability and the factor on the noise's SD, of a usual and of an outlier trial."""
    ones = np.ones(parameters.agent_count)
    if (rate := parameters.get_specified(OUTLIER_RATE)) is None:
        return [(0 * ones, ones)]
    with np.errstate(divide="ignore"):
        return [(np.log1p(-rate), ones), (np.log(rate), parameters.get_values(OUTLIER_SCALE))]
