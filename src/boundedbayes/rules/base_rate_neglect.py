"""Base-rate neglect: the previous belief is underweighted, and the evidence is not."""

from collections.abc import Mapping

from boundedbayes._core.array_types import Floats
from boundedbayes.rules.base import Exponents, UpdateRule
from boundedbayes.rules.free_exponents import BETA


class BaseRateNeglect(UpdateRule):
    """q ∝ q_before^β · L."""

    kind = "base_rate_neglect"
    parameters = (BETA,)
    is_replaceable = True

    def compute_exponents(self, parameters: Mapping[str, Floats]) -> Exponents:
        return Exponents(beta=parameters[BETA.name])
