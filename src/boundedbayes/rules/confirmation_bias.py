"""Separate exponents for evidence that confirms and disconfirms the leading hypothesis."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.rules.base import UpdateRule
from boundedbayes.rules.evidence import find_favored_hypotheses, temper_log_likelihood
from boundedbayes.rules.free_exponents import ALPHA

ALPHA_CONFIRMING = replace(
    ALPHA,
    name="alpha_confirming",
    description="The exponent on evidence that favours the most probable hypothesis.",
    symbol="α confirming",
)
ALPHA_DISCONFIRMING = replace(
    ALPHA,
    name="alpha_disconfirming",
    description="The exponent on evidence that favours another hypothesis.",
    symbol="α disconfirming",
)
TIE_MARGIN = 0.2
"""In log-odds: with two hypotheses, beliefs from 45% to 55%."""


class ConfirmationBias(UpdateRule):
    """q ∝ q_before · L^α, where α depends on whether the favoured hypothesis already leads.

    Within `TIE_MARGIN` of a tie, α is interpolated by a smoothstep, and at a tie it is the mean.
    A hard threshold would make the likelihood discontinuous in the parameters.
    """

    kind = "confirmation_bias"
    parameters = (ALPHA_CONFIRMING, ALPHA_DISCONFIRMING)
    is_replaceable = True

    def update_beliefs(
        self, log_belief: Floats, log_likelihood: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        is_favored = find_favored_hypotheses(log_likelihood)
        lead = np.where(is_favored, log_belief, -np.inf).max(axis=1)
        lead -= np.where(is_favored, -np.inf, log_belief).max(axis=1)
        position = (lead / TIE_MARGIN).clip(-1, 1)
        weight = 0.5 + position * (0.75 - 0.25 * position**2)
        alpha = weight * parameters[ALPHA_CONFIRMING.name]
        alpha += (1 - weight) * parameters[ALPHA_DISCONFIRMING.name]
        return log_belief + temper_log_likelihood(log_likelihood, alpha)
