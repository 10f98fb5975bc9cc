"""The rule of Zhu et al. (2023): computation costs λ per nat, which tempers the likelihood."""

from collections.abc import Mapping

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import ParameterSpec, ValueRange
from boundedbayes.rules.base import Exponents, UpdateRule


class _DiscountCoordinate:
    """The share of the evidence that is discounted, 1 − α, which reaches Bayes's rule at 0."""

    max_value = 1e6

    def encode(self, value: Floats) -> Floats:
        return value / (1 + value)

    def decode(self, coordinate: Floats) -> Floats:
        return coordinate / (1 - coordinate)


LAM = ParameterSpec(
    "lam",
    lower=0,
    default=0.0,
    description="λ, the cost of computation: α = 1/(1+λ). 0 is Bayes. "
    "Files may write `lambda` or `λ`.",
    symbol="λ",
    typical_range=ValueRange(0.25, 4, is_geometric=True),
    starting_values=(1, 0.05, 0.3, 3, 10, 40),
    search_coordinate=_DiscountCoordinate(),
)


class ComputationCost(UpdateRule):
    """α = 1/(1+λ) (Zhu et al. 2023, Eq. 8)."""

    kind = "lam"
    parameters = (LAM,)
    max_alpha = 1.0
    alpha_label = "1/(1+lam)"

    def compute_exponents(self, parameters: Mapping[str, Floats]) -> Exponents:
        denominator = 1.0 + parameters["lam"]
        return Exponents(alpha=np.divide(1.0, denominator, out=denominator))
