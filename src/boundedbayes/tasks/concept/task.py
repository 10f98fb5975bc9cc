"""The concept task's implementation of `Task`: its learners, trial runner and data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import isnan
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
lazy import pandas as pd

from boundedbayes import lot
from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes._core.errors import InputError
from boundedbayes.config.base import CaseInsensitive, ScenarioValidationError, locate_errors
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.config.limits import MAX_GROUP_SIZE
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.data.block_types import SINGLE_BLOCK, STACKED_BLOCK
from boundedbayes.inference.concepts.methods import resolve_method
from boundedbayes.inference.concepts.second_order_rater import (
    RATER_COLUMN,
    SecondOrderRater,
    combine_noise,
)
from boundedbayes.learners.settings import Learner
from boundedbayes.lot.label_noise import compute_label_log_odds
from boundedbayes.responses.choice import LAPSE_YES, PERSEVERATION
from boundedbayes.rules import FORGETTING
from boundedbayes.tasks.base import EvidenceScale, MemoryEstimate, Task
from boundedbayes.tasks.concept.schema import ConceptBlock, ConceptEventKeys
from boundedbayes.tasks.concept.settings import DEFAULT_NOISE, ConceptSettings
from boundedbayes.tasks.recorded_sequences import DataRequest, RunRecord, SequenceBatch
from boundedbayes.tasks.recorded_stimuli import RecordedStimuli
from boundedbayes.tasks.trial_runner import RunnerSetup
lazy from boundedbayes.data import Dataset, Source
lazy from boundedbayes.inference.concepts.space import ProgramHypothesisSpace, validate_program_rule
lazy from boundedbayes.tasks.concept.datasets import (
    read_concept_dataset,
    tabulate_group_responses,
    tabulate_item_responses,
)
lazy from boundedbayes.tasks.concept.recorded_sequences import batch_concept_sequences
lazy from boundedbayes.tasks.concept.recorded_stimuli import DecodedStimuli, RecordedConceptSource
lazy from boundedbayes.tasks.concept.runner import ConceptTrialRunner
lazy from boundedbayes.tasks.concept.sequence_runner import ConceptSequenceRunner
lazy from boundedbayes.tasks.concept.stimuli import (
    STIMULUS_COLUMNS,
    ConceptSource,
    GeneratedConceptSource,
    StimulusDesign,
    build_concept_table,
)

_COLUMNS = (
    ColumnSpec("concept", np.int32),
    ColumnSpec("item_accuracy", dependency="response"),
    RATER_COLUMN,
)
_SAMPLING_BYTES = 48  # per item of a trial, while each agent's own items are drawn


class Concept(ConceptSettings):
    """Learn a Boolean concept from labelled items."""

    event_keys: ClassVar[tuple[str, ...]] = tuple(ConceptEventKeys.model_fields)
    hypothesis_noun: ClassVar[str] = "concept"
    true_hypothesis_column: ClassVar[str] = "concept"
    is_expensive_to_fit: ClassVar[bool] = True
    message_item_count: ClassVar[int] = MAX_GROUP_SIZE

    kind: Annotated[Literal["concept"], CaseInsensitive] = "concept"
    """Selects this task."""

    def create_hypothesis_space(self, learner: Learner) -> ProgramHypothesisSpace:
        return ProgramHypothesisSpace(
            self.create_grammar(learner.ignores),
            self.noise,
            resolve_method(learner.inference),
            self.stimuli == "shared",
            self.stacked_pairs if self.stacked else 0,
        )

    def create_rater(self, learner: Learner, agents: AgentKeys) -> SecondOrderRater | None:
        """The second-order raters of `agents`, if `learner` has one."""
        if (rater := learner.rater) is None:
            return None
        agents = AgentKeys(agents.seed, agents.members, role="\0rater")
        changes: dict[str, Any] = {"noise": combine_noise(self.noise, rater.reference_noise)}
        if rater.reference_noise:
            changes["stimuli"] = "own"
        observer = Learner(inference=rater.inference)
        space = self.model_copy(update=changes).create_hypothesis_space(observer)
        state = space.create_belief_state(agents, observer.update_rule)
        return SecondOrderRater(rater, self.noise, state, agents.get_keys())

    def list_columns(self) -> Sequence[ColumnSpec]:
        return _COLUMNS

    def list_stimulus_columns(self) -> Sequence[str]:
        return STIMULUS_COLUMNS

    def estimate_memory(self, learner: Learner, has_network: bool) -> MemoryEstimate:
        type_count, is_shared = self.domain.stimulus_type_count, self.stimuli == "shared"
        trial_count = max(block.trial_count for block in self.list_block_orders()[0])
        example_count = self.examples_per_trial or self.group_size or 0
        methods = [(resolve_method(learner.inference), is_shared)]
        if rater := learner.rater:  # a noisy copy of the examples is the agent's own
            methods.append(
                (resolve_method(rater.inference), is_shared and not rater.reference_noise)
            )
        per_agent = sum(
            method.estimate_agent_bytes(
                trial_count, example_count * trial_count, type_count, shares
            )
            for method, shares in methods
        )
        if self.stacked:
            per_agent += self.stacked_pairs * (8 + 16 * -(-type_count // 64))
        if has_network:
            per_agent += 16 * type_count
        per_row = 0
        if not is_shared:
            per_agent += _SAMPLING_BYTES * example_count
            per_row = 5 * ((self.examples_per_trial or 0) + 2 * (self.group_size or 0))
        return MemoryEstimate(per_agent, per_row, methods[0][0].shared_bytes)

    def create_trial_runner(self, setup: RunnerSetup) -> ConceptTrialRunner:
        return ConceptTrialRunner(
            self._create_source(setup),
            self.create_hypothesis_space(setup.learner),
            self.create_rater(setup.learner, setup.agents),
            setup,
            block_count=sum(block.repeat for block in self.resolve_blocks()),
            has_feedback=self.has_feedback,
        )

    def get_evidence_scale(self) -> EvidenceScale:
        compute_factor = np.vectorize(compute_label_log_odds, otypes=[float])
        formula = "α·ln((1 − noise)/noise), the log-odds that a label adds"
        return EvidenceScale("noise", self.noise, compute_factor, "label_weight", formula)

    def validate_learner(self, learner: Learner, has_network: bool) -> None:
        if learner.ignores:
            with locate_errors("ignores"):
                self.create_grammar(learner.ignores)
        if self.stacked and has_network:
            raise ScenarioValidationError(
                "Stacked blocks do not run on a `network`. Drop one of the two."
            )
        if learner.rule is not None:
            with locate_errors("rule"):
                validate_program_rule(learner.rule, {})

    def validate_parameter(
        self, learner: Learner, spec: ParameterSpec, extremes: tuple[float, float] | None
    ) -> None:
        rule = learner.update_rule
        if spec in rule.parameters:
            is_known = extremes is not None and not isnan(extremes[0])
            values = extremes if extremes and is_known else spec.get_starting_values()
            validate_program_rule(rule, {spec.name: values})
        if self.noise == 0 and spec in (*rule.parameters, FORGETTING):
            raise ScenarioValidationError(
                f"With `noise: 0` every likelihood is 0 or 1, which no exponent changes, so "
                f"`{spec.name}` would do nothing. Set the task's `noise` above 0, such as 0.01."
            )
        if spec is PERSEVERATION and self.has_feedback:
            raise ScenarioValidationError(
                "Under `protocol: feedback` a trial's items are new and are judged together, in no "
                "order, so an item has no previous response for `perseveration` to repeat."
            )
        if not (spec is LAPSE_YES and self.has_feedback):
            super().validate_parameter(learner, spec, extremes)

    def validate_event(self, changes: Mapping[str, Any], block: ConceptBlock) -> None:
        super().validate_event(changes, block)
        if "concept" in changes:
            if block.is_interlude:
                raise ScenarioValidationError(
                    "This block stacks two earlier concepts, so it has none.", "block"
                )
            with locate_errors("concept"):
                lot.parse(changes["concept"], self.domain)

    def read_dataset(
        self, source: Source | Dataset, arm_tasks: Sequence[Self], request: DataRequest
    ) -> Dataset:
        if len({(task.domain, task.protocol) for task in arm_tasks}) > 1:
            raise InputError("The conditions differ in their features or protocol. Fit each alone.")
        settings = {(task.noise, task.grammar.model_dump_json()) for task in arm_tasks}
        if len(settings) > 1 and request.has_free_task_parameters:
            raise InputError(
                "A free `noise` or grammar weight is shared by all conditions, but these differ in "
                "their `noise` or `grammar`. Fit each alone."
            )
        return read_concept_dataset(source, self.domain, request, has_feedback=self.has_feedback)

    def tabulate_run(self, run: RunRecord) -> pd.DataFrame:
        for run_task in run.list_tasks():
            protocol = require_concept_task(run_task, "A table of concept responses").protocol
            if protocol != self.protocol:
                raise InputError(
                    f"The run has `protocol: {protocol}`, so the scenario to fit needs it too."
                )
        if self.has_feedback:
            return tabulate_item_responses(run, run.list_tasks()[0].domain)
        return tabulate_group_responses(run)

    def batch_sequences(self, dataset: Dataset) -> Iterable[SequenceBatch[Any]]:
        return batch_concept_sequences(dataset, self.domain, self.create_hypothesis_space)

    def create_sequence_runner(
        self,
        batch: SequenceBatch[Any],
        learner: Learner,
        agents: AgentKeys,
        parameters: ParameterValues,
    ) -> ConceptSequenceRunner:
        # All replicates of a sequence share its stimuli, and stacked blocks are not modeled.
        space = self.create_hypothesis_space(learner)
        space = replace(space, has_shared_stimuli=True, pair_count=0)
        state = space.create_belief_state(agents, learner.update_rule)
        return ConceptSequenceRunner(batch, state, self.create_rater(learner, agents), parameters)

    def decode_stimuli(self, stimuli: RecordedStimuli) -> DecodedStimuli:
        return stimuli.decode_table(DecodedStimuli, self.domain)

    def choose_ideal_noise(
        self, stimuli: RecordedStimuli, event_changes: Sequence[Mapping[str, Any]]
    ) -> float:
        """0, unless a label is wrong or a concept changes in mid-block."""
        changes_concept = any("concept" in changes for changes in event_changes)
        if not (changes_concept or self.decode_stimuli(stimuli).has_wrong_labels()):
            return 0.0
        return self.label_errors if 0 < self.label_errors < 0.5 else self.noise or DEFAULT_NOISE

    def replace_noise(self, noise: float) -> Self:
        if not 0 <= noise < 0.5:
            raise InputError(f"`noise` is from 0 to below 0.5, not {noise:g}.")
        return self.model_copy(update={"noise": noise})

    def infer_block_types(self, stimuli: pd.DataFrame) -> Any:
        if not self.stacked:
            return None
        has_no_examples = (stimuli["show"] == "").groupby([stimuli["agent"], stimuli["block"]])
        return np.where(has_no_examples.transform("any"), STACKED_BLOCK, SINGLE_BLOCK)

    def _create_source(self, setup: RunnerSetup) -> ConceptSource:
        if setup.replay is not None:
            return RecordedConceptSource(self.decode_stimuli(setup.replay.stimuli), setup.replay)
        texts = [block.concept for block in self.resolve_blocks()]
        texts += [changes.get("concept") for changes in setup.event_changes]
        pool = self.concepts or ()
        table = build_concept_table(self.domain, (*pool, *filter(None, texts)))
        design = StimulusDesign(
            pool=pool,
            is_listed_order=self.order == "listed",
            has_common_order=setup.network is not None,
            is_shared=self.stimuli == "shared",
            is_shuffled=self.sampling == "shuffled",
            is_stacked=self.stacked,
            has_feedback=self.has_feedback,
            group_size=self.group_size or 0,
            example_count=self.examples_per_trial or self.group_size or 0,
        )
        return GeneratedConceptSource(design, table, setup.agents)


def require_concept_task(task: Task[Any], feature: str, hint: str = "") -> Concept:
    """The guard of features that are about items and their labels, which no other task has."""
    if not isinstance(task, Concept):
        raise InputError(
            f"{feature} needs the concept task, not the {task.kind} task. {hint}".strip()
        )
    return task
