"""`response: sample`: choose each outcome with its probability."""

from collections.abc import Collection, Mapping

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.responses.choice import TEMPERATURE, CompiledChoiceModel


class ProbabilityMatching(CompiledChoiceModel):
    """Draw the response from the predictive."""

    kind = "sample"

    def compute_choice_probabilities(
        self, predictive: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        return predictive

    def is_changed_by_samples(self, parameter_names: Collection[str]) -> bool:
        return TEMPERATURE.name in parameter_names  # otherwise a draw from draws is one draw

    def _call_model(self, predictive: Floats, parameters: ParameterValues) -> Floats:
        return predictive  # validating and normalising it would take a fifth of a fit's time
