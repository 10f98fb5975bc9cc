"""Free exponents on the likelihood and the previous belief (Zhu et al. 2023, Eq. 9)."""

from collections.abc import Mapping

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.rules.base import Exponents, UpdateRule

ALPHA = ParameterSpec(
    "alpha",
    lower=0,
    upper=1e6,
    default=1.0,
    description="A free exponent on the likelihood.",
    symbol="α",
    typical_range=(0.2, 1.2),
    starting_values=(0.5, 0.03, 0.1, 0.25, 1, 2),
)
BETA = ParameterSpec(
    "beta",
    lower=0,
    upper=1e6,
    default=1.0,
    description="A free exponent on the previous belief. Not for the concept task.",
    symbol="β",
    typical_range=(0.6, 1),
    starting_values=(1, 0.3, 0.6, 0.85),
)


class FreeExponents(UpdateRule):
    """q ∝ q_before^β · L^α, for any α and β from 0."""

    kind = "exponents"
    parameters = (ALPHA, BETA)

    def compute_exponents(self, parameters: Mapping[str, Floats]) -> Exponents:
        return Exponents(parameters["alpha"], parameters["beta"])
