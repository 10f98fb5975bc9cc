"""The interface of tasks, and their blocks of trials."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Discriminator, Field, Tag
lazy import pandas as pd

from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes._core.errors import InputError
from boundedbayes.config.base import (
    CaseInsensitive,
    ConfigModel,
    Name,
    ScenarioValidationError,
    StrictInteger,
)
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.config.limits import MAX_STEPS
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.config.registry import derive_kind
from boundedbayes.inference.finite.base import UPDATE_NOISE
from boundedbayes.learners.settings import Learner, Parameters
from boundedbayes.responses.choice import LAPSE_YES
from boundedbayes.responses.distribution_report import DistributionReport
from boundedbayes.responses.probability_report import ProbabilityReport
from boundedbayes.tasks.recorded_sequences import DataRequest, RunRecord, SequenceBatch
from boundedbayes.tasks.recorded_stimuli import RecordedStimuli
from boundedbayes.tasks.sequence_runner import SequenceRunner
from boundedbayes.tasks.trial_runner import RunnerSetup, TrialRunner
lazy from boundedbayes.data import Dataset, Source

type Count = Annotated[int, Field(ge=1, le=MAX_STEPS), StrictInteger]
type StimulusSharing = Annotated[Literal["own", "shared"], CaseInsensitive]
type Blocks[BlockType] = Annotated[
    Annotated[Count, Tag("<count>")]
    | Annotated[tuple[BlockType, ...], Field(min_length=1), Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else "<count>"),
]

TRUTH_COLUMN = ColumnSpec("truth", np.int32)
LOG_ODDS_PARAMETERS = (UPDATE_NOISE, *ProbabilityReport.parameters)

_CONCEPT_SETTING_REASONS = {
    "ignores": "It removes features from a grammar.",
    "rater": "It judges a prediction from a noisy copy of labelled items.",
    "inference": "Particles approximate a sum over infinitely many programs, while a finite list "
    "of hypotheses is summed exactly. To limit this learner, use `samples`.",
}


class Block(ConfigModel):
    """One block in a list of them. Keys left out come from the task."""

    is_interlude: ClassVar[bool] = False  # whether the task puts it between the listed blocks

    name: Name | None = None
    """The within-subject condition, recorded as `block_type`."""
    repeat: Count = 1
    """How many times in a row the block is run."""
    trials: Count | None = None
    """Trials in this block."""
    set: Parameters | None = None
    """Learner parameters that hold for this block alone."""

    @property
    def trial_count(self) -> int:
        """`trials`, which a resolved block has."""
        return self.trials or 0

    def validate_script_length(self, script: Sequence[Any] | None) -> None:
        if script is not None and self.trials != len(script):
            raise ScenarioValidationError(
                f"The script has {len(script)} trials, not {self.trials}. Leave `trials` out.",
                "trials",
            )


class EvidenceScale(NamedTuple):
    """A setting of a task that multiplies every log-likelihood, so that α is confounded with it."""

    key: str
    value: float
    compute_factor: Callable[[Any], Any]  # from the setting's values to the multiplier
    name: str  # of the identified product of α and that multiplier
    formula: str


class MemoryEstimate(NamedTuple):
    """The bytes that a task needs."""

    per_agent: int  # while it learns
    per_row: int = 0  # to keep the stimuli
    shared: int = 0  # once for a whole run


class Task[BlockType: Block](ConfigModel):
    """A task: its schema, validation, columns, events, memory, and the runner of its trials."""

    event_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of an event that this task applies."""
    hypothesis_noun: ClassVar[str] = "hypothesis"
    true_hypothesis_column: ClassVar[str] = TRUTH_COLUMN.name
    is_expensive_to_fit: ClassVar[bool] = False
    """Whether a fit takes seconds, so that searches and studies should ask for little."""
    message_item_count: ClassVar[int] = 0
    """On a network, the most items that one response labels."""

    kind: Annotated[str, CaseInsensitive] = ""
    """Selects this task."""
    counterbalance: bool = False
    """Rotate agents through the listed blocks' orders in a balanced Latin square."""

    @classmethod
    def get_kind(cls) -> str:
        """The name in scenario files: the default of `kind`, or else the class's name."""
        return str(cls.model_fields["kind"].default or derive_kind(cls))

    @abstractmethod
    def resolve_blocks(self) -> list[BlockType]:
        """Each listed block, with the task's keys filled in."""

    def list_block_orders(self) -> list[list[BlockType]]:
        """The sequences of blocks that agents are rotated through."""
        blocks = self.resolve_blocks()
        square = build_latin_square(len(blocks)) if self.counterbalance else [range(len(blocks))]
        return [[blocks[i] for i in row for _ in range(blocks[i].repeat)] for row in square]

    @abstractmethod
    def list_columns(self) -> Sequence[ColumnSpec]:
        """The columns of the trials table that this task adds, in order."""

    @abstractmethod
    def list_stimulus_columns(self) -> Sequence[str]:
        """The columns of the stimuli table, after agent, block and trial."""

    def list_category_names(self) -> dict[str, Sequence[str]]:
        """For columns of text, the values that are known before a run, in order."""
        return {}

    @abstractmethod
    def estimate_memory(self, learner: Learner, has_network: bool) -> MemoryEstimate: ...

    @abstractmethod
    def create_trial_runner(self, setup: RunnerSetup) -> TrialRunner[BlockType, Any]: ...

    @abstractmethod
    def read_dataset(
        self, source: Source | Dataset, arm_tasks: Sequence[Self], request: DataRequest
    ) -> Dataset:
        """Validated rows to fit. `arm_tasks` has the task of each condition."""

    @abstractmethod
    def tabulate_run(self, run: RunRecord) -> Source:
        """A simulated run as the table that `read_dataset` takes."""

    @abstractmethod
    def batch_sequences(self, dataset: Dataset) -> Iterable[SequenceBatch[Any]]:
        """The rows of a data set as evidence, for the sequential likelihood."""

    def create_sequence_runner(
        self,
        batch: SequenceBatch[Any],
        learner: Learner,
        agents: AgentKeys,
        parameters: ParameterValues,
    ) -> SequenceRunner:
        """What takes `agents` through sequences of `batch`, to replicate a fit's data."""
        return SequenceRunner(batch, batch.create_belief_state(learner, len(agents)))

    @property
    def fits_from_stimuli(self) -> bool:
        """Whether a fit to a run needs its stimuli table, as well as its trials."""
        return True

    def get_evidence_scale(self) -> EvidenceScale | None:
        """None if the design fixes the likelihoods, so that responses identify α itself."""
        return None

    @property
    def has_nonuniform_prior(self) -> bool:
        """Whether some block's prior favours some responses, which separates α from temperature."""
        return True

    def validate_learner(self, learner: Learner, has_network: bool) -> None:
        """Refuse settings that this task cannot honour."""
        for key, reason in _CONCEPT_SETTING_REASONS.items():
            if getattr(learner, key) != Learner.model_fields[key].default:
                raise ScenarioValidationError(
                    f"`{key}` applies to the concept task alone. {reason}", key
                )

    def validate_parameter(
        self, learner: Learner, spec: ParameterSpec, extremes: tuple[float, float] | None
    ) -> None:
        """Refuse a parameter that leaves its default, between `extremes` if they are known.

        A task overrides this to allow the parameters that need a particular kind of response.
        """
        if spec in LOG_ODDS_PARAMETERS and spec in DistributionReport.parameters:
            raise ScenarioValidationError(
                f"`{spec.name}` acts on a report of each hypothesis's probability, so it needs a "
                "task with a finite list of hypotheses."
            )
        if spec in LOG_ODDS_PARAMETERS:
            raise ScenarioValidationError(
                f"`{spec.name}` acts on log-odds, so it needs a task with exactly two bags."
            )
        if spec is LAPSE_YES:
            raise ScenarioValidationError(
                "`lapse_yes` applies to the concept task with `protocol: feedback` alone."
            )

    def validate_event(self, changes: Mapping[str, Any], block: BlockType) -> None:
        """Refuse an event's changes to the task, in one of the blocks that it can fall in."""
        for key in changes:
            if key not in self.event_keys:
                raise ScenarioValidationError(
                    f"`{key}` does not apply to the {self.kind} task.", key
                )

    def choose_ideal_noise(
        self, stimuli: RecordedStimuli, event_changes: Sequence[Mapping[str, Any]]
    ) -> float | None:
        """The `noise` under which a learner is ideal for these stimuli, if the task has one."""
        return None

    def replace_noise(self, noise: float) -> Self:
        """The task in which learners assume that this share of the evidence is wrong."""
        raise InputError("`noise` belongs to the concept task, and is from 0 to below 0.5.")

    def infer_block_types(self, stimuli: pd.DataFrame) -> Any:
        """Each row's `block_type`, if the task adds blocks that its stimuli reveal; or None."""
        return None

    @classmethod
    def _prepare_input(cls, data: dict[str, Any]) -> dict[str, Any]:
        return {"kind": cls.get_kind()} | data

    def _inherit_keys(
        self, blocks: int | tuple[BlockType, ...], block_class: type[BlockType]
    ) -> list[BlockType]:
        """The blocks, with the task's value for each key that they leave out."""
        if isinstance(blocks, int):
            if self.counterbalance:
                raise ScenarioValidationError(
                    "Counterbalancing needs a list of `blocks`.", "counterbalance"
                )
            blocks = (_get_repeated_block(block_class, blocks),)
        resolved = []
        for block in blocks:
            values = vars(block)
            inherited = {name: vars(self).get(name) for name in values if values[name] is None}
            if script := values.get("script"):
                inherited["trials"] = block.trials or len(script)
            resolved.append(block.model_copy(update=inherited))
        return resolved


@lru_cache
def _get_repeated_block(block_class: type[Block], repeat: int) -> Any:
    return block_class.model_validate({"repeat": repeat})


def build_latin_square(size: int) -> list[list[int]]:
    """Williams's design: each block in each position, and after each other, equally often."""
    first_row = [(i + 1) // 2 if i % 2 else -(i // 2) % size for i in range(size)]
    rows = [[(block + shift) % size for block in first_row] for shift in range(size)]
    return rows + [row[::-1] for row in rows] if size % 2 and size > 1 else rows
