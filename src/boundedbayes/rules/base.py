"""The interface of update rules."""

from collections.abc import Mapping
from math import inf
from typing import ClassVar, NamedTuple

from numpy.typing import ArrayLike

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.component import Component
from boundedbayes.config.parameter_spec import ParameterSpec

FORGETTING = ParameterSpec(
    "forgetting",
    lower=0,
    upper=1,
    default=0.0,
    description="Evidence from k trials ago has its exponent multiplied by (1 − forgetting)^k.",
    typical_range=(0.02, 0.3),
    starting_values=(0.05, 0.01, 0.15, 0.4),
)
"""Applies before any rule's update."""


class Exponents(NamedTuple):
    """The update q ∝ q_before^β · L^α. Each field is a number, or an array with one per agent.

    With a `kl_budget`, α is instead the largest value up to 1 whose update moves the belief by at
    most that many nats.
    """

    alpha: ArrayLike = 1.0
    beta: ArrayLike = 1.0
    kl_budget: ArrayLike | None = None


class UpdateRule(Component):
    """How evidence changes a belief. Subclass it, declare `parameters`, and override one method.

    `compute_exponents` works with every belief state, in compiled code. `update_beliefs` can
    express any update, but needs a task with a finite list of hypotheses. Either may be called
    from several threads, on any subset of the agents, and must treat agents independently.
    """

    description: ClassVar[str] = "rule"
    is_smooth: ClassVar[bool] = True
    """Whether beliefs are differentiable in the parameters. If not, a fit allows for kinks."""
    max_alpha: ClassVar[float] = inf
    """If it is at most 1, a fit warns of data that need a larger α."""
    alpha_label: ClassVar[str] = ""
    """If set, `recover` also reports the rule's only parameter as α, under this label. That suits
    an unbounded parameter, whose bias and RMSE a few participants can dominate."""
    chooses_from_previous_choice: ClassVar[bool] = False
    """Whether a choice comes from `update_beliefs` applied to certainty in the block's previous
    choice, and not to the belief. Reports still come from the belief."""
    redundant_parameters: ClassVar[tuple[str, ...]] = ()
    """Parameters, such as `lapse`, whose effect the rule's other parameters already have. A fit
    or comparison estimates one only if the scenario makes it free."""

    def compute_exponents(self, parameters: Mapping[str, Floats]) -> Exponents:
        """The exponents of each agent, from arrays of shape (agents,) by parameter name."""
        raise NotImplementedError

    def update_beliefs(
        self, log_belief: Floats, log_likelihood: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        """The log belief after one trial, as (agents, hypotheses). The engine normalises it.

        Parameters
        ----------
        log_belief
            The normalised log probabilities before the trial, as (agents, hypotheses).
        log_likelihood
            Of the trial's evidence, as (agents, hypotheses), shifted so that each agent's largest
            is 0. It is -inf for a hypothesis that the evidence rules out.
        parameters
            An array of shape (agents,) for each declared parameter.
        """
        raise NotImplementedError

    def compute_response_beliefs(
        self, log_belief: Floats, log_likelihood: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        """Optional: the log belief behind this trial's responses, which is not carried forward.

        `log_belief` is the normalised result of `update_beliefs`, which a rule must also override.
        The other arguments and the result are as for that method.
        """
        raise NotImplementedError

    def validate_extremes(
        self, name: str, extremes: tuple[float, float], max_update_kl: float
    ) -> None:
        """Refuse values of a parameter that have no effect if no update exceeds `max_update_kl`."""

    @classmethod
    def has_exponents(cls) -> bool:
        return cls.compute_exponents is not UpdateRule.compute_exponents

    @classmethod
    def has_response_beliefs(cls) -> bool:
        return cls.compute_response_beliefs is not UpdateRule.compute_response_beliefs

    @classmethod
    def _validate_declarations(cls) -> None:
        super()._validate_declarations()
        if cls.has_exponents() == (cls.update_beliefs is not UpdateRule.update_beliefs):
            raise InputError(
                f"The rule {cls.__name__} must override exactly one of `compute_exponents` and "
                "`update_beliefs`."
            )
        if cls.has_exponents() and (cls.has_response_beliefs() or cls.chooses_from_previous_choice):
            raise InputError(
                f"The rule {cls.__name__} has `compute_response_beliefs` or "
                "`chooses_from_previous_choice`, so it must override `update_beliefs` instead of "
                "`compute_exponents`."
            )
