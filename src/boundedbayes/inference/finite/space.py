"""A finite list of hypotheses."""

from collections.abc import Sequence

from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes.inference.base import HypothesisSpace
from boundedbayes.inference.finite.base import FiniteBeliefState, FiniteEvidence, FiniteModel
from boundedbayes.inference.finite.tempered import TemperedBeliefState
from boundedbayes.rules import UpdateRule
lazy from boundedbayes.inference.finite.dense import DenseBeliefState


class FiniteHypothesisSpace(FiniteModel, HypothesisSpace[FiniteEvidence]):
    """A `FiniteModel` in which each response names a hypothesis."""

    @property
    def response_names(self) -> Sequence[str]:
        return self.names

    def create_belief_state(self, agents: AgentKeys, rule: UpdateRule) -> FiniteBeliefState:
        if rule.has_exponents():
            return TemperedBeliefState(self, len(agents))
        return DenseBeliefState(self, len(agents), rule)
