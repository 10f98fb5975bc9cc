"""The whole scenario."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from boundedbayes.config import serialization
from boundedbayes.config.base import (
    CaseInsensitive,
    ConfigModel,
    DumpedByRuntimeType,
    Name,
    Names,
    ScenarioValidationError,
    Seed,
    format_location,
    locate_errors,
    normalize_keys,
    require_known_name,
)
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.config.distributions import Free
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.registry import (
    find_implementation,
    is_built_in,
    list_implementations,
    validate_kind,
)
from boundedbayes.learners.cohort import Cohort
from boundedbayes.learners.settings import BUILT_IN_PARAMETERS
from boundedbayes.scenario.columns import (
    INDEX_COLUMNS,
    PARTICIPANT_COLUMN,
    collect_recordable_columns,
)
from boundedbayes.scenario.design import Arm, Condition, Event, Hooks, Waves
from boundedbayes.scenario.network import Network
from boundedbayes.scenario.validation import DesignValidator
from boundedbayes.tasks import Bookbag, Concept, Task

_TASK_BASE: type[Any] = Task


def _parse_task(config: Any, info: ValidationInfo) -> Task[Any]:
    if not isinstance(config, Task):
        keys = normalize_keys(config)
        if not isinstance(keys, dict) or keys.get("kind") is None:
            raise ScenarioValidationError("The task needs `kind: bookbag` or `kind: concept`.")
        implementation = find_implementation(_TASK_BASE, keys["kind"], "kind of task")
        keys = {key: value for key, value in config.items() if str(key).lower() != "kind"}
        config = implementation.model_validate(keys, context=info.context)
    if not is_built_in(type(config)):
        validate_kind(_TASK_BASE, type(config))
    task: Task[Any] = config
    return task


def _expand_conditions(conditions: Any) -> Any:
    if isinstance(conditions, list | tuple) and all(isinstance(c, str) for c in conditions):
        conditions = dict.fromkeys(conditions)
    if isinstance(conditions, dict):
        return {name: {} if value is None else value for name, value in conditions.items()}
    return conditions


class Scenario(ConfigModel):
    """An experiment: a task, a population, and the study's design."""

    name: Name = "scenario"
    """Names the results. By default, the file's name."""
    description: str = ""
    """A line about the scenario, shown in the report."""
    seed: Seed | None = None
    """Fixes every random number. If absent, one is drawn and recorded."""
    population_seed: Seed | None = None
    """Redraws ages and parameters while the stimuli stay. By default, `seed`."""
    task: Annotated[
        Task[Any],
        PlainValidator(_parse_task, json_schema_input_type=Bookbag | Concept),
        DumpedByRuntimeType,
    ]
    """What the agents learn."""
    population: Annotated[tuple[Cohort, ...], Field(min_length=1)]
    """The cohorts."""
    conditions: Annotated[
        dict[Name, Condition],
        BeforeValidator(
            _expand_conditions, json_schema_input_type=list[str] | dict[str, Condition | None]
        ),
    ] = Field(default_factory=dict)
    """Between-subjects conditions by name, or just a list of names."""
    assignment: Annotated[Literal["paired", "split"], CaseInsensitive] = "paired"
    """Run an identical copy of every agent in each condition, or deal the agents out in turn."""
    events: tuple[Event, ...] = ()
    """Timed changes."""
    waves: Waves | None = None
    """Repeated visits."""
    network: Network | None = None
    """Social learning."""
    hooks: Hooks | None = None
    """Python only: functions to call around each trial."""
    record: Names | None = None
    """The columns to keep; all by default. agent, block and trial are always kept."""

    def list_arms(self) -> list[Arm]:
        """The task and cohorts of each condition."""
        arms = []
        for name, condition in self.conditions.items():
            task, cohorts = self.task, list(self.population)
            if condition.task:
                with locate_errors("conditions", name, "task"):
                    keys = task.get_specified() | normalize_keys(condition.task)
                    task = type(task).model_validate(keys)
            if condition.set.model_fields_set:
                with locate_errors("conditions", name, "set"):
                    cohorts = [cohort.apply_changes(condition.set) for cohort in cohorts]
            arms.append(Arm(name, task, cohorts))
        return arms or [Arm(None, self.task, list(self.population))]

    def list_recordable_columns(self) -> dict[str, ColumnSpec]:
        tasks = [arm.task for arm in self.list_arms()]
        return collect_recordable_columns(
            tasks,
            has_conditions=bool(self.conditions),
            has_waves=bool(self.waves),
            has_copies=len(self.conditions) > 1 and self.assignment == "paired",
        )

    def list_recorded_columns(self) -> dict[str, ColumnSpec]:
        """The columns of the trials table, in order."""
        columns = self.list_recordable_columns()
        if self.record is None:
            names = {name for spec in columns.values() for name in spec.enabling_parameters or ()}
            specified = set(filter(self._is_parameter_specified, names))
            return {
                name: spec
                for name, spec in columns.items()
                if spec.enabling_parameters is None or specified & {*spec.enabling_parameters}
            }
        names = {*self.record, *INDEX_COLUMNS, PARTICIPANT_COLUMN.name}
        return {name: spec for name, spec in columns.items() if name in names}

    def _is_parameter_specified(self, name: str) -> bool:
        """Whether a cohort, a condition, a block or an event specifies the parameter `name`."""
        arms = self.list_arms()
        settings = [
            *(cohort for arm in arms for cohort in arm.cohorts),
            *(block.set for arm in arms for block in arm.task.resolve_blocks()),
            *(event.set for event in self.events),
        ]
        return any(each and name in each.specified_parameters for each in settings)

    def list_parameter_specs(self) -> dict[str, ParameterSpec]:
        """The built-in parameters, and those of this scenario's own rules and choice models."""
        specs = dict(BUILT_IN_PARAMETERS)
        for arm in self.list_arms():
            for cohort in arm.cohorts:
                specs |= cohort.parameter_specs
        return specs

    def list_extension_classes(self) -> list[type]:
        """The users' own tasks, rules and choice models that the scenario uses."""
        cohorts = [cohort for arm in self.list_arms() for cohort in arm.cohorts]
        instances = [self.task, *(x for c in cohorts for x in (c.update_rule, c.choice_model))]
        return [cls for cls in dict.fromkeys(map(type, instances)) if not is_built_in(cls)]

    def iterate_leaves(self) -> Iterator[tuple[str, Any]]:
        """Each specified number, word and function, under its dotted key."""
        for location, value in serialization.iterate_leaves(self):
            yield format_location(location), value

    @property
    def population_size(self) -> int:
        """The number of agents, before any are copied into conditions."""
        return sum(cohort.agent_count for cohort in self.population)

    @property
    def wave_years(self) -> tuple[float, ...]:
        return self.waves.years if self.waves else (0.0,)

    @property
    def free(self) -> dict[str, Free]:
        """The numbers declared free, by dotted key."""
        leaves = serialization.iterate_leaves(self)
        return {format_location(key): value for key, value in leaves if isinstance(value, Free)}

    @property
    def needs_python(self) -> list[str]:
        """The keys whose values a file cannot hold."""
        leaves = self.iterate_leaves()
        return [key for key, value in leaves if not serialization.is_serializable(value)]

    @property
    def needs_agents(self) -> bool:
        """Whether users' code works with Mesa's agents during the run."""
        return bool(self.hooks) or any(cohort.agent_class for cohort in self.population)

    def to_dict(self) -> dict[str, Any]:
        """The specified keys, as plain data."""
        return dict(serialization.to_plain_data(self, resolved=False))

    def to_yaml(self) -> str:
        """The scenario with every default written out. Running it repeats this one."""
        return serialization.to_yaml(self)

    @classmethod
    def _suggest_key(cls, key: Any) -> str:
        if any(key in task.model_fields for task in list_implementations(_TASK_BASE).values()):
            return f"It belongs inside `task`, as in `task: {{{key}: …}}`."
        return super()._suggest_key(key)

    @model_validator(mode="after")
    def _validate_design(self) -> Self:
        arms = self.list_arms()
        is_paired = self.assignment == "paired"
        validator = DesignValidator(arms, is_paired, len(self.wave_years), self.network)
        validator.validate_design(self.events)
        if self.record:
            recordable = self.list_recordable_columns()
            for index, column in enumerate(self.record):
                require_known_name("column", column, recordable, "record", index)
        return self
