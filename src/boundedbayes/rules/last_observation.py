"""Recency or contrast: the latest evidence has an extra weight, in the response alone."""

from collections.abc import Mapping

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.rules.base import UpdateRule
from boundedbayes.rules.evidence import temper_log_likelihood
from boundedbayes.rules.free_exponents import ALPHA

LAST_WEIGHT = ParameterSpec(
    "last_weight",
    default=0.0,
    description="An extra exponent on the latest trial's likelihood, of either sign, which "
    "affects that trial's response and no later one.",
    typical_range=(-0.5, 1),
    starting_values=(0, -1.5, -0.5, 0.5, 1.5),
)


class LastObservation(UpdateRule):
    """The belief is q ∝ q_before · L^α, and the response uses q · L^`last_weight`."""

    kind = "last_observation"
    parameters = (LAST_WEIGHT, ALPHA)
    is_replaceable = True

    def update_beliefs(
        self, log_belief: Floats, log_likelihood: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        return log_belief + temper_log_likelihood(log_likelihood, parameters[ALPHA.name])

    def compute_response_beliefs(
        self, log_belief: Floats, log_likelihood: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        return log_belief + temper_log_likelihood(log_likelihood, parameters[LAST_WEIGHT.name])
