"""Predict the rows of a table from a fitted scenario."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from boundedbayes._core.errors import InputError
from boundedbayes.data import Dataset, Source
from boundedbayes.data.hypothesis_reports import HypothesisReports
from boundedbayes.data.sequence_preprocessing import IS_PREDICTABLE_COLUMN
from boundedbayes.data.sources import MissingHeaderError
from boundedbayes.fitting.datasets import read_dataset
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.scenario import Scenario

_RESPONSE_PREFIXES = ("response", "report", "confidence")

type ParticipantValues = Mapping[str, Mapping[str, float]]
"""Each participant's estimates by dotted key. It is empty if all share the scenario's."""


def predict_table(
    scenario: Scenario,
    participant_values: ParticipantValues,
    data: Source | Dataset,
    options: Mapping[str, Any],
    *,
    inherits_columns: bool,
) -> pd.DataFrame:
    """See `Fit.predict`. With `inherits_columns`, `data` may lack the mapped responses."""
    dataset = _read_prediction_rows(scenario, data, options, inherits_columns=inherits_columns)
    columns = dict([_predict_column(scenario, participant_values, dataset)])
    if isinstance(dataset, HypothesisReports):
        for name in dataset.reports.names:
            selected = replace(dataset, predicted_name=name)
            column, predictions = _predict_column(scenario, participant_values, selected)
            columns[f"{column}_{name}"] = predictions
    return dataset.table.frame.assign(**columns)


def _read_prediction_rows(
    scenario: Scenario,
    data: Source | Dataset,
    options: Mapping[str, Any],
    *,
    inherits_columns: bool,
) -> Dataset:
    is_choice_fit = options.get("blank") == "response"
    columns = {name.lower(): header for name, header in (options.get("columns") or {}).items()}
    while True:
        try:
            return read_dataset(
                scenario,
                data,
                {**options, "columns": columns or None},
                require_responses=False,
                prefers_choices=is_choice_fit,
            )
        except MissingHeaderError as error:
            name = error.column_name
            if not (inherits_columns and name in columns and name.startswith(_RESPONSE_PREFIXES)):
                raise
            del columns[name]


def _predict_column(
    scenario: Scenario, participant_values: ParticipantValues, dataset: Dataset
) -> tuple[str, pd.Series[float]]:
    """The name of the column of predictions, and its values by row of the table."""
    likelihood = MarginalLikelihood(scenario, dataset, validate_identifiability=False)
    transforms = likelihood.transforms.items()
    coordinates = [
        [transform.encode(float(values[key])) for key, transform in transforms]
        for values in _select_parameter_values(likelihood, participant_values)
    ]
    probabilities = likelihood.predict_probabilities(np.array(coordinates, float))
    if not likelihood.strata:
        raise InputError(f"{dataset.table.name} has no row to predict. {likelihood.dataset.usage}")
    column = likelihood.strata[0].likelihood.prediction_column
    probabilities[~dataset.frame[IS_PREDICTABLE_COLUMN].to_numpy()] = np.nan
    return column, pd.Series(probabilities, dataset.frame["row"].to_numpy())


def list_participant_names(likelihood: MarginalLikelihood) -> list[str]:
    names = likelihood.dataset.frame["participant"].array[likelihood.first_row_indices]
    return [str(name) for name in names]


def _select_parameter_values(
    likelihood: MarginalLikelihood, participant_values: ParticipantValues
) -> list[Mapping[str, float]]:
    """The estimates for each participant of `likelihood`, or one set that all share."""
    if not participant_values:
        return [likelihood.specified_values]
    names = list_participant_names(likelihood)
    if unknown_names := [name for name in names if name not in participant_values]:
        raise InputError(
            f"Participant {unknown_names[0]} was not among those fitted separately. "
            "To predict new participants, use a pooled or hierarchical fit."
        )
    return [participant_values[name] for name in names]
