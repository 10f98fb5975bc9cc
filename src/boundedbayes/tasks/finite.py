"""What tasks with a finite list of hypotheses share: one is true, and the response names one."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError
from boundedbayes.config.base import ConfigModel, Name, require_known_name
from boundedbayes.config.column_spec import ColumnSpec, list_report_columns
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.inference.finite.base import BELIEF_COLUMN, LLR_COLUMN, LOG_ODDS_COLUMN
from boundedbayes.inference.finite.space import FiniteHypothesisSpace
from boundedbayes.learners.settings import Learner
from boundedbayes.responses.distribution_report import DistributionReport
from boundedbayes.responses.probability_report import (
    REPORT_COLUMN,
    REPORT_GAIN,
    REPORT_LOG_ODDS_COLUMN,
    REPORT_NOISE,
)
from boundedbayes.tasks.base import LOG_ODDS_PARAMETERS, Block, Task
from boundedbayes.tasks.finite_runner import FiniteTrialRunner
from boundedbayes.tasks.finite_stimuli import ANY_OTHER_HYPOTHESIS, StimulusSourceFactory
from boundedbayes.tasks.recorded_sequences import DataRequest, RunRecord, arrange_sequences
from boundedbayes.tasks.trial_runner import RunnerSetup
lazy from boundedbayes.data import Dataset, Source
lazy from boundedbayes.data.hypothesis_choices import ObservedTrials
lazy from boundedbayes.data.observations import RecordedObservations
lazy from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
lazy from boundedbayes.tasks.finite_datasets import join_stimuli, match_blocks, read_observed_trials
lazy from boundedbayes.tasks.finite_sequences import (
    EvidenceLookup,
    FiniteSequenceBatch,
    batch_log_odds_sequences,
    reject_impossible_evidence,
    select_table_rows,
)
lazy from boundedbayes.tasks.log_odds_datasets import LogOddsReader

type Weight = Annotated[float, Field(ge=0, le=1e100)]

DEFAULT_TRIAL_COUNT = 20
MAX_REPORTED_HYPOTHESES = 100
# The templates of each hypothesis's column. With two hypotheses, `report` says it all.
_MANY_HYPOTHESIS_REPORT = ColumnSpec("", enabling_parameters=(REPORT_NOISE.name, REPORT_GAIN.name))
_TWO_HYPOTHESIS_REPORT = REPORT_COLUMN._replace(enabling_parameters=())
_BELIEF_COLUMNS = (BELIEF_COLUMN, ColumnSpec("bayes_belief"))
_MANY_HYPOTHESIS_COLUMNS: tuple[ColumnSpec, ...] = (
    *_BELIEF_COLUMNS,
    REPORT_COLUMN._replace(dependency="belief"),
)
_TWO_HYPOTHESIS_COLUMNS = (
    *_BELIEF_COLUMNS,
    REPORT_COLUMN,
    LLR_COLUMN,
    ColumnSpec("prior", dependency="prior_log_odds"),
    REPORT_LOG_ODDS_COLUMN,
    ColumnSpec("prior_log_odds", dependency="report_log_odds"),
    LOG_ODDS_COLUMN,
)


class FiniteEventKeys(ConfigModel):
    """The keys of an event that belong to tasks with a finite list of hypotheses."""

    bag: Name | None = None
    """The true bag (or hypothesis) for the rest of the block; `other` is any other one."""


class FiniteTask[BlockType: Block](Task[BlockType]):
    """A task whose blocks each have a finite list of hypotheses."""

    event_keys: ClassVar[tuple[str, ...]] = tuple(FiniteEventKeys.model_fields)

    @abstractmethod
    def list_block_hypotheses(self, block: BlockType) -> Sequence[str]: ...

    @abstractmethod
    def create_source_factory(self, setup: RunnerSetup) -> StimulusSourceFactory[BlockType]:
        """What gives these agents their hypotheses and stimuli, block by block."""

    @abstractmethod
    def create_block_space(self, block: BlockType) -> FiniteHypothesisSpace: ...

    @abstractmethod
    def parse_evidence(
        self, block: BlockType, observations: RecordedObservations, rows: Array
    ) -> EvidenceLookup:
        """The evidence of the table's `rows`, which are from blocks like `block`."""

    @abstractmethod
    def get_likelihood_key(self, block: BlockType) -> Hashable:
        """A value that is equal for blocks, of any condition, that have the same likelihoods."""

    @property
    def specifies_likelihoods(self) -> bool:
        """Whether the likelihoods are the user's, and not defaults."""
        return True

    def list_count_columns(self) -> Sequence[str]:
        """Columns of counts that a data file may have instead of `observation`."""
        return ()

    def list_observation_names(self) -> Sequence[str]:
        """The texts that are known to be observations."""
        return self.list_count_columns()

    @property
    def fits_from_stimuli(self) -> bool:
        return not self.has_two_hypotheses

    @property
    def has_nonuniform_prior(self) -> bool:
        return any(np.ptp(self.create_block_space(b).prior) > 0 for b in self.resolve_blocks())

    @property
    def has_two_hypotheses(self) -> bool:
        return all(len(self.list_block_hypotheses(block)) == 2 for block in self.resolve_blocks())

    def list_columns(self) -> Sequence[ColumnSpec]:
        columns, template = _MANY_HYPOTHESIS_COLUMNS, _MANY_HYPOTHESIS_REPORT
        if self.has_two_hypotheses:
            columns, template = _TWO_HYPOTHESIS_COLUMNS, _TWO_HYPOTHESIS_REPORT
        return (*columns, *(template._replace(name=name) for name in self.list_report_columns()))

    def list_hypotheses(self) -> Sequence[str]:
        """The hypotheses of all blocks, each once."""
        blocks = self.resolve_blocks()
        return list(dict.fromkeys(n for block in blocks for n in self.list_block_hypotheses(block)))

    def list_report_columns(self) -> list[str]:
        """The column of each hypothesis's reported probability, if there are few enough."""
        names = self.list_hypotheses()
        columns = list_report_columns(names) if len(names) <= MAX_REPORTED_HYPOTHESES else []
        return [] if REPORT_LOG_ODDS_COLUMN.name in columns else columns

    def list_category_names(self) -> dict[str, Sequence[str]]:
        return dict.fromkeys(("truth", "response"), self.list_hypotheses())

    def create_trial_runner(self, setup: RunnerSetup) -> FiniteTrialRunner[BlockType]:
        return FiniteTrialRunner(self.create_source_factory(setup), setup)

    def tabulate_run(self, run: RunRecord) -> Source:
        if self.has_two_hypotheses and "llr" in run.trials:
            return run
        return join_stimuli(run, self.list_report_columns())

    def read_dataset(
        self, source: Source | Dataset, arm_tasks: Sequence[Self], request: DataRequest
    ) -> Dataset:
        if isinstance(source, ObservedTrials):
            return source
        categories = list(dict.fromkeys(c for task in arm_tasks for c in task.list_count_columns()))
        hypotheses = list(dict.fromkeys(h for task in arm_tasks for h in task.list_hypotheses()))
        names = [*hypotheses, *(n for task in arm_tasks for n in task.list_observation_names())]
        if all(task.has_two_hypotheses for task in arm_tasks):
            return LogOddsReader(arm_tasks, request, categories, names).read_dataset(source)
        if isinstance(source, Dataset):
            raise InputError(
                f"{source.table.name} does not hold responses about this task's hypotheses."
            )
        return read_observed_trials(
            source,
            request,
            hypotheses=hypotheses,
            literal_names=names,
            categories=categories,
            has_nonuniform_prior=lambda: any(task.has_nonuniform_prior for task in arm_tasks),
        )

    def batch_sequences(self, dataset: Dataset) -> Iterator[FiniteSequenceBatch]:
        if not isinstance(dataset, ObservedTrials):
            yield from batch_log_odds_sequences(dataset)
            return
        blocks, table, frame = self.resolve_blocks(), dataset.table, dataset.frame
        table_rows, sequence_indices = frame["row"].to_numpy(), frame["sequence"].to_numpy()
        block_indices = np.zeros(len(frame), int)
        if not all(self._have_same_model(blocks[0], block) for block in blocks[1:]):
            has_fixed_order = not self.counterbalance
            block_indices = match_blocks(table, table_rows, blocks, has_fixed_order=has_fixed_order)
        is_predictable = frame[IS_PREDICTABLE_COLUMN].to_numpy()
        for index, block in enumerate(blocks):
            if not len(rows := np.flatnonzero(is_predictable & (block_indices == index))):
                continue
            space, block_rows = self.create_block_space(block), table_rows[rows]
            get_evidence = self.parse_evidence(block, dataset.observations, block_rows)
            reject_impossible_evidence(space, get_evidence, table, block_rows)
            responses = np.zeros(len(frame), np.int32)
            responses[rows] = dataset.match_responses(block_rows, space.names)
            yield FiniteSequenceBatch(
                arrange_sequences(rows, np.diff(sequence_indices[rows], prepend=-1) != 0),
                space,
                partial(select_table_rows, get_evidence, table_rows),
                responses,
            )

    def _have_same_model(self, first: BlockType, second: BlockType) -> bool:
        """Whether learners have the same hypotheses, prior and likelihoods in two blocks."""
        return True

    def validate_parameter(
        self, learner: Learner, spec: ParameterSpec, extremes: tuple[float, float] | None
    ) -> None:
        supported = (
            LOG_ODDS_PARAMETERS if self.has_two_hypotheses else DistributionReport.parameters
        )
        if spec not in supported:
            super().validate_parameter(learner, spec, extremes)

    def validate_event(self, changes: Mapping[str, Any], block: BlockType) -> None:
        super().validate_event(changes, block)
        if "bag" in changes:
            names = [*self.list_block_hypotheses(block), ANY_OTHER_HYPOTHESIS]
            require_known_name("bag", changes["bag"], names, "bag")
