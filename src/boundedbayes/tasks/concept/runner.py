"""The trials of the concept task."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from boundedbayes._core.array_types import Array, Bools
from boundedbayes._core.errors import InputError
from boundedbayes.inference.base import TrialContext
from boundedbayes.inference.concepts.base import ConceptBeliefState, ConceptEvidence, Examples
from boundedbayes.inference.concepts.conjunction import ConjunctionBeliefState
from boundedbayes.inference.concepts.second_order_rater import SecondOrderRater
from boundedbayes.inference.concepts.space import ProgramHypothesisSpace
from boundedbayes.tasks.concept.schema import ConceptBlock
from boundedbayes.tasks.concept.stimuli import ConceptSource, ConceptStimuli
from boundedbayes.tasks.trial_runner import RunnerSetup, TrialRunner


class ConceptTrialRunner(TrialRunner[ConceptBlock, ConceptStimuli]):
    """Adds testimony, a second-order rater and stacked filters to a belief about the concept."""

    belief_state: ConceptBeliefState

    def __init__(
        self,
        source: ConceptSource,
        space: ProgramHypothesisSpace,
        rater: SecondOrderRater | None,
        setup: RunnerSetup,
        *,
        block_count: int,
        has_feedback: bool,
    ) -> None:
        self._source, self._rater, self._network = source, rater, setup.network
        self._block_count, self._has_feedback = block_count, has_feedback
        self.hypothesis_space, self._parameters = space, setup.parameters
        self._all_rows = slice(0, len(setup.agents))
        self.belief_state = space.create_belief_state(setup.agents, setup.learner.update_rule)
        self._states = [self.belief_state, *([rater.belief_state] if rater else [])]
        self._always_stores_predictives = bool(
            has_feedback or rater or not setup.learner.choice_model.samples_in_kernel
        )
        self._has_started = self._stores_predictives = False

    @property
    def chunk_size(self) -> int:
        if self._stores_predictives:
            return min(state.chunk_size for state in self._states)
        return self.belief_state.streaming_chunk_size

    def get_category_names(self) -> dict[str, Sequence[str]]:
        return {"concept": self._source.concept_names}

    def begin_block(self, block: ConceptBlock, number: int) -> None:
        self._source.begin_block(block, number)
        parameters = self._parameters.bind_rule(self._all_rows).parameters
        self.belief_state.set_parameters(parameters)
        self.belief_state.begin_block(number)
        if self._rater:
            self._rater.begin_block(number, parameters)
        self._block, self._block_number, self._has_started = block, number, False

    def apply_event(self, changes: Mapping[str, Any], trial: int, selected: Bools) -> None:
        self._source.apply_event(changes, selected)

    def begin_trial(self, trial: int, required_columns: frozenset[str]) -> ConceptStimuli:
        stimuli = self._source.generate_stimuli(trial)
        self.outcome_count = 1 << stimuli.test.shape[1]
        testimony_types = testimony_llr = None
        if self._network is not None:
            # Neighbours may have responded to any stimulus types, so there is a column for each.
            all_types = np.arange(stimuli.domain.stimulus_type_count, dtype=np.int32)
            testimony_types = np.tile(all_types, (len(stimuli.show), 1))
            testimony_llr = np.zeros((len(stimuli.sequence), len(all_types)))
        examples = Examples(
            stimuli.sequence, stimuli.show, stimuli.passed, testimony_types, testimony_llr
        )
        self._evidence = ConceptEvidence(examples, stimuli.test, self._has_feedback)
        self.belief_state.prepare_trial(trial, examples, stimuli.test)
        if self._rater:
            self._rater.prepare_trial(trial, examples, stimuli.test)
        self._has_started = True
        self._stores_predictives = (
            self._always_stores_predictives or "predictive" in required_columns
        )
        return stimuli

    def run_chunk(self, context: TrialContext, stimuli: ConceptStimuli) -> Array:
        outputs, sequence = context.outputs, stimuli.sequence[context.rows]
        if self._network is None:
            self._advance_agents(context)
        else:
            evidence, llr = context.neighbor_evidence, self._evidence.examples.testimony_llr
            assert evidence is not None
            assert llr is not None
            for run, run_context in context.split_by_dependence():
                items = self._network.buffer.incoming_items
                evidence.sum_label_evidence(items, llr[run_context.rows], run.start)
                self._advance_agents(run_context)
                self._network.publish_items(run_context.rows, stimuli.test[sequence[run]])
        truth = stimuli.truth[sequence]
        if "concept" in outputs:
            outputs["concept"][:] = stimuli.concept[sequence]
        if "item_accuracy" in outputs:
            error_counts = np.bitwise_count(truth ^ outputs["response"])
            outputs["item_accuracy"][:] = 1 - error_counts / stimuli.test.shape[1]
        return truth

    def encode_responses(self, responses: pd.Series[Any], rows: Array) -> Array:
        return np.asarray(responses.to_numpy()[rows])

    def compute_predictive(self, agent: int) -> Array:
        if not self._has_started:
            raise InputError("There is no group to predict before the first step.")
        return super().compute_predictive(agent)

    def get_diagnostics(self) -> Mapping[str, float]:
        diagnostics = dict(self.belief_state.get_diagnostics())
        if self._rater:
            of_rater = self._rater.belief_state.get_diagnostics()
            diagnostics |= {f"{name}_of_rater": value for name, value in of_rater.items()}
        return diagnostics

    def _advance_agents(self, context: TrialContext) -> None:
        self.belief_state.advance_trial(context, self._evidence)
        if self._rater:
            predictive = self._rater.update_beliefs(context.rows, responds_first=self._has_feedback)
            if "rater" in context.outputs:
                responses = context.outputs["response"]
                ratings = self._rater.rate_responses(context.rows, predictive, responses)
                context.outputs["rater"][:] = ratings
        if context.trial == self._block.trials and not self._block.is_interlude:
            is_first = (self._block_number - 1) % self._block_count % 2 == 0
            for state in self._states:
                if isinstance(state, ConjunctionBeliefState):
                    state.store_filter(context.rows, is_first=is_first)
