"""Win-stay, lose-shift: a Markov chain over choices that uses only the last observation."""

from collections.abc import Mapping

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.rules.base import UpdateRule
from boundedbayes.rules.evidence import find_favored_hypotheses

LOSE_SHIFT = ParameterSpec(
    "lose_shift",
    lower=0,
    upper=1,
    default=1.0,
    description="The chance of moving to the favoured hypothesis after evidence against a choice.",
    typical_range=(0.4, 0.9),
    starting_values=(0.6, 0.05, 0.2, 0.4, 0.9),
)
WIN_STAY = ParameterSpec(
    "win_stay",
    lower=0,
    upper=1,
    default=1.0,
    description="The chance of keeping a choice after evidence that favours it.",
    typical_range=(0.7, 0.95),
    starting_values=(0.85, 0.5, 0.7, 0.97),
)


class WinStayLoseShift(UpdateRule):
    """A choice *wins* if no hypothesis has a higher likelihood on the next trial.

    A winner that does not stay moves to another hypothesis uniformly. The belief is the chain's
    marginal distribution, which starts at the prior.
    """

    kind = "win_stay_lose_shift"
    parameters = (LOSE_SHIFT, WIN_STAY)
    is_replaceable = True
    chooses_from_previous_choice = True
    redundant_parameters = ("lapse", "forgetting", "temperature", "perseveration")

    def update_beliefs(
        self, log_belief: Floats, log_likelihood: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        is_favored, belief = find_favored_hypotheses(log_likelihood), np.exp(log_belief)
        winning = belief * is_favored
        losing = belief - winning
        stay, shift = parameters[WIN_STAY.name][:, None], parameters[LOSE_SHIFT.name][:, None]
        from_other_winners = winning.sum(axis=1, keepdims=True) - winning
        from_losers = losing.sum(axis=1, keepdims=True) / is_favored.sum(axis=1, keepdims=True)
        updated = stay * winning + (1 - shift) * losing + shift * from_losers * is_favored
        updated += (1 - stay) / (belief.shape[1] - 1) * from_other_winners
        return np.asarray(np.log(updated))
