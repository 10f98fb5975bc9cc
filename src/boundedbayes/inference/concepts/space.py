"""The programs of a grammar as a hypothesis space."""

from collections.abc import Mapping
from dataclasses import dataclass

from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes.config.base import ScenarioValidationError
from boundedbayes.inference.base import HypothesisSpace
from boundedbayes.inference.concepts.base import BETA_REFUSAL, ConceptBeliefState, ConceptEvidence
from boundedbayes.inference.concepts.conjunction import ConjunctionBeliefState
from boundedbayes.inference.concepts.methods import InferenceMethod
from boundedbayes.lot import Grammar
from boundedbayes.rules import UpdateRule
from boundedbayes.rules.bound_rule import probe_tempering


@dataclass(frozen=True)
class ProgramHypothesisSpace(HypothesisSpace[ConceptEvidence]):
    """The `grammar` is the prior, and each label is wrong with probability `noise`.

    A response is a program's output on the test items, as a number with slot 0 as bit 0. With
    `pair_count`, conjunctions of two programs are hypotheses too.
    """

    grammar: Grammar
    noise: float
    method: InferenceMethod
    has_shared_stimuli: bool
    pair_count: int = 0

    @property
    def response_names(self) -> None:
        return None

    def create_belief_state(self, agents: AgentKeys, rule: UpdateRule) -> ConceptBeliefState:
        validate_program_rule(rule, {})
        state = self.method.create_belief_state(
            self.grammar, self.noise, agents, self.has_shared_stimuli
        )
        if not self.pair_count:
            return state
        type_count = self.grammar.domain.stimulus_type_count
        keys = agents.get_keys()
        return ConjunctionBeliefState(state, self.noise, keys, self.pair_count, type_count)


def validate_program_rule(rule: UpdateRule, values: Mapping[str, tuple[float, ...]]) -> None:
    """Refuse a rule that beliefs over programs cannot apply at these values of one parameter."""
    if not rule.has_exponents():
        raise ScenarioValidationError(
            f"The rule {type(rule).__name__} overrides `update_beliefs`, which needs a finite list "
            "of hypotheses, and a grammar has infinitely many. Override `compute_exponents` "
            "instead, or use a task with a finite list."
        )
    beta = probe_tempering(rule, values).beta
    if beta is not None and (beta != 1).any():
        raise ScenarioValidationError(BETA_REFUSAL)
