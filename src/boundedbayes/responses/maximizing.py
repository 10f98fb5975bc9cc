"""`response: best`: choose the most probable outcome."""

from collections.abc import Mapping

from boundedbayes._core.array_types import Floats
from boundedbayes.responses.choice import CompiledChoiceModel

_TIE_TOLERANCE = 1e-9  # as in response_sampling.pxd


class Maximizing(CompiledChoiceModel):
    """Take the predictive's mode, and break ties at random."""

    kind = "best"
    chooses_mode = True

    def compute_choice_probabilities(
        self, predictive: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        threshold = predictive.max(axis=1, keepdims=True) * (1 - _TIE_TOLERANCE)
        return (predictive >= threshold).astype(float)
