"""The specification of a study: its runs, and the fingerprints that identify it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any

from boundedbayes._core.errors import InputError
from boundedbayes._core.version import __version__
from boundedbayes.execution.checkpoint_store import CheckpointStore
from boundedbayes.execution.worker import Run, RunFunction, TableData, pickle_run_function
from boundedbayes.scenario import Scenario
from boundedbayes.studies.extension_sources import iterate_source_digests, list_study_classes
from boundedbayes.studies.fingerprint import compute_fingerprint
from boundedbayes.studies.grid import Grid
from boundedbayes.studies.study import Study, StudyMetadata

MAX_RUNS = 10_000_000
_MAX_VALIDATED_CELLS = 10_000


@dataclass(kw_only=True)
class StudyPlan[S: Study]:
    """A study to run.

    `create_run_function` takes the seeded scenario and the values of a cell, and returns the
    function that a worker calls with each replicate. The results may also depend on `settings`,
    which must be JSON, and on the files of `input_digests`.
    """

    study_class: type[S]
    scenario: Scenario
    grid: Grid
    replicate_count: int
    create_run_function: Callable[[Scenario, dict[str, Any]], RunFunction]
    settings: dict[str, Any] = field(default_factory=dict)
    input_digests: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def run_count(self) -> int:
        return self.grid.cell_count * self.replicate_count

    def validate_runs(self) -> None:
        """Reject too many runs, or a grid with no valid cell, as when a key is misspelled."""
        if self.run_count > MAX_RUNS:
            raise InputError(
                f"The study has {self.run_count:,} runs; the limit is {MAX_RUNS:,}. Split it."
            )
        if self.grid.cell_count > _MAX_VALIDATED_CELLS:
            return
        scenario, first_error = self._seed_scenario(0), None
        for cell_index in range(self.grid.cell_count):
            try:
                self._pickle_cell(scenario, cell_index)
            except InputError as error:
                first_error = first_error or error
            else:
                return
        if first_error:
            raise first_error

    def build_metadata(self, default_seed: int) -> StudyMetadata:
        """The metadata before any run. `default_seed` applies if the scenario has no seed."""
        scenario = self._seed_scenario(default_seed)
        components: dict[str, Any] = {
            "version of boundedbayes": __version__,
            "seed": scenario.seed,
            "scenario": scenario.model_copy(update={"seed": 0}),
            "set of varied values or options": [
                self.grid.values,
                self.settings,
                self.input_digests,
            ],
            "number of replicates": self.replicate_count,
            "command": self.study_class.KIND,
        }
        if classes := list_study_classes(scenario, self.grid):
            components["definition of a task, rule or choice model"] = [
                (cls, list(iterate_source_digests(cls))) for cls in classes
            ]
        return StudyMetadata(
            name=scenario.name,
            seed=scenario.seed or 0,
            cell_labels=self.grid.labels,
            replicate_count=self.replicate_count,
            run_count=self.run_count,
            settings=self.settings,
            notes=self.notes,
            fingerprints={name: compute_fingerprint(value) for name, value in components.items()},
            python_only_keys=scenario.needs_python,
            scenario_yaml=scenario.to_yaml(),
        )

    def list_differences(self, stored_metadata: StudyMetadata) -> list[str]:
        """The names of the fingerprints in which this plan differs from a stored study."""
        fingerprints = self.build_metadata(stored_metadata.seed).fingerprints
        return [
            name
            for name, digest in fingerprints.items()
            if stored_metadata.fingerprints.get(name) != digest
        ]

    def iterate_missing_runs(self, default_seed: int, store: CheckpointStore) -> Iterator[Run]:
        """The runs that `store` lacks. Those of an invalid cell fail with its error."""
        scenario = self._seed_scenario(default_seed)
        for cell_index in range(self.grid.cell_count):
            finished_replicates = store.read_finished_replicates(cell_index)
            if len(finished_replicates) == self.replicate_count:
                continue
            try:
                pickled_function = self._pickle_cell(scenario, cell_index)
            except InputError as error:
                pickled_function = pickle_run_function(partial(_raise_input_error, str(error)))
            for replicate in range(1, self.replicate_count + 1):
                if replicate not in finished_replicates:
                    yield Run(cell_index, replicate, pickled_function)

    def _seed_scenario(self, default_seed: int) -> Scenario:
        seed = self.scenario.seed
        return self.scenario.model_copy(update={"seed": default_seed if seed is None else seed})

    def _pickle_cell(self, scenario: Scenario, cell_index: int) -> bytes:
        cell_values = self.grid.get_cell_values(cell_index)
        return pickle_run_function(self.create_run_function(scenario, cell_values))


def validate_count(name: str, value: Any, maximum: int) -> int:
    """`value` as an integer from 1 to `maximum`. `name` is the parameter that holds it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= maximum:
        raise InputError(f"`{name}` must be a whole number from 1 to {maximum:,}, not {value!r}.")
    return int(value)


def _raise_input_error(message: str, replicate: int) -> Mapping[str, TableData]:
    raise InputError(message)
