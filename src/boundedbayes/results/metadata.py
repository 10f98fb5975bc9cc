"""The file names of a run directory, and the keys that a run adds to `run.json`."""

from typing import Any, Self

from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python

from boundedbayes._core.errors import InputError
from boundedbayes.results.summary import list_extension_means
from boundedbayes.scenario import Scenario
from boundedbayes.storage.incomplete import RunFailure, format_table_name
lazy from boundedbayes.simulation.engine import Simulation

TABLE_FILES = {name: f"{name}.parquet" for name in ("trials", "agents", "stimuli")}
SCENARIO_FILE = "scenario.yaml"


class RunDimensions(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """The identity and size of a run. The aliases are the keys in `run.json`."""

    name: str
    task_type: str = Field(alias="task")
    seed: int | None
    agent_count: int = Field(alias="agents")
    # Less than `agent_count` if each participant is copied into every condition.
    participant_count: int = Field(alias="people")
    row_count: int = Field(alias="rows")
    # Stored, since a saved scenario cannot be loaded without the classes that declare them.
    extension_means: list[str] = Field(default_factory=list, exclude_if=lambda names: not names)
    incomplete: RunFailure | None = Field(default=None, exclude_if=lambda failure: not failure)

    @property
    def heading(self) -> str:
        status = " (INCOMPLETE)" if self.incomplete else ""
        return (
            f"{self.name}{status}: {self.agent_count:,} simulated agents, "
            f"{self.row_count:,} trials of a {self.task_type} task, seed {self.seed}"
        )


class RunMetadata(RunDimensions):
    """The manifest's metadata for a run."""

    description: str
    diagnostics: dict[str, Any]
    python_only_keys: list[str] = Field(alias="needs_python")
    # A copy of `SCENARIO_FILE`, which users may edit after the run.
    scenario_yaml: str = Field(alias="scenario")

    @classmethod
    def from_scenario(
        cls,
        scenario: Scenario,
        agent_count: int,
        row_count: int,
        diagnostics: dict[str, Any],
        incomplete: RunFailure | None = None,
    ) -> Self:
        return cls(
            **measure_run(scenario, agent_count, row_count, incomplete).model_dump(by_alias=False),
            description=scenario.description,
            diagnostics=to_jsonable_python(diagnostics, fallback=lambda value: value.tolist()),
            python_only_keys=scenario.needs_python,
            scenario_yaml=scenario.to_yaml(),
        )


def get_table_file(table_name: str, *, is_incomplete: bool) -> str:
    return format_table_name(TABLE_FILES[table_name], is_incomplete=is_incomplete)


def describe_failure(simulation: Simulation, error: BaseException) -> RunFailure:
    """The record of `error`, which stopped `simulation`."""
    cause = str(error)
    if not isinstance(error, InputError):
        cause = f"{type(error).__name__}: {cause}".removesuffix(": ")
    return RunFailure(
        cause=cause.encode(errors="replace").decode(),  # JSON cannot hold a lone surrogate
        completed_steps=simulation.completed_steps,
        total_steps=simulation.total_steps,
    )


def measure_run(
    scenario: Scenario, agent_count: int, row_count: int, incomplete: RunFailure | None = None
) -> RunDimensions:
    """The dimensions of a run, which unlike `RunMetadata` do not serialize the scenario."""
    return RunDimensions(
        name=scenario.name,
        task_type=scenario.task.kind,
        seed=scenario.seed,
        agent_count=agent_count,
        participant_count=sum(cohort.agent_count for cohort in scenario.population),
        row_count=row_count,
        extension_means=list_extension_means(scenario),
        incomplete=incomplete,
    )
