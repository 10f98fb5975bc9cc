"""The delta rule: an error-driven update that ignores the strength of the evidence."""

from collections.abc import Mapping

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.rules.base import UpdateRule
from boundedbayes.rules.evidence import find_favored_hypotheses

LEARNING_RATE = ParameterSpec(
    "learning_rate",
    lower=0,
    upper=1,
    description="The fraction of the prediction error that one trial corrects.",
    typical_range=(0.1, 0.5),
    starting_values=(0.2, 0.02, 0.07, 0.4, 0.7),
)


class DeltaRule(UpdateRule):
    """q ← q + `learning_rate`·(target − q), where the target is the favoured hypothesis.

    Hypotheses that tie share the target. Evidence that favours none leaves q unchanged.
    """

    kind = "delta"
    parameters = (LEARNING_RATE,)
    is_replaceable = True
    redundant_parameters = ("forgetting",)  # the learning rate already discounts older trials

    def update_beliefs(
        self, log_belief: Floats, log_likelihood: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        is_favored = find_favored_hypotheses(log_likelihood)
        favored_count = is_favored.sum(axis=1)
        rate = parameters[LEARNING_RATE.name] * (favored_count < is_favored.shape[1])
        belief = np.exp(log_belief, out=log_belief)
        belief *= (1 - rate)[:, None]
        belief += is_favored * (rate / favored_count)[:, None]
        return np.log(belief, out=belief)
