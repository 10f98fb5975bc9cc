"""The sections of the concept task's schema."""

from math import isnan
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from boundedbayes.config.base import (
    CaseInsensitive,
    ConfigModel,
    Name,
    Names,
    OneOrMany,
    Probability,
    StrictInteger,
)
from boundedbayes.config.distributions import Number
from boundedbayes.config.limits import MAX_EXAMPLES, MAX_STEPS
from boundedbayes.tasks.base import Block

type Items = Annotated[tuple[str, ...], OneOrMany]


class Layout(ConfigModel):
    """A grid of slots, filled row by row. It adds the feature `position`."""

    rows: Annotated[int, Field(ge=1), StrictInteger] = 1
    """With several, items are `top` or `bottom`."""
    columns: Annotated[int, Field(ge=1), StrictInteger] = 1
    """With several, items are `left` or `right`."""


class GrammarSettings(ConfigModel):
    """The prior over programs."""

    operators: Names = ("and", "or", "not")
    """Any of and, or, not, xor, implies and iff."""
    weights: dict[Name, Number] = Field(default_factory=dict)
    """Relative weights, 1 unless given, of operators, constants, `feature`, features and values."""
    form: Annotated[Literal["free", "dnf"], CaseInsensitive] = "free"
    """Nest operators freely, or only as an or of ands."""

    def get_initial_weight(self, name: str) -> float:
        """A weight's value or, if it is only `free`, one under which programs stay small."""
        if not isnan(weight := self.weights[name]):
            return float(weight)
        binary_count = len(set(self.operators) - {"not"})
        if name == "feature":
            operators = [key for key in self.weights if key in self.operators]
            return max(1.0, 2 * sum(map(self.get_initial_weight, operators)), binary_count)
        return 1 / (2 * max(binary_count, 1)) if name in self.operators else 1.0


class ScriptedTrial(ConfigModel):
    """One trial's items, such as "big red circle", in slot order."""

    show: Annotated[Items, Field(max_length=MAX_EXAMPLES)]
    """The labelled items."""
    passed: tuple[bool, ...] | None = None
    """Their labels, 0 or 1. By default, the concept's."""
    test: Items | None = None
    """The items to predict. Under feedback there are none: `show` is judged."""


type ConceptScript = Annotated[tuple[ScriptedTrial, ...], Field(min_length=1, max_length=MAX_STEPS)]


class ConceptBlock(Block):
    """A block with its own concept or evidence."""

    concept: str | None = None
    """The concept. By default, the next of the agent's `concepts`."""
    label_errors: Probability | None = None
    """As in the task."""
    script: ConceptScript | None = None
    """As in the task."""


class StackedBlock(ConceptBlock):
    """The two filters just learned, in series: 3 predictions, with 2 examples between them."""

    is_interlude: ClassVar[bool] = True


class ConceptEventKeys(ConfigModel):
    """The keys of an event that belong to the concept task."""

    concept: str | None = None
    """The true concept for the rest of the block."""
    label_errors: Probability | None = None
    """The chance of a wrong label, for the rest of the run."""
