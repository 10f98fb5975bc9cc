"""Update rules: how a trial's evidence changes a belief. One module per rule."""

from boundedbayes.rules.base import FORGETTING, Exponents, UpdateRule
from boundedbayes.rules.base_rate_neglect import BaseRateNeglect
from boundedbayes.rules.bayesian_sampler import BayesianSampler
from boundedbayes.rules.computation_cost import ComputationCost
from boundedbayes.rules.confirmation_bias import ConfirmationBias
from boundedbayes.rules.delta import DeltaRule
from boundedbayes.rules.free_exponents import FreeExponents
from boundedbayes.rules.kl_budget import KLBudget
from boundedbayes.rules.last_observation import LastObservation
from boundedbayes.rules.win_stay_lose_shift import WinStayLoseShift

COHORT_KEY_RULES: tuple[type[UpdateRule], ...] = (ComputationCost, KLBudget, FreeExponents)
"""The rules that a cohort selects by naming one of their parameters. The first is the default."""
ALTERNATIVE_RULES: tuple[type[UpdateRule], ...] = (
    DeltaRule,
    WinStayLoseShift,
    LastObservation,
    ConfirmationBias,
    BaseRateNeglect,
    BayesianSampler,
)
"""The built-in rules that a cohort selects by `rule: {kind: ...}`."""

__all__ = ["ALTERNATIVE_RULES", "COHORT_KEY_RULES", "FORGETTING", "Exponents", "UpdateRule"]
