"""Take simulated concept learners, and their raters, through recorded sequences."""

from typing import Any, override

from boundedbayes._core.array_types import Array
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.inference.base import TrialContext
from boundedbayes.inference.concepts.base import ConceptBeliefState
from boundedbayes.inference.concepts.second_order_rater import RATER_COLUMN, SecondOrderRater
from boundedbayes.tasks.recorded_sequences import SequenceBatch
from boundedbayes.tasks.sequence_runner import SequenceRunner


class ConceptSequenceRunner(SequenceRunner):
    """Starts the block of a belief state that may be stochastic, and adds a second-order rater."""

    def __init__(
        self,
        batch: SequenceBatch[Any],
        belief_state: ConceptBeliefState,
        rater: SecondOrderRater | None,
        parameters: ParameterValues,
    ) -> None:
        super().__init__(batch, belief_state)
        self._rater = rater
        belief_state.set_parameters(parameters)
        belief_state.begin_block(1)
        if rater:
            rater.begin_block(1, parameters)

    @override
    def begin_trial(self, position: int, sequences: Array) -> int:
        outcome_count = super().begin_trial(position, sequences)
        if self._rater:
            self._rater.prepare_trial(position + 1, self.evidence.examples, self.evidence.test)
        return outcome_count

    @override
    def run_trial(self, context: TrialContext) -> None:
        super().run_trial(context)
        if self._rater and RATER_COLUMN.name in context.outputs:
            rows, outputs = context.rows, context.outputs
            predictive = self._rater.update_beliefs(
                rows, responds_first=self.evidence.responds_first
            )
            ratings = self._rater.rate_responses(rows, predictive, outputs["response"])
            outputs[RATER_COLUMN.name][:] = ratings
