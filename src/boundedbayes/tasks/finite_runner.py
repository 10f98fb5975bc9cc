"""The trials of a task with a finite list of hypotheses."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from boundedbayes._core.array_types import Array, Bools
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes.inference.base import TrialContext
from boundedbayes.inference.finite.base import FiniteEvidence
from boundedbayes.inference.finite.tempered import TemperedBeliefState
from boundedbayes.rules.bound_rule import Tempering
from boundedbayes.tasks.base import Block
from boundedbayes.tasks.finite_reports import ReportSimulator
from boundedbayes.tasks.finite_stimuli import FiniteStimuli, StimulusSourceFactory
from boundedbayes.tasks.recorded_stimuli import ABSENT
from boundedbayes.tasks.trial_runner import RunnerSetup, TrialRunner


class FiniteTrialRunner[BlockType: Block](TrialRunner[BlockType, FiniteStimuli]):
    """Adds a Bayesian's belief, and the probability report, to what the belief state records."""

    def __init__(self, create_source: StimulusSourceFactory[BlockType], setup: RunnerSetup) -> None:
        self._create_source, self._setup = create_source, setup
        self._rule = setup.learner.update_rule

    def get_category_names(self) -> dict[str, Sequence[str]]:
        return dict.fromkeys(("truth", "response"), self._source.space.names)

    def begin_block(self, block: BlockType, number: int) -> None:
        self._source = self._create_source(block, number)
        self.hypothesis_space = space = self._source.space
        self.belief_state = space.create_belief_state(self._setup.agents, self._rule)
        self.outcome_count, self._trial_count = len(space.names), block.trial_count
        self._bayesian_state: TemperedBeliefState | None = None
        self._report_simulator = ReportSimulator(space, len(self._setup.agents))

    def apply_event(self, changes: Mapping[str, Any], trial: int, selected: Bools) -> None:
        self._source.change_truth(selected, changes["bag"], trial)

    def begin_trial(self, trial: int, required_columns: frozenset[str]) -> FiniteStimuli:
        source, agent_count = self._source, len(self._setup.agents)
        if trial == 1 and "bayes_belief" in required_columns:
            count_dtype = np.min_scalar_type(source.count_observations(self._trial_count))
            self._bayesian_state = TemperedBeliefState(source.space, agent_count, count_dtype)
        if (replay := self._setup.replay) is None:
            return source.generate_stimuli(trial)
        truth = self.encode_responses(replay.stimuli.table["truth"], replay.rows)
        source.truth = np.where(replay.rows != ABSENT, truth, source.truth).astype(np.int32)
        return source.read_stimuli(trial, replay)

    def run_chunk(self, context: TrialContext, stimuli: FiniteStimuli) -> Array:
        evidence = stimuli.get_evidence(context.rows, context.keys)
        self._report_simulator.advance_trial(self.belief_state, context, evidence)
        if self._bayesian_state is not None:
            self._record_bayesian_belief(self._bayesian_state, context, evidence)
        return stimuli.truth[context.rows]

    def encode_responses(self, responses: pd.Series[Any], rows: Array) -> Array:
        names = pd.Categorical(responses, copy=False)
        indices = pd.Index(self._source.space.names).get_indexer(names.categories)
        return np.asarray(indices[names.codes[rows]])

    def _record_bayesian_belief(
        self, state: TemperedBeliefState, context: TrialContext, evidence: FiniteEvidence
    ) -> None:
        tempering = Tempering.create_bayesian(len(context.keys))
        outputs = {"belief": context.outputs["bayes_belief"]}
        no_responses = ResponseSampler(context.keys, 0, {})
        state.update_beliefs(context.rows, evidence, tempering, outputs, no_responses)
