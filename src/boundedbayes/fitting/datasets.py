"""From a file, a table or a simulated run to the rows that a fit uses."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from boundedbayes._core.errors import InputError
from boundedbayes.data import Dataset, Source
from boundedbayes.data.labels import reject_equivalent_names
from boundedbayes.data.observations import OBSERVATION
from boundedbayes.data.probability_scales import ProbabilityScale
from boundedbayes.data.tables import SIMULATED_DATA_NOTE, MissingColumnError
from boundedbayes.fitting.strata import list_required_columns, validate_covariates
from boundedbayes.results.result import Result, load_run_if_directory
from boundedbayes.results.run_record import ResultRecord
from boundedbayes.scenario import Scenario
from boundedbayes.tasks.recorded_sequences import DataRequest


def read_dataset(
    scenario: Scenario,
    source: Source | Dataset,
    options: Mapping[str, Any],
    *,
    require_responses: bool,
    prefers_choices: bool = False,
) -> Dataset:
    """The data as the scenario's task reads them. `options` are those that the user gave.

    `prefers_choices` selects the choices of a table that also has reports.
    """
    options = {name: value for name, value in options.items() if value is not None}
    keep_outliers = options.pop("keep_outliers", False)
    if "scale" in options:  # a stored fit has lists in place of tuples
        options["scale"] = TypeAdapter(ProbabilityScale).validate_python(options["scale"])
    arms, required_columns = scenario.list_arms(), list_required_columns(scenario)
    reject_equivalent_names(required_columns, "covariates")
    tasks = [arm.task for arm in arms]
    if any(task.fits_from_stimuli for task in tasks):
        source = load_run_if_directory(source)
    if isinstance(source, Result):
        keep_outliers = True  # simulated values have no data-entry errors
        covariates = {name for cohort in scenario.population for name in cohort.numeric_covariates}
        record = ResultRecord(source, frozenset(covariates - {"age"}), scenario.waves is not None)
        source = tasks[0].tabulate_run(record)
    has_free_task_parameters = any("task." in key and ".set." not in key for key in scenario.free)
    conditions = [arm.condition or "" for arm in arms]
    request = DataRequest(
        options, require_responses, has_free_task_parameters, conditions, prefers_choices
    )
    try:
        dataset = tasks[0].read_dataset(source, tasks, request)
    except MissingColumnError as error:
        if error.missing == ((OBSERVATION,),) and SIMULATED_DATA_NOTE in error.table.notes:
            raise InputError(
                f"{error.table.name} has no {OBSERVATION!r} column. A run stores its observations "
                "in `stimuli`, not in `trials`. Pass the result or its directory, or join the two "
                "tables on agent, block and trial."
            ) from None
        missing = [(name,) for name in required_columns if name not in error.table]
        raise MissingColumnError(
            error.table, list(dict.fromkeys([*error.missing, *missing]))
        ) from None
    dataset.table.require_columns(*(name for name in required_columns if name not in dataset.frame))
    if not keep_outliers:
        validate_covariates(scenario, dataset, codes_only=not require_responses)
    return dataset
