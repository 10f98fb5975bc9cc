"""Match a scenario's cohorts, conditions and block types to the rows of a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.data import Dataset
from boundedbayes.data.block_types import STACKED_BLOCK
from boundedbayes.data.dataset import describe_trial
from boundedbayes.data.labels import NO_MATCH, encode_design_labels, match_names
from boundedbayes.fitting.covariate_validation import reject_covariate_outliers
from boundedbayes.fitting.likelihood import Likelihood
from boundedbayes.fitting.likelihood_selection import create_likelihood
from boundedbayes.fitting.linear_predictors import LinearPredictor, list_required_covariates
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.confidence import STOP_AT
from boundedbayes.rules import FORGETTING
from boundedbayes.scenario import Scenario
from boundedbayes.scenario.design import Arm
from boundedbayes.tasks import Task

_IS_COMPLETE_COLUMN = "_complete"


@dataclass(frozen=True)
class Stratum:
    """The rows that share one learner specification."""

    cohort: Cohort
    likelihood: Likelihood
    predictors: dict[str, LinearPredictor]  # by parameter name
    row_indices: Array  # into the frame of the whole dataset
    participant_indices: Array  # of each segment; ascending
    covariates: dict[str, Floats]  # of each segment
    arm_index: int  # in `Scenario.list_arms`
    dataset: Dataset  # these rows alone
    segment_offsets: Array  # into `dataset.frame`

    @property
    def segment_count(self) -> int:
        return len(self.participant_indices)

    @cached_property
    def first_segment_indices(self) -> Array:
        """The index of each participant's first segment."""
        return np.flatnonzero(np.diff(self.participant_indices, prepend=-1))


class _StratumSpec(NamedTuple):
    arm_index: int
    task: Task[Any]
    cohort: Cohort
    parameter_keys: dict[str, str]  # the dotted key of each specified parameter
    row_mask: Bools

    @property
    def covariate_names(self) -> list[str]:
        quantities = self.cohort.specified_parameters.values()
        return [name for quantity in quantities for name in list_required_covariates(quantity)]


def stratify_dataset(scenario: Scenario, dataset: Dataset) -> tuple[Dataset, list[Stratum]]:
    """The dataset with rows that lack a covariate marked unusable, and its strata."""
    _validate_scenario_settings(scenario)
    specs = list(_iterate_stratum_specs(scenario, dataset))
    covariates = {
        name: _read_covariate(dataset, name) for spec in specs for name in spec.covariate_names
    }
    dataset, is_complete = _exclude_incomplete_rows(dataset, specs, covariates)
    strata = []
    for spec in specs:
        row_indices = np.flatnonzero(spec.row_mask & is_complete)
        if len(row_indices):
            strata.append(_create_stratum(dataset, spec, row_indices, covariates))
    return dataset, strata


def list_required_columns(scenario: Scenario) -> list[str]:
    """The design columns and covariates that `stratify_dataset` reads."""
    arms = _list_distinct_arms(scenario)
    cohorts = [cohort for arm in arms for cohort in arm.cohorts]
    quantities = [q for cohort in cohorts for q in cohort.specified_parameters.values()]
    block_quantities = [
        quantity
        for arm in arms
        for block in arm.task.resolve_blocks()
        if block.set and block.name
        for quantity in block.set.specified_parameters.values()
    ]
    is_required = {
        "condition": len(arms) > 1,
        "cohort": len(scenario.population) > 1,
        "block_type": bool(block_quantities),
    }
    names = [name for q in (*quantities, *block_quantities) for name in list_required_covariates(q)]
    return list(dict.fromkeys([*filter(is_required.get, is_required), *names]))


def validate_covariates(scenario: Scenario, dataset: Dataset, *, codes_only: bool) -> None:
    """Raise for an outlier among the values of a covariate that one cohort's parameters use."""
    row_masks: dict[tuple[str, str], Bools] = {}
    for spec in _iterate_stratum_specs(scenario, dataset):
        for name in spec.covariate_names:
            key = spec.cohort.cohort, name
            row_masks[key] = spec.row_mask | row_masks.get(key, False)
    for (_, name), row_mask in row_masks.items():
        values, participants = _read_covariate(dataset, name), get_participant_indices(dataset)
        reject_covariate_outliers(
            dataset, name, values, participants, row_mask, codes_only=codes_only
        )


def get_participant_indices(dataset: Dataset) -> Array:
    """Each row's independent sampling unit: its participant or, for counts, its sequence."""
    return dataset.frame["person" if "participant" in dataset.frame else "sequence"].to_numpy()


def _exclude_incomplete_rows(
    dataset: Dataset, specs: list[_StratumSpec], covariates: dict[str, Floats]
) -> tuple[Dataset, Bools]:
    """The dataset with updated row usage, and the mask of rows that have every covariate."""
    # Rows that one candidate model excluded are also excluded from the others.
    all_rows = np.ones(len(dataset.frame), bool)
    is_complete = np.array(dataset.frame.get(_IS_COMPLETE_COLUMN, all_rows))
    for spec in specs:
        for name in spec.covariate_names:
            is_missing = spec.row_mask & np.isnan(covariates[name])
            if not is_missing.any():
                continue
            if "trial" in dataset.frame:  # a sequence is included or excluded whole
                sequences = dataset.frame["sequence"].to_numpy()
                is_missing = np.isin(sequences, sequences[is_missing])
            usage, _ = dataset.usage.exclude_rows({f"with no {name}": is_missing & dataset.usable})
            is_complete = is_complete & ~is_missing
            frame = dataset.frame.assign(**{_IS_COMPLETE_COLUMN: is_complete})
            usable = dataset.usable & is_complete
            dataset = replace(dataset, frame=frame, usable=usable, usage=usage)
    return dataset, is_complete


def _create_stratum(
    dataset: Dataset,
    spec: _StratumSpec,
    row_indices: Array,
    covariates: dict[str, Floats],
) -> Stratum:
    row_covariates = {name: covariates[name][row_indices] for name in spec.covariate_names}
    covariate_changes = {
        name: np.diff(values, prepend=np.nan) != 0 for name, values in row_covariates.items()
    }
    stratum_changes = {"cohort, condition or block type": np.diff(row_indices, prepend=-2) > 1}
    _validate_constant_within_blocks(dataset, row_indices, stratum_changes | covariate_changes)
    participant_indices = get_participant_indices(dataset)[row_indices]
    is_new_participant = np.diff(participant_indices, prepend=-1) != 0
    starts = np.flatnonzero(np.any([is_new_participant, *covariate_changes.values()], axis=0))
    segment_covariates = {name: values[starts] for name, values in row_covariates.items()}
    # A likelihood infers the node count from the values, so it needs at least one parameter.
    quantities = spec.cohort.specified_parameters or {FORGETTING.name: 0.0}
    predictors = {
        name: LinearPredictor(
            spec.cohort.parameter_specs[name],
            spec.parameter_keys.get(name, name),
            quantity,
            segment_covariates,
        )
        for name, quantity in quantities.items()
    }
    segment_offsets = np.append(starts, len(row_indices))
    stratum_dataset = select_rows(dataset, row_indices)
    likelihood = create_likelihood(spec.task, spec.cohort, stratum_dataset, segment_offsets)
    return Stratum(
        spec.cohort,
        likelihood,
        predictors,
        row_indices,
        participant_indices[starts],
        segment_covariates,
        spec.arm_index,
        stratum_dataset,
        segment_offsets,
    )


def _validate_scenario_settings(scenario: Scenario) -> None:
    unsupported_settings = {
        "network": scenario.network,
        "hooks": scenario.hooks,
        "events": any(event.parameter_names for event in scenario.events),
        "agent_class": any(cohort.agent_class for cohort in scenario.population),
    }
    hints = {"events": " Parameters that hold for a block, under a block's `set`, can be fitted."}
    for key, is_used in unsupported_settings.items():
        if is_used:
            raise InputError(
                f"The likelihood does not support the scenario's `{key}`. "
                f"Fit a scenario without it.{hints.get(key, '')}"
            )


def _list_distinct_arms(scenario: Scenario) -> list[Arm]:
    """Every arm, or only the first if no condition changes the task or a parameter."""
    conditions = scenario.conditions.values()
    has_changes = any(condition.task or condition.set.get_specified() for condition in conditions)
    return scenario.list_arms()[: None if has_changes else 1]


def _iterate_stratum_specs(scenario: Scenario, dataset: Dataset) -> Iterator[_StratumSpec]:
    arms = _list_distinct_arms(scenario)
    arm_masks = _match_rows(dataset, "condition", [arm.condition or "" for arm in arms])
    cohort_masks = _match_rows(dataset, "cohort", [cohort.cohort for cohort in scenario.population])
    for arm_index, (arm, arm_mask) in enumerate(zip(arms, arm_masks, strict=True)):
        condition = scenario.conditions.get(arm.condition or "")
        overrides_blocks = condition and "blocks" in condition.task
        task_key = f"conditions.{arm.condition}.task" if overrides_blocks else "task"
        for index, (cohort, cohort_mask) in enumerate(zip(arm.cohorts, cohort_masks, strict=True)):
            if STOP_AT.name in cohort.specified_parameters:
                raise InputError(
                    "The likelihood does not model when participants stop. Omit `stop_at`, and "
                    "the fit conditions on the number of trials."
                )
            keys = {
                name: f"population.{index}.{cohort.get_parameter_key(name)}"
                for name in cohort.specified_parameters
            }
            if condition:
                changes, prefix = condition.set, f"conditions.{arm.condition}.set"
                keys |= {
                    n: f"{prefix}.{changes.get_parameter_key(n)}"
                    for n in changes.specified_parameters
                }
            spec = _StratumSpec(arm_index, arm.task, cohort, keys, arm_mask & cohort_mask)
            yield from _split_by_block_type(dataset, spec, task_key)


def _split_by_block_type(
    dataset: Dataset, spec: _StratumSpec, task_key: str
) -> Iterator[_StratumSpec]:
    """One specification per block that overrides parameters, then one for the remaining rows."""
    remaining_mask = spec.row_mask
    for block_index, block in enumerate(spec.task.resolve_blocks()):
        if not (block.set and block.set.specified_parameters):
            continue
        block_key = f"{task_key}.blocks.{block_index}"
        if block.name is None:
            raise InputError(
                f"{block_key} sets parameters, so it needs a `name` to match the data's "
                "`block_type` column."
            )
        block_mask = _match_block_type(dataset, spec, block.name)
        keys = spec.parameter_keys | {
            name: f"{block_key}.set.{name}" for name in block.set.specified_parameters
        }
        cohort = spec.cohort.model_copy(update=block.set.specified_parameters)
        yield _StratumSpec(spec.arm_index, spec.task, cohort, keys, remaining_mask & block_mask)
        remaining_mask = remaining_mask & ~block_mask
    yield spec._replace(row_mask=remaining_mask)


def _match_block_type(dataset: Dataset, spec: _StratumSpec, name: str) -> Bools:
    """The mask of rows whose ``block_type`` is `name`."""
    blocks, labels = spec.task.resolve_blocks(), _read_labels(dataset, "block_type")
    names = list(dict.fromkeys([*(block.name or "" for block in blocks), STACKED_BLOCK]))
    texts = [*map(str, labels.categories), ""]  # a missing label has the code -1
    indices = match_names(texts, names)[labels.codes]
    is_invalid = spec.row_mask & (indices == NO_MATCH)
    # Unless the scenario names its blocks without a `set`, any other label refers to those.
    if not all(block.name for block in blocks) or all(block.set for block in blocks):
        keys = {block.name.casefold() for block in blocks if block.name}
        is_invalid &= np.array([text.casefold() in keys for text in texts])[labels.codes]
    rows = dataset.frame["row"].to_numpy()[is_invalid]
    encode_design_labels(dataset.table, "block_type", labels[is_invalid], rows, names[:-1])
    return np.asarray(indices == names.index(name))


def _read_labels(dataset: Dataset, column: str) -> pd.Categorical[str]:
    return pd.Categorical(dataset.get_column(column))


def _match_rows(dataset: Dataset, column: str, names: list[str]) -> list[Bools]:
    """The row mask of each of `names` in `column`. A single name matches every row."""
    if len(names) == 1:
        return [np.ones(len(dataset.frame), bool)]
    labels, rows = _read_labels(dataset, column), dataset.frame["row"].to_numpy()
    indices = encode_design_labels(dataset.table, column, labels, rows, names)
    return [indices == index for index in range(len(names))]


def _read_covariate(dataset: Dataset, name: str) -> Floats:
    column = dataset.frame[name] if name in dataset.frame else dataset.get_column(name)
    if not pd.api.types.is_numeric_dtype(column) or np.isinf(column).any():
        numbers = pd.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce")
        index = int((column.notna() & ~np.isfinite(numbers)).argmax())
        dataset.table.raise_row_error(
            dataset.frame["row"].iloc[index],
            f"{name} is {str(column.iloc[index])!r}, but the covariate must hold finite numbers. "
            "Correct it, or leave it empty. Code a group as 0 and 1.",
        )
    return column.to_numpy(float, na_value=np.nan)


def select_rows(dataset: Dataset, row_indices: Array) -> Dataset:
    """These rows of the frame, with their participants and sequences renumbered."""
    if len(row_indices) == len(dataset.frame):
        return dataset
    frame = dataset.frame.take(row_indices).reset_index(drop=True)
    for name in {"person", "sequence", "group"}.intersection(frame):
        frame[name], _ = pd.factorize(frame[name])
    return replace(dataset, frame=frame, usable=dataset.usable[row_indices])


def _validate_constant_within_blocks(
    dataset: Dataset, row_indices: Array, change_masks: dict[str, Bools]
) -> None:
    if "trial" not in dataset.frame:
        return
    if row_indices[0] == 0 and not any(mask[1:].any() for mask in change_masks.values()):
        return
    continues_block = (np.diff(dataset.frame["sequence"].to_numpy(), prepend=-1) == 0)[row_indices]
    for name, change_mask in change_masks.items():
        if (is_invalid := change_mask & continues_block).any():
            row_index = int(row_indices[is_invalid.argmax()])
            dataset.table.raise_row_error(
                dataset.frame["row"].iloc[row_index],
                f"{name} changes within a block, at {describe_trial(dataset.frame, row_index)}. "
                "Correct it, or distinguish visits and blocks with `wave` and `block` columns.",
            )
