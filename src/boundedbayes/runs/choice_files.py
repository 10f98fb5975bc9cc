"""Files of choices and ratings whose evidence is an llr or an observation, or is not recorded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.data import Dataset, Source
from boundedbayes.data.dataset import build_sorted_frame, reject_duplicate_rows
from boundedbayes.data.headers import PARTICIPANT
from boundedbayes.data.labels import NO_MATCH, encode_design_column, match_names, parse_names
from boundedbayes.data.observations import OBSERVATION
from boundedbayes.data.probability_scales import read_responses
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.data.tables import MissingColumnError, Table
from boundedbayes.learners.settings import Learner
from boundedbayes.responses.measures import MEASURES, compute_measures
from boundedbayes.rules.bound_rule import BoundRule
from boundedbayes.scenario import Scenario
from boundedbayes.scenario.design import Arm
from boundedbayes.tasks.recorded_sequences import NO_ROW, DataRequest

_OTHER_LAYOUTS = (
    "Those columns are for urn data. The concept task has `block`, `trial`, `concept`, `show`, "
    "`passed` and `test` in place of the evidence. Calibration and the ROC area need only "
    "`participant`, `confidence`, and either `correct` or `truth` and `response`."
)
_NO_EVIDENCE_NOTE = (
    "The table has no `llr` or `observation`, so the ideal learner's predictors are undefined."
)


@dataclass(frozen=True)
class ChoiceFile:
    """A file's rows, and the ideal learner's scores of them.

    `dataset.frame` has ``confidence`` (0–100), and `scores` has a row for each of its rows: the
    measures of a single trial, and ``ideal_correct``. What the file does not determine is NaN.
    """

    dataset: Dataset
    scores: pd.DataFrame


def read_choice_file(
    source: Source,
    table: Table,
    scenario: Scenario,
    options: Mapping[str, Any],
    *,
    is_default: bool,
) -> ChoiceFile:
    """Read and score `source`, whose rows are `table`. `is_default` if no scenario was given."""
    has_outcomes = "correct" in table or ("truth" in table and "response" in table)
    if is_default and "llr" not in table:
        if OBSERVATION in table:
            raise InputError(
                f"{table.name} has `observation` and no `llr`, so its likelihoods are unknown. "
                "Name a scenario with the study's bags, as `scenario` (--scenario)."
            )
        if not has_outcomes:
            raise _create_layout_error(table)
        dataset, scores, names = *_read_outcomes(table), []
    else:
        arms = scenario.list_arms()
        missing = [(name,) for name in ("response", "confidence") if name not in table]
        try:
            dataset = _read_choices(source, arms, options, table.find_header("response"))
        except MissingColumnError as error:
            others = [names for names in error.missing if "response" not in names]
            raise MissingColumnError(table, [*others, *missing]) from None
        table.require_columns(*missing)
        scores = _score_choices(dataset, arms)
        names = [n for arm in arms for n in arm.task.list_category_names().get("response", ())]
    table, rows = dataset.table, dataset.frame["row"].to_numpy()
    ratings = read_responses(table, "confidence", options.get("scale"))
    is_correct = _parse_correctness(table, names)[rows]
    scores["correct"] = np.where(dataset.usable, is_correct, np.nan)
    probability = scores["response_probability"]
    true_probability = probability.where(is_correct == 1, 1 - probability)
    if (scores.pop("outcome_count") > 2).any():
        true_probability = probability.where(is_correct == 1)
        if true_header := table.find_header("truth"):
            true_choices = _read_choices(source, arms, options, true_header)
            true_probability = _score_choices(true_choices, arms)["response_probability"]
    is_known = ~np.isnan(is_correct) & ("truth" in table or true_probability.notna().all())
    scores["ideal_correct"] = true_probability.where(is_known, scores["ideal_correct"])
    frame = dataset.frame.assign(confidence=np.round(100 * ratings.probabilities, 10)[rows])
    return ChoiceFile(replace(dataset, frame=frame, notes=(*dataset.notes, ratings.note)), scores)


def _create_layout_error(table: Table) -> InputError:
    requirements = [
        (PARTICIPANT,),
        ("trial", "prior"),
        ("llr", OBSERVATION),
        ("response",),
        ("confidence",),
    ]
    missing = [names for names in requirements if not any(name in table for name in names)]
    return InputError(f"{MissingColumnError(table, missing)} {_OTHER_LAYOUTS}")


def _read_outcomes(table: Table) -> tuple[Dataset, pd.DataFrame]:
    """The rows of a table without evidence, and their undefined scores."""
    table.require_columns(PARTICIPANT, "confidence")
    has_outcome = ~np.isnan(_parse_correctness(table, []))
    frame, usage = build_sorted_frame(table, {}, has_data=has_outcome)
    reject_duplicate_rows(table, frame)
    usage, usable = usage.exclude_rows({"with no response or outcome": ~has_outcome[frame["row"]]})
    frame[IS_PREDICTABLE_COLUMN] = usable
    dataset = Dataset(frame, usable, usage, table, (*table.notes, _NO_EVIDENCE_NOTE))
    return dataset, pd.DataFrame(_allocate_scores(len(frame)))


def _read_choices(
    source: Source, arms: Sequence[Arm], options: Mapping[str, Any], response_header: str | None
) -> Dataset:
    """The task's dataset. Mapping ``response`` selects the choices of a table with reports."""
    columns = {name.lower(): header for name, header in options.get("columns", {}).items()}
    if response_header:
        options = {**options, "columns": columns | {"response": response_header}}
    request = DataRequest(options, True, False, [arm.condition or "" for arm in arms])
    return arms[0].task.read_dataset(source, [arm.task for arm in arms], request)


def _allocate_scores(row_count: int) -> dict[str, Floats]:
    names = (*MEASURES, "ideal_correct", "outcome_count")
    return {name: np.full(row_count, np.nan) for name in names}


def _score_choices(dataset: Dataset, arms: Sequence[Arm]) -> pd.DataFrame:
    """The measures of each usable row, from the ideal learner's predictive.

    ``ideal_correct`` is its expected accuracy when it samples from that predictive.
    """
    scores, learner = _allocate_scores(len(dataset.frame)), Learner()
    for arm, is_in_arm in _split_by_task(dataset, arms):
        is_predictable = dataset.frame[IS_PREDICTABLE_COLUMN] & is_in_arm
        frame = dataset.frame.assign(**{IS_PREDICTABLE_COLUMN: is_predictable})
        for batch in arm.task.batch_sequences(replace(dataset, frame=frame)):
            state = batch.create_belief_state(learner, len(batch.rows))
            for position in range(batch.rows.shape[1]):
                sequences = np.flatnonzero(batch.rows[:, position] != NO_ROW)
                rule = BoundRule(learner.update_rule, ParameterValues(len(sequences), {}))
                predictive = batch.advance_beliefs(state, position, sequences, rule, "predictive")
                choices = batch.match_choices(position, sequences, predictive)
                columns = compute_measures(choices.predictive, choices.responses)
                columns["ideal_correct"] = (choices.predictive**2).sum(axis=1)
                columns["outcome_count"] = np.full(len(choices.rows), predictive.shape[1])
                is_scored = dataset.usable[choices.rows] & is_in_arm[choices.rows]
                for name in scores.keys() & columns.keys():
                    scores[name][choices.rows[is_scored]] = columns[name][is_scored]
    return pd.DataFrame(scores)


def _split_by_task(dataset: Dataset, arms: Sequence[Arm]) -> list[tuple[Arm, Bools]]:
    """Each arm and the mask of its rows, or only the first arm if all have the same task."""
    rows = dataset.frame["row"].to_numpy()
    if all(arm.task == arms[0].task for arm in arms):
        return [(arms[0], np.ones(len(rows), bool))]
    names = [arm.condition or "" for arm in arms]
    indices = encode_design_column(dataset.table, "condition", rows, names)
    return [(arm, indices == index) for index, arm in enumerate(arms)]


def _parse_correctness(table: Table, hypothesis_names: Sequence[str]) -> Floats:
    """1, 0 or NaN for each row: ``correct``, or else whether ``response`` equals ``truth``."""
    if "correct" in table:
        return table.parse_booleans("correct")
    if "truth" not in table:
        return np.full(len(table), np.nan)
    responses, truths = (parse_names(table, n, hypothesis_names) for n in ("response", "truth"))
    names = list(dict.fromkeys(hypothesis_names))
    if (match_names(responses.categories, names) == NO_MATCH).any():
        names = list({label.casefold(): label for label in responses.categories}.values())
    response_indices, true_indices = (
        np.append(match_names(labels.categories, names), np.nan)[labels.codes]
        for labels in (responses, truths)
    )
    reason = "which is not one of the responses. Code both alike, or add a `correct` column."
    table.reject_rows(true_indices == NO_MATCH, "truth", reason)
    is_missing = np.isnan(response_indices + true_indices)
    return np.where(is_missing, np.nan, response_indices == true_indices)
