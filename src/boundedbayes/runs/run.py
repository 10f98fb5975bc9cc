"""From a scenario to a result: `run`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from boundedbayes._core.errors import InputError
from boundedbayes._core.progress import show_progress
from boundedbayes._core.validation import validate_arguments
from boundedbayes.results.reading import RunReader
from boundedbayes.results.result import Result, SavedResult
from boundedbayes.results.writing import stream_simulation
from boundedbayes.scenario import Scenario, ScenarioSource, load_scenario
from boundedbayes.simulation.engine import MAX_RANGE_STEPS, Simulation
from boundedbayes.simulation.event_selection import validate_event_selections
from boundedbayes.simulation.memory_estimate import estimate_run_size
from boundedbayes.storage.directory import (
    PathLike,
    StagingDirectory,
    delete_incomplete_run,
    read_manifest,
)
lazy from boundedbayes.population import PopulationModel
lazy from boundedbayes.results.incomplete_runs import save_finished_trials

MAX_IN_MEMORY_ROWS = 1_000_000  # a larger run is streamed to `out`, if that is given


@validate_arguments
def run(
    scenario: ScenarioSource,
    *,
    seed: int | None = None,
    threads: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Result:
    """Simulate a scenario.

    Parameters
    ----------
    scenario
        A bundled name, a path, a dict or a `Scenario`.
    seed
        Replaces the scenario's seed.
    threads
        By default, one for each core. The result does not depend on it.
    overrides
        Values by dotted key, such as ``{"task.trials": 10}``.
    out
        A directory to save the result in. A run of over a million rows is streamed to it in
        bounded memory, and the result reads each table back on first access. If the run fails
        or is interrupted, its finished trials are saved in the subdirectory ``incomplete``.
    overwrite
        Replace earlier results in `out`.
    progress
        Show a progress bar, if there is a terminal or notebook to show it in.
    """
    loaded_scenario = load_scenario(scenario, seed=seed, overrides=overrides)
    with Result._stage_directory(out, overwrite=overwrite) as staging:
        is_streamed = staging is not None and _should_stream(loaded_scenario)
        simulation, model = _create_simulation(loaded_scenario, threads, is_streamed=is_streamed)
        validate_event_selections(simulation.scenario)
        with _preserve_finished_trials(simulation, staging):
            if staging is not None and is_streamed:
                with _track_progress(simulation, enabled=progress):
                    summary = stream_simulation(staging, simulation)
            else:
                with _track_progress(simulation, enabled=progress):
                    _run_in_memory(simulation, model, is_saved=staging is not None)
                result = Result.from_simulation(simulation)
                result._write_directory(staging)
    if staging is None:
        return result
    directory = staging.destination
    delete_incomplete_run(directory)
    if is_streamed:
        return SavedResult(RunReader(directory, read_manifest(directory)), summary=summary)
    return result


def run_replicate(scenario: Scenario) -> Result:
    """One run of a study, on one thread. By chance, an event may select none of its agents."""
    simulation, model = _create_simulation(scenario, threads=1, is_streamed=False)
    _run_in_memory(simulation, model, is_saved=False)
    return Result.from_simulation(simulation)


def _should_stream(scenario: Scenario) -> bool:
    return estimate_run_size(scenario).row_count > MAX_IN_MEMORY_ROWS and not scenario.needs_agents


def _create_simulation(
    scenario: Scenario, threads: int | None, *, is_streamed: bool
) -> tuple[Simulation, PopulationModel | None]:
    """The simulation, and the Mesa model that drives it if user code needs agents."""
    if scenario.needs_agents:
        model = PopulationModel(scenario, threads=threads)
        return model.simulation, model
    return Simulation(scenario, threads=threads, keeps_tables=not is_streamed), None


def _run_in_memory(
    simulation: Simulation, model: PopulationModel | None, *, is_saved: bool
) -> None:
    if model is not None:
        model.run_model()
        return
    while simulation.is_running:
        # Ctrl-C discards the current range, so a saved run starts with short ones and doubles them.
        max_steps = max(simulation.completed_steps, 1) if is_saved else MAX_RANGE_STEPS
        simulation.advance_steps(min(max_steps, MAX_RANGE_STEPS))


@contextmanager
def _preserve_finished_trials(
    simulation: Simulation, staging: StagingDirectory | None
) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, InputError) and simulation.keeps_tables:
            error.result = Result.from_simulation(simulation, error)
        if staging is not None:
            save_finished_trials(staging, simulation, error)
        raise


@contextmanager
def _track_progress(simulation: Simulation, *, enabled: bool) -> Iterator[None]:
    name, row_count = simulation.scenario.name, simulation.total_rows
    with show_progress(name, row_count, unit="trials", enabled=enabled) as update_progress:
        simulation.on_progress = update_progress
        yield
    simulation.on_progress = None
