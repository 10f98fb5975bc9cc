"""The stimuli and responses of a run or a participant file, in one form."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError
from boundedbayes._core.validation import validate_arguments
from boundedbayes.data import Source, bookbag, ratings
from boundedbayes.data.block_types import STACKED_BLOCK
from boundedbayes.data.dataset import DERIVED_COLUMNS, RowUsage, validate_mapped_names
from boundedbayes.data.headers import PARTICIPANT
from boundedbayes.data.observations import OBSERVATION
from boundedbayes.data.probability_scales import ProbabilityScale
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.data.tables import Table, read_table
from boundedbayes.learners.cohort import Cohort
from boundedbayes.results.result import Result, load_run_if_directory
from boundedbayes.runs.choice_files import ChoiceFile, read_choice_file
from boundedbayes.scenario import Scenario, ScenarioSource, load_scenario
from boundedbayes.scenario.columns import INDEX_COLUMNS
from boundedbayes.tasks import Bookbag, Concept
from boundedbayes.tasks.concept.settings import STACKED_TRIAL_COUNT
from boundedbayes.tasks.concept.stimuli import STIMULUS_COLUMNS
from boundedbayes.tasks.concept.task import require_concept_task
from boundedbayes.tasks.recorded_stimuli import RecordedStimuli

type RunOrFile = Result | pd.DataFrame | str | PathLike[str]


@dataclass(frozen=True)
class ReplayInput:
    """`stimuli` is laid out for `scenario`, and `responses` has the same rows as the source."""

    scenario: Scenario
    stimuli: pd.DataFrame
    responses: pd.DataFrame
    is_from_file: bool
    usage: RowUsage
    notes: tuple[str, ...] = ()
    choice_file: ChoiceFile | None = None  # a file that has evidence in place of stimuli

    @property
    def has_concepts(self) -> bool:
        """Whether the stimuli are examples of named concepts."""
        return set(STIMULUS_COLUMNS) <= set(self.stimuli)

    @cached_property
    def recorded_stimuli(self) -> RecordedStimuli:
        return RecordedStimuli(self.stimuli)

    @cached_property
    def ideal_noise(self) -> float | None:
        """The task's `noise` for a learner who is ideal for these stimuli, if it has one."""
        if self.choice_file:
            return None
        changes = [event.task_changes for event in self.scenario.events]
        return self.scenario.task.choose_ideal_noise(self.recorded_stimuli, changes)

    def drop_stacked_blocks(self) -> ReplayInput:
        if "block_type" not in self.responses or not self.has_concepts:
            return self
        is_stacked = (self.responses["block_type"] == STACKED_BLOCK).to_numpy()
        usage, is_kept = self.usage.exclude_rows({"in stacked blocks": is_stacked})
        task = self.scenario.task.model_copy(update={"stacked_pairs": 1})  # none will be used
        return replace(
            self,
            scenario=self.scenario.model_copy(update={"task": task}),
            stimuli=self.stimuli[is_kept].reset_index(drop=True),
            responses=self.responses[is_kept].reset_index(drop=True),
            usage=usage,
        )


def open_replay_input(
    source: RunOrFile,
    *,
    scenario: ScenarioSource | None = None,
    columns: Mapping[str, str] | None = None,
    scale: ProbabilityScale = None,
    where: RowFilter | None = None,
    first: str | int | None = None,
) -> ReplayInput:
    source = load_run_if_directory(source)
    if not isinstance(source, Result):
        options = {"columns": columns, "scale": scale, "where": where, "first": first}
        options = {name: value for name, value in options.items() if value is not None}
        return _read_file(source, None if scenario is None else load_scenario(scenario), options)
    if scenario is not None or columns or scale or where or first is not None:
        raise InputError(
            "`scenario`, `columns`, `scale`, `where` and `first` apply only to a file."
        )
    stimuli, trials = source.stimuli, source.trials
    if not all(np.array_equal(stimuli[name], trials[name]) for name in INDEX_COLUMNS):
        raise InputError("The result's trials were reordered, and no longer match its stimuli.")
    responses = _add_design_columns(source)
    if responses.empty:
        raise InputError("The run has no trials yet.")
    return ReplayInput(source.scenario, stimuli, responses, False, RowUsage(len(responses), {}))


@validate_arguments
def participant_table(result: Result) -> pd.DataFrame:
    """A concept run as a participant file: stimuli, responses, ratings, ages and covariates."""
    require_concept_task(result.scenario.task, "`participant_table`")
    trials = _add_design_columns(result)
    require_recorded_columns(trials, "response", "confidence")
    table = trials.filter(["agent", "condition", "wave", "block", "block_type", "trial"])
    table = table.join(result.stimuli[list(STIMULUS_COLUMNS)])
    table = table.join(trials[["response", "confidence"]])
    parameter_names = result.scenario.list_parameter_specs()
    for name, column in result.agents.items():
        if name not in {*table, *parameter_names} and column.notna().any():
            table[name] = column.array.take(trials["agent"])
    if result.scenario.waves and "age" in table:  # `agents` has the ages at the first wave
        require_recorded_columns(trials, "wave")
        years = np.array(result.scenario.wave_years)
        table["age"] += (years - years[0])[table["wave"] - 1]
    table = table.sort_values("agent", kind="stable")
    table = table.assign(agent=trials.get(PARTICIPANT, trials["agent"])).reset_index(drop=True)
    table = table.rename(columns={"agent": PARTICIPANT})
    names = result.scenario.conditions
    if len({name.lower() for name in names}) < len(names):  # wordings are read in lower case
        return table
    return table.rename(columns={"condition": "wording"})


def require_recorded_columns(trials: pd.DataFrame, *names: str) -> None:
    for name in names:
        if name not in trials:
            raise InputError(f"The run did not keep `{name}`. Add it to `record` and run it again.")


def _add_design_columns(result: Result) -> pd.DataFrame:
    """The trials, with agents' groups and added blocks marked even if `record` omits them."""
    trials = result.trials
    # With waves, the agents table has only the first wave's ages.
    for name in ("condition", "cohort", *([] if result.scenario.waves else ["age"])):
        if name in result.agents and name not in trials:
            trials = trials.assign(**{name: result.agents[name].array.take(trials["agent"])})
    for arm in result.scenario.list_arms():
        if "block_type" not in trials:
            block_types = arm.task.infer_block_types(result.stimuli)
            trials = trials if block_types is None else trials.assign(block_type=block_types)
    return trials


def _read_file(source: Source, design: Scenario | None, options: Mapping[str, Any]) -> ReplayInput:
    """Read a file in the layout that its columns show."""
    expected_names = {*ratings.COLUMN_NAMES, *bookbag.COLUMN_NAMES, OBSERVATION, "correct"}
    validate_mapped_names(columns := options.get("columns"), expected_names)
    table = read_table(source, columns=columns, expect=expected_names, where=options.get("where"))
    has_examples = any(name in table for name in ("show", "passed", "test"))
    if has_examples and "llr" not in table and OBSERVATION not in table:
        if "first" in options:
            raise InputError("`first` applies only to choices between two hypotheses.")
        return _read_participant_file(table, design, options.get("scale"))
    scenario = design or Scenario(task=Bookbag(), population=(Cohort(size=1),))
    file = read_choice_file(source, table, scenario, options, is_default=design is None)
    dataset = file.dataset
    frame = dataset.frame[dataset.usable].reset_index(drop=True)
    positions = dataset.frame.get("trial", dataset.frame.groupby("sequence").cumcount() + 1)
    hidden_names = [
        name for name in frame.columns if name in DERIVED_COLUMNS or name.startswith("_")
    ]
    return ReplayInput(
        scenario.model_copy(update={"name": _derive_name(table)}),
        pd.DataFrame({"trial": positions.to_numpy()[dataset.usable]}),
        frame.drop(columns=hidden_names),
        True,
        dataset.usage,
        dataset.notes,
        file,
    )


def _derive_name(table: Table) -> str:
    return Path(table.name).name[:200] or "participants"


def _read_participant_file(
    table: Table, design: Scenario | None, scale: ProbabilityScale
) -> ReplayInput:
    task = Concept() if design is None else require_concept_task(design.task, "A participant file")
    dataset = ratings.read_ratings(table, task.domain, scale=scale)
    frame = dataset.frame[dataset.usable].reset_index(drop=True)
    is_stacked = frame["block_type"] == STACKED_BLOCK
    has_stacked_blocks = bool(is_stacked.any())
    stimuli = frame[list(STIMULUS_COLUMNS)].assign(
        agent=pd.factorize(frame["person"])[0],
        block=_number_blocks(frame, has_stacked_blocks),
        trial=frame.groupby("sequence").cumcount() + 1,
    )
    if stimuli["trial"][is_stacked].max() > STACKED_TRIAL_COUNT:
        raise InputError(
            f"{dataset.table.name} has a stacked block of more than {STACKED_TRIAL_COUNT} trials."
        )
    block_count = int(stimuli["block"].max())
    layout = {
        "blocks": block_count - (block_count // 3 if has_stacked_blocks else 0),
        "trials": int(stimuli["trial"].max()),
        "script": None,
        "counterbalance": False,
        "stacked": has_stacked_blocks,
    }
    cohort: dict[str, object] = {"size": int(stimuli["agent"].max()) + 1}
    if "age" in frame and (ages := frame["age"].groupby(stimuli["agent"]).first()).notna().all():
        cohort["table"] = {"age": ages.tolist()}
    replayed = Scenario(
        name=_derive_name(table),
        seed=(design.seed if design else None) or 0,
        task=task,
        population=(Cohort.model_validate(cohort),),
    ).model_copy(update={"task": task.model_copy(update=layout)})
    responses = frame.drop(columns=list(DERIVED_COLUMNS))
    return ReplayInput(replayed, stimuli, responses, True, dataset.usage, dataset.notes)


def _number_blocks(frame: pd.DataFrame, has_stacked_blocks: bool) -> Array:
    """Each row's block in a run, where every third is stacked on the two before it, if any is."""
    blocks = frame.groupby("sequence")[["person", "block_type"]].first()
    is_stacked = [*(blocks["block_type"] == STACKED_BLOCK), False, False]
    numbers, number, previous_participant = [], 0, None
    for index, participant in enumerate(blocks["person"]):
        number = number + 1 if participant == previous_participant else 1
        previous_participant = participant
        if has_stacked_blocks and not is_stacked[index]:
            # The first of two filters that are then stacked must open its group of three.
            allowed_positions = (1,) if is_stacked[index + 2] else (1, 2)
            while number % 3 not in allowed_positions:
                number += 1
        numbers.append(number)
    return np.asarray(np.array(numbers)[pd.factorize(frame["sequence"])[0]])
