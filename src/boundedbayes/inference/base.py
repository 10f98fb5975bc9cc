"""The interfaces of hypothesis spaces and belief states."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.common.social_messages import NeighborEvidence
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.responses import ChoiceModel
from boundedbayes.responses.base import ResponseContext
from boundedbayes.rules import UpdateRule
from boundedbayes.rules.bound_rule import BoundRule

UPDATE_COLUMNS = (ColumnSpec("alpha"), ColumnSpec("kl"))
TRUST = ParameterSpec(
    "trust",
    lower=1e-6,
    upper=1 - 1e-6,
    default=0.7,
    description="On a network, the assumed chance that a neighbour's response is right.",
)


@dataclass(slots=True, kw_only=True)
class TrialContext(ResponseContext):
    """A `ResponseContext`, with the rows of a belief state that it covers and their learner."""

    rows: slice
    rule: BoundRule
    choice_model: ChoiceModel
    neighbor_evidence: NeighborEvidence | None = None

    def split_by_dependence(self) -> Iterator[tuple[slice, TrialContext]]:
        """On a network, runs of agents none of whom waits for another's response, in order.

        Each run is counted from this context's first agent. Its responses are published when the
        caller asks for the next run.
        """
        network, start = self.neighbor_evidence, 0
        assert network is not None
        while start < len(self.keys):
            run = slice(start, start + network.count_independent_agents(start))
            yield run, self._select_run(run)
            network.publish_responses(self.outputs["response"], start, run.stop - start)
            start = run.stop

    def _select_run(self, run: slice) -> TrialContext:
        agents = self.select_agents(run, {name: a[run] for name, a in self.outputs.items()})
        return TrialContext(
            *(getattr(agents, name) for name in ResponseContext.__slots__),
            rows=slice(self.rows.start + run.start, self.rows.start + run.stop),
            rule=BoundRule(self.rule.rule, agents.parameters),
            choice_model=self.choice_model,
        )


class BeliefState[Evidence](ABC):
    """The beliefs of many agents, in one representation. It knows no rule and no task.

    An agent's results depend neither on how agents are split into chunks nor on the other agents.
    """

    supports_trial_ranges: ClassVar[bool] = False
    """Whether one chunk may run several trials ahead of another."""
    chunk_size: int
    """A good number of agents for one call: tens of milliseconds at most."""

    @abstractmethod
    def advance_trial(self, context: TrialContext, evidence: Evidence) -> None:
        """Update the agents in `context.rows`, and let them choose. Threads call it on any chunk.

        It fills those of `context.outputs` that describe the update, the belief or the choice.
        """

    @abstractmethod
    def compute_predictive(self, rows: slice) -> Floats:
        """The present probability of each response, as (agents, outcomes)."""

    @abstractmethod
    def list_top_hypotheses(self, agent: int, count: int) -> list[tuple[str, float]]:
        """An agent's most probable hypotheses, by name."""

    def record_choices(self, agents: Array, choices: Floats) -> None:
        """In a fit, take the distribution of these agents' latest choices, as (agents, outcomes).

        It is called only under a rule that `chooses_from_previous_choice`.
        """
        raise NotImplementedError

    def get_diagnostics(self) -> Mapping[str, float]:
        """For run.json. Over belief states, `max_*` figures take the largest, and others add up."""
        return {}


class HypothesisSpace[Evidence](ABC):
    """A prior over hypotheses, their likelihoods for `Evidence`, and the responses they imply."""

    @property
    @abstractmethod
    def response_names(self) -> Sequence[str] | None:
        """The name of each response, or None if responses are numbers."""

    @abstractmethod
    def create_belief_state(self, agents: AgentKeys, rule: UpdateRule) -> BeliefState[Evidence]:
        """These agents' beliefs at the prior, in a representation that can apply `rule`."""
