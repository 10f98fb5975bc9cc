"""The schema of a study's design: conditions, events, waves and hooks."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from boundedbayes.config.base import (
    ConfigModel,
    Names,
    NormalizedKeys,
    Probability,
    ScenarioValidationError,
    require_known_name,
)
from boundedbayes.learners.cohort import Cohort
from boundedbayes.learners.settings import (
    BUILT_IN_PARAMETERS,
    Learner,
    Parameters,
    list_extension_parameter_names,
)
from boundedbayes.tasks import Task
from boundedbayes.tasks.base import Count
from boundedbayes.tasks.concept.schema import ConceptEventKeys
from boundedbayes.tasks.finite import FiniteEventKeys


class Condition(ConfigModel):
    """A between-subjects condition: what differs from the rest of the scenario."""

    set: Learner = Field(default_factory=Learner)
    """Learner settings that replace every cohort's."""
    task: dict[str, Any] = Field(default_factory=dict)
    """Keys that replace the task's."""


class Arm(NamedTuple):
    """One condition, with its changes applied. Without conditions there is one arm, unnamed."""

    condition: str | None
    task: Task[Any]
    cohorts: list[Cohort]


class _LearnerEventKeys(ConfigModel):
    trial: Count
    """The first trial affected."""
    block: Count = 1
    """Its block, counted over the whole run."""
    cohort: Names = ()
    """Only these cohorts."""
    condition: Names = ()
    """Only these conditions."""
    age: tuple[float, float] | None = None
    """Only agents from the first age up to, but not including, the second."""
    fraction: Probability = 1.0
    """Each agent's chance of being selected."""
    set: Parameters | None = None
    """New parameter values, for the rest of the run."""
    multiply: Annotated[dict[str, Annotated[float, Field(ge=0)]], NormalizedKeys] = Field(
        default_factory=dict
    )
    """Factors on each agent's own parameter values, for the rest of the run."""


class Event(ConceptEventKeys, FiniteEventKeys, _LearnerEventKeys):
    """A change that selected agents meet just before a trial."""

    @property
    def parameter_names(self) -> list[str]:
        return [*(self.set.specified_parameters if self.set else ()), *self.multiply]

    @property
    def task_changes(self) -> dict[str, Any]:
        """The keys that a task applies."""
        learner_keys = _LearnerEventKeys.model_fields
        return {key: value for key, value in self if key not in learner_keys and value is not None}

    def applies_to_condition(self, condition: str | None) -> bool:
        return not self.condition or condition in self.condition

    def applies_to_cohort(self, cohort: Cohort) -> bool:
        return not self.cohort or cohort.cohort in self.cohort

    @model_validator(mode="after")
    def _validate_changes(self) -> Self:
        for name in self.multiply.keys() - BUILT_IN_PARAMETERS.keys():
            known_names = [*BUILT_IN_PARAMETERS, *list_extension_parameter_names()]
            require_known_name("parameter", name, known_names, "multiply", name)
        if not (self.parameter_names or self.task_changes):
            raise ScenarioValidationError(
                "The event changes nothing. Add set, multiply, bag, concept or label_errors."
            )
        if self.age and self.age[0] >= self.age[1]:
            raise ScenarioValidationError("Write the ages as [from, below], such as [4, 6].", "age")
        return self


class Waves(ConfigModel):
    """A longitudinal study: the same agents do the whole task again as they age."""

    years: Annotated[tuple[Annotated[float, Field(ge=0, le=200)], ...], Field(min_length=1)]
    """The time of each wave, added to each agent's `age`."""
    attrition: Probability = 0.0
    """The chance of dropping out for good before each later wave."""

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if list(self.years) != sorted(self.years):
            raise ScenarioValidationError(
                "List the waves in time order, such as [0, 1, 2].", "years"
            )
        return self


class Hooks(ConfigModel):
    """Python only: functions that are called with the `PopulationModel`."""

    before_trial: Callable[[Any], object] | None = None
    """Called before each step."""
    after_trial: Callable[[Any], object] | None = None
    """Called after each step."""
