"""The interface of likelihoods, which pooled, per-participant and hierarchical fits share.

A fit:

1. has the task read the data;
2. splits the rows into *strata* by cohort, condition and block type, and creates a likelihood for
   each stratum;
3. divides each stratum into *segments*: consecutive whole sequences with one participant, one age
   and one set of covariates, and therefore one value of each parameter;
4. calls `Likelihood.compute_log_likelihood` with many candidate values per segment. These *nodes*
   are quadrature points and finite-difference points alike.

Data without participants (counts) have one segment per sequence. A `spread` is then a mixture
within each row, which `CountsLikelihood` evaluates.

Every method is a pure function of its arguments; an implementation may memoize.
"""

from collections.abc import Collection, Mapping
from math import prod
from typing import NamedTuple, Protocol, Self, runtime_checkable

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.rules import FORGETTING, UpdateRule
from boundedbayes.rules.bound_rule import BoundRule, Tempering

type LearnerValues = Mapping[str, Floats]
"""Each learner parameter that the cohort specifies, as a (segments, nodes) array that may be a
broadcast view. An absent parameter has its default value."""
type TaskValues = Mapping[str, float]
"""The task's free parameters by dotted key, such as ``task.grammar.weights.and``."""


class Observations(NamedTuple):
    """The observed probability or proportion of each row, and its number of responses."""

    probabilities: Floats
    response_counts: Floats


class Recentering[T](NamedTuple):
    """An approximation at a new expansion point, and whether its maximum can have moved."""

    approximation: T
    requires_new_search: bool


class Likelihood(Protocol):
    """The probability of one stratum's rows."""

    @property
    def prediction_column(self) -> str:
        """The name of the output column for predictions, such as ``p_yes``."""

    @property
    def is_expensive(self) -> bool:
        """Whether run time is proportional to the node count, so searches should ask for few."""

    def validate_free_parameters(self, free_names: Collection[str]) -> None:
        """Raise InputError if the rows cannot identify one of `free_names`, or a combination.

        `free_names` holds names of learner parameters and dotted keys of task parameters.
        """

    def get_task_spec(self, key: str) -> ParameterSpec:
        """The bounds and the starting value of the task's free parameter `key`."""

    def compute_log_likelihood(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        """Summed over each segment's usable rows, as (segments, nodes). Finite even at a bound."""

    def predict_probabilities(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        """The predicted probability of each row, as (rows, nodes)."""

    def get_observations(self) -> Observations:
        """The observed counterpart of `predict_probabilities`."""


@runtime_checkable
class CountsLikelihood(Protocol):
    """The extension of `Likelihood` for rows that are counts over anonymous participants."""

    def compute_mixture_log_likelihood(
        self, values: LearnerValues, node_weights: Floats, task_values: TaskValues
    ) -> Floats:
        """As (segments,), where each response comes from a node drawn with `node_weights`."""


@runtime_checkable
class LocalLikelihood(Protocol):
    """The extension of a `Likelihood` that is accurate only near its expansion point."""

    def initialize_approximation(self, values: LearnerValues, task_values: TaskValues) -> Self:
        """A copy with a coarse expansion at these values, or `self` if it has an expansion."""

    def recenter_approximation(
        self, values: LearnerValues, task_values: TaskValues
    ) -> Recentering[Self]:
        """A copy that is expanded at these values, or `self` if its expansion point is close."""

    def list_warnings(self, task_values: TaskValues) -> list[str]:
        """Warnings about the estimates `task_values`."""


def get_batch_shape(values: LearnerValues) -> tuple[int, ...]:
    """(segments, nodes)."""
    return next(iter(values.values())).shape


def compute_tempering(rule: UpdateRule, values: LearnerValues) -> Tempering:
    """The rule's exponents and the forgetting, each as (segments, nodes) or None."""
    shape = get_batch_shape(values)
    specified = {n: values[n].ravel() for n in rule.list_parameter_names() if n in values}
    tempering = BoundRule(rule, ParameterValues(prod(shape), specified)).tempering
    return Tempering(
        tempering.alpha_or_budget.reshape(shape),
        tempering.is_budgeted,
        values.get(FORGETTING.name),
        None if tempering.beta is None else tempering.beta.reshape(shape),
    )
