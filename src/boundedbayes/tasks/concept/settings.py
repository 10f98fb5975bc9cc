"""The concept task's keys, their defaults and their validation."""

from collections.abc import Sequence
from functools import lru_cache
from math import isnan
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from boundedbayes import lot
from boundedbayes.config.base import (
    CaseInsensitive,
    Name,
    Names,
    Probability,
    ScenarioValidationError,
    StrictInteger,
    locate_errors,
)
from boundedbayes.config.distributions import Number
from boundedbayes.config.limits import MAX_EXAMPLES, MAX_GROUP_SIZE
from boundedbayes.data.block_types import SINGLE_BLOCK, STACKED_BLOCK
from boundedbayes.tasks.base import Blocks, Count, StimulusSharing, Task
from boundedbayes.tasks.concept.default_concepts import FILTER_CONCEPTS
from boundedbayes.tasks.concept.schema import (
    ConceptBlock,
    ConceptScript,
    GrammarSettings,
    Items,
    Layout,
    ScriptedTrial,
    StackedBlock,
)

DEFAULT_NOISE = 0.01
STACKED_TRIAL_COUNT = 3


class ConceptSettings(Task[ConceptBlock]):
    """The keys of `Concept`, and the domain, grammar and blocks that they define."""

    concepts: Annotated[Items, Field(min_length=1, max_length=10_000)] | None = None
    """Programs. By default, the 30 bundled filters."""
    order: Annotated[Literal["random", "listed"], CaseInsensitive] = "random"
    """Whether each agent draws its own concepts and their order."""
    blocks: Blocks[ConceptBlock] | None = None
    """A number of blocks (6, or one per concept if fewer), or a list of them."""
    trials: Count | None = None
    """Trials per block: 5, or the length of the script."""
    noise: Number = DEFAULT_NOISE
    """The learner's assumed chance that a label is wrong; below 0.5."""
    label_errors: Probability = 0.0
    """The real chance that a label is wrong."""
    stimuli: StimulusSharing = "shared"
    """Whether each concept has one sequence of groups, or each agent its own."""
    protocol: Annotated[Literal["predict", "feedback"], CaseInsensitive] = "predict"
    """See a labelled group, then predict a new one; or judge a group, then see its labels."""
    script: ConceptScript | None = None
    """Every agent's items on each trial."""
    features: dict[Name, Names] | None = None
    """The values of each feature. By default, the filters' size, colour and shape on a 2×4 grid."""
    items: Items | None = None
    """The items that exist. By default, every combination of values."""
    layout: Layout | None = None
    """The grid that a group is shown on."""
    group_size: Annotated[int, Field(ge=1), StrictInteger] | None = None
    """Items per group: the grid's size, or else 8."""
    examples_per_trial: Annotated[int, Field(ge=1, le=MAX_EXAMPLES), StrictInteger] | None = None
    """Labelled items per trial, if not one group. Not under feedback."""
    sampling: Annotated[Literal["independent", "shuffled"], CaseInsensitive] = "independent"
    """Draw items independently, or go through all of them in shuffled passes."""
    grammar: GrammarSettings = Field(default_factory=GrammarSettings)
    """The learners' prior."""
    stacked: bool = False
    """After every two blocks, add a block of 3 predictions on those two filters in series."""
    stacked_pairs: Annotated[int, Field(ge=1, le=100_000), StrictInteger] = 500
    """The sampled pairs of concepts that hold each agent's belief in a stacked block."""

    @property
    def domain(self) -> lot.Domain:
        layout = (self.layout.rows, self.layout.columns) if self.layout else None
        return _build_domain(tuple((self.features or {}).items()), layout, self.items)

    @property
    def has_feedback(self) -> bool:
        return self.protocol == "feedback"

    def create_grammar(self, ignores: Sequence[str] = ()) -> lot.Grammar:
        """The prior of a learner that ignores these features."""
        settings = self.grammar
        weights = {name: settings.get_initial_weight(name) for name in settings.weights}
        return lot.Grammar(
            self.domain,
            operators=settings.operators,
            weights=weights,
            form=settings.form,
            ignores=ignores,
        )

    def resolve_blocks(self) -> list[ConceptBlock]:
        blocks = self._inherit_keys(self.blocks or 1, ConceptBlock)
        if not self.stacked:
            return blocks
        return [block.model_copy(update={"name": block.name or SINGLE_BLOCK}) for block in blocks]

    def list_block_orders(self) -> list[list[ConceptBlock]]:
        orders = super().list_block_orders()
        if self.stacked:
            stacked_block = StackedBlock(
                name=STACKED_BLOCK, trials=STACKED_TRIAL_COUNT, label_errors=self.label_errors
            )
            for order in orders:
                for position in reversed(range(2, len(order) + 1, 2)):
                    order.insert(position, stacked_block)
        return orders

    @model_validator(mode="after")
    def _validate_task(self) -> Self:
        if not (0 <= self.noise < 0.5 or isnan(self.noise)):
            raise ScenarioValidationError(
                f"`noise` must be at least 0 and below 0.5, not {self.noise:g}.", "noise"
            )
        self._fill_domain()
        self._fill_concepts()
        with locate_errors("grammar"):
            self.create_grammar()
        blocks = self.resolve_blocks()
        for index, block in enumerate(blocks):
            with locate_errors(*(() if isinstance(self.blocks, int) else ("blocks", index))):
                self._validate_block(block)
        if self.stacked and self.has_feedback:
            raise ScenarioValidationError("Stacked blocks need the `predict` protocol.", "stacked")
        if self.stacked and sum(block.repeat for block in blocks) < 2:
            raise ScenarioValidationError(
                "Stacking needs two filters. Use at least 2 `blocks`.", "stacked"
            )
        return self

    def _fill_domain(self) -> None:
        if self.features is None and self.group_size in (None, 8):
            self._fill_defaults(layout=Layout(rows=2, columns=4))
        self._fill_defaults(features=lot.FILTERS.features)
        slot_count = self.layout.rows * self.layout.columns if self.layout else None
        self._fill_defaults(group_size=slot_count or 8)
        if slot_count and self.group_size != slot_count:
            raise ScenarioValidationError(
                f"The layout has {slot_count} slots. Leave `group_size` out.", "group_size"
            )
        _validate_group_size(self.group_size or 0, "layout" if slot_count else "group_size")
        if self.examples_per_trial and (
            self.has_feedback or self.examples_per_trial % (slot_count or 1)
        ):
            raise ScenarioValidationError(
                "This needs the `predict` protocol and, on a grid, a whole number of groups.",
                "examples_per_trial",
            )
        with locate_errors("items" if self.items else "features"):
            _ = self.domain

    def _fill_concepts(self) -> None:
        listed = [b.concept for b in self.blocks] if isinstance(self.blocks, tuple) else [None]
        if all(listed):
            self._fill_defaults(concepts=tuple(dict.fromkeys(listed)))
        if self.concepts is None:
            if self.script or not set(lot.FILTERS.values) <= set(self.domain.values):
                raise ScenarioValidationError(
                    "List the `concepts` to learn: the bundled ones go with random groups of the "
                    "default features on the 2×4 grid."
                )
            self._fill_defaults(concepts=FILTER_CONCEPTS)
        elif "concepts" in self.model_fields_set:
            for index, text in enumerate(self.concepts):
                with locate_errors("concepts", index):
                    lot.parse(text, self.domain)
        self._fill_defaults(blocks=min(6, len(self.concepts or ())))
        self._fill_defaults(trials=len(self.script) if self.script else 5)

    def _validate_block(self, block: ConceptBlock) -> None:
        if block.concept is not None:
            with locate_errors("concept"):
                lot.parse(block.concept, self.domain)
        if block.name == STACKED_BLOCK:
            raise ScenarioValidationError(
                f"The name {STACKED_BLOCK!r} marks stacked filters. Choose another.", "name"
            )
        block.validate_script_length(block.script)
        for index, trial in enumerate(block.script or ()):
            with locate_errors("script", index):
                self._validate_trial(trial)
                if trial.passed is not None and not block.concept and len(self.concepts or ()) > 1:
                    raise ScenarioValidationError(
                        "Fixed labels fit one concept. List one, or drop `passed`."
                    )

    def _validate_trial(self, trial: ScriptedTrial) -> None:
        with locate_errors("show"):
            self.domain.group(trial.show)
        if trial.passed is not None and len(trial.passed) != len(trial.show):
            raise ScenarioValidationError(
                f"{len(trial.show)} items need {len(trial.show)} labels.", "passed"
            )
        if self.has_feedback:
            if trial.test is not None:
                raise ScenarioValidationError(
                    "Under feedback the shown items are judged. Drop `test`.", "test"
                )
            _validate_group_size(len(trial.show), "show")
        else:
            _validate_group_size(len(trial.test or ()), "test")
            with locate_errors("test"):
                self.domain.group(trial.test or ())


def _validate_group_size(size: int, key: str) -> None:
    if not 1 <= size <= MAX_GROUP_SIZE:
        raise ScenarioValidationError(
            f"A group to predict needs 1 to {MAX_GROUP_SIZE} items, not {size}. For more labelled "
            "items, use more trials or `examples_per_trial`.",
            key,
        )


@lru_cache(maxsize=16)
def _build_domain(
    features: tuple[tuple[str, tuple[str, ...]], ...],
    layout: tuple[int, int] | None,
    items: tuple[str, ...] | None,
) -> lot.Domain:
    return lot.Domain(dict(features), layout=layout, items=items)
