"""Read reports and choices between two hypotheses, whose evidence is an llr or an observation."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.column_spec import list_report_columns
from boundedbayes.data import Choices, Dataset, Reports, Source, read_bookbag
from boundedbayes.data.belief_columns import LOG_ODDS_COLUMNS
from boundedbayes.data.bookbag import COLUMN_NAMES, LLR_TOLERANCE
from boundedbayes.data.dataset import validate_mapped_names
from boundedbayes.data.headers import PARTICIPANT
from boundedbayes.data.hypothesis_reports import (
    has_report_columns,
    merge_first_reports,
    read_report_columns,
    reject_absent_hypotheses,
)
from boundedbayes.data.labels import (
    NO_MATCH,
    encode_design_column,
    encode_names,
    match_names,
    parse_names,
)
from boundedbayes.data.observations import (
    OBSERVATION,
    RecordedObservations,
    list_observation_columns,
    parse_observations,
)
from boundedbayes.data.sequence_preprocessing import (
    IS_PREDICTABLE_COLUMN,
    preprocess_choices,
    preprocess_reports,
)
from boundedbayes.data.tables import MISSING_MARKERS, Table, read_table
from boundedbayes.inference.finite.space import FiniteHypothesisSpace
from boundedbayes.tasks.finite_datasets import (
    apply_choice_preference,
    match_blocks,
    prefers_choices,
)
from boundedbayes.tasks.finite_sequences import EvidenceLookup, compute_log_likelihoods
from boundedbayes.tasks.recorded_sequences import DataRequest

_RESPONSE_CODES = ("first", "second")
_MIN_AGREEMENT = 0.8  # the share of rows whose llr default bags must explain, to be assumed


class _TwoHypothesisTask(Protocol):
    """The members of `FiniteTask` that this module uses."""

    @property
    def counterbalance(self) -> bool: ...

    @property
    def specifies_likelihoods(self) -> bool: ...

    def resolve_blocks(self) -> Sequence[Any]: ...

    def create_block_space(self, block: Any) -> FiniteHypothesisSpace: ...

    def get_likelihood_key(self, block: Any) -> Hashable: ...

    def parse_evidence(
        self, block: Any, observations: RecordedObservations, rows: Array
    ) -> EvidenceLookup: ...


class _BlockModel(NamedTuple):
    task: _TwoHypothesisTask
    block: Any
    space: FiniteHypothesisSpace


@dataclass(frozen=True)
class LogOddsReader:
    """Reads the data of `tasks`, which has the task of each of the request's conditions."""

    tasks: Sequence[_TwoHypothesisTask]
    request: DataRequest
    categories: Sequence[str]  # the columns of counts that may replace `observation`
    literal_names: Sequence[str]

    def read_dataset(self, source: Source | Dataset) -> Dataset:
        models = [
            [_BlockModel(task, b, task.create_block_space(b)) for b in task.resolve_blocks()]
            for task in self.tasks
        ]
        dataset, has_observations = source, False
        if not isinstance(dataset, Dataset):
            dataset, has_observations = self._read_source(dataset, models)
        if IS_PREDICTABLE_COLUMN in dataset.frame:
            return dataset
        priors = {_compute_prior_log_odds(model) for arm in models for model in arm}
        prior: float | Floats | None = priors.pop() if len(priors) == 1 else None
        has_priors = any(name in dataset.table for name in ("prior", LOG_ODDS_COLUMNS["prior"]))
        if prior is None and has_observations and not has_priors:
            rows, row_priors = dataset.frame["row"].to_numpy(), np.zeros(len(dataset.table))
            groups = self._group_rows(dataset.table, rows, models, _compute_prior_log_odds)
            for model, model_rows in groups:
                row_priors[model_rows] = _compute_prior_log_odds(model)
            prior = row_priors[rows]
        if isinstance(dataset, Reports):
            return preprocess_reports(dataset, prior, self.request.options.get("ends"))
        if isinstance(dataset, Choices):
            return preprocess_choices(dataset, prior)
        raise InputError("A task with two hypotheses is fitted to reports or choices.")

    def _read_source(self, source: Source, models: list[list[_BlockModel]]) -> tuple[Dataset, bool]:
        """The dataset, and whether its llr comes from observations."""
        options, expected_names = self.request.options, [*COLUMN_NAMES, OBSERVATION]
        hypotheses = list(dict.fromkeys(n for arm in models for m in arm for n in m.space.names))
        expected_names += [*self.categories, *list_report_columns(hypotheses)]
        validate_mapped_names(columns := options.get("columns"), expected_names)
        table = read_table(
            source, columns=columns, expect=expected_names, where=options.get("where")
        )
        saved_table, notes = table, list[str]()
        if options.get("blank") == "response" and "response" not in table:
            table = replace(table, frame=table.frame.assign(response=np.nan))
        table = apply_choice_preference(table, self.request)
        if has_report_columns(table, hypotheses) and not prefers_choices(table):
            table, notes = self._merge_report_columns(table, models, hypotheses)
        llr, llr_notes = self._resolve_llr(table, models)
        bags, first = models[0][0].space.names, options.get("first")
        if llr is not None and first is not None and match_names([str(first)], bags)[0] == 1:
            raise InputError(
                f"`first` is {first!r}, but an observation's llr favours the scenario's first "
                f"hypothesis, {bags[0]!r}. Omit `first`."
            )
        encoded_table = table
        if (codes := self._encode_responses(table, models, llr is not None)) is not None:
            frame = table.frame.assign(**{str(table.find_header("response")): codes})
            encoded_table, bags, first = replace(table, frame=frame), _RESPONSE_CODES, None
        placeholder = None if self.request.require_responses else options.get("blank", "response")
        dataset = read_bookbag(
            encoded_table,
            scale=options.get("scale"),
            bags=bags,
            first=first,
            placeholder_column=placeholder,
            compute_llr=lambda _: llr,
        )
        notes = [*dataset.notes, *notes, *llr_notes]
        return replace(dataset, table=saved_table, notes=tuple(notes)), llr is not None

    def _merge_report_columns(
        self, table: Table, models: list[list[_BlockModel]], hypotheses: Sequence[str]
    ) -> tuple[Table, list[str]]:
        """`table` with a ``report`` column in place of one for each hypothesis; and notes."""
        has_single_column = "report" in table or LOG_ODDS_COLUMNS["report"] in table
        has_all_columns = all(column in table for column in list_report_columns(hypotheses))
        if has_single_column and (
            "report" not in table or "report" in table.header_mapping or not has_all_columns
        ):
            return table, []
        reports = read_report_columns(table, hypotheses, self.request.options.get("scale"))
        shares = np.full(len(table), np.nan)
        rows = np.flatnonzero(~np.isnan(reports.probabilities[:, 0]))
        for model, block_rows in self._group_rows(table, rows, models, lambda m: (*m.space.names,)):
            reject_absent_hypotheses(table, reports, block_rows, model.space.names)
            first_index = hypotheses.index(model.space.names[0])
            shares[block_rows] = reports.compute_shares(block_rows)[:, first_index]
        notes = [] if has_single_column else list(reports.notes)
        return merge_first_reports(table, reports, shares), notes

    def _resolve_llr(
        self, table: Table, models: list[list[_BlockModel]]
    ) -> tuple[Floats | None, list[str]]:
        """The llr of each row's observation, or None to use the ``llr`` column; and notes."""
        observation_columns = list_observation_columns(table, self.categories)
        if "llr" not in table:
            self._require_columns(table, observation_columns)
            return self._compute_llr(table, models), [
                "Each llr is computed from the row's observation and the scenario."
            ]
        if not all(name in table for name in observation_columns):
            return None, []
        is_llr_preferred = "llr" in table.header_mapping or not self.request.require_responses
        if not is_llr_preferred and any(task.specifies_likelihoods for task in self.tasks):
            return self._compute_llr(table, models), []
        # The scenario may not describe this study. If it explains most rows, it must explain all.
        note = "The observations do not match the scenario's bags, so only `llr` is used."
        try:
            llr = self._compute_llr(table, models)
        except InputError:
            return None, [note]
        recorded_llr = table.parse_numbers("llr")
        is_equal = np.isclose(llr, recorded_llr, rtol=0, atol=LLR_TOLERANCE)
        is_compared = ~np.isnan(llr) & ~np.isnan(recorded_llr) & (recorded_llr != 0)
        if is_equal[is_compared].sum() >= _MIN_AGREEMENT * is_compared.sum():
            return llr, []
        return None, [note]

    def _require_columns(self, table: Table, observation_columns: Sequence[str]) -> None:
        """List all missing columns before the observations of a table without ``llr`` are read."""
        requirements: list[str | tuple[str, ...]] = [PARTICIPANT]
        if OBSERVATION in observation_columns:
            requirements.append(("llr", OBSERVATION))
        else:
            requirements += observation_columns
        if self.request.require_responses:
            requirements.append(("report", LOG_ODDS_COLUMNS["report"], "response"))
        table.require_columns(*requirements, ("trial", "prior", LOG_ODDS_COLUMNS["prior"]))

    def _compute_llr(self, table: Table, models: list[list[_BlockModel]]) -> Floats:
        observations = parse_observations(table, self.categories, self.literal_names)
        llr, rows = np.full(len(table), np.nan), np.flatnonzero(~observations.is_missing)
        for (task, block, space), block_rows in self._group_rows(
            table, rows, models, lambda model: model.task.get_likelihood_key(model.block)
        ):
            get_evidence = task.parse_evidence(block, observations, block_rows)
            first, second = compute_log_likelihoods(space, get_evidence, table, block_rows).T
            llr[block_rows] = first - second
        return llr

    def _encode_responses(
        self, table: Table, models: list[list[_BlockModel]], has_observations: bool
    ) -> Array | None:
        """Responses that name hypotheses, as `_RESPONSE_CODES`; None if `read_bookbag` can do it.

        It matches two responses regardless of case, and treats "none" as missing.
        """
        name_pairs = {tuple(model.space.names) for arm in models for model in arm}
        names = [name for pair in name_pairs for name in pair]
        keys = {name.lower() for name in names}
        has_special_names = len(keys) < len(set(names)) or not keys.isdisjoint(MISSING_MARKERS)
        if "response" not in table or not (has_observations or has_special_names):
            return None
        labels = parse_names(table, "response", names)
        is_name = match_names(labels.categories, list(set(names))) != NO_MATCH
        if not is_name.all() and not (is_name.any() and len(is_name) > 2):
            return None
        codes = np.full(len(table), "", object)
        for model, rows in self._group_rows(
            table, np.flatnonzero(labels.codes >= 0), models, lambda m: tuple(m.space.names)
        ):
            indices = encode_names(table, "response", labels, rows, model.space.names)
            codes[rows] = np.array(_RESPONSE_CODES)[indices]
        return codes

    def _group_rows(
        self,
        table: Table,
        rows: Array,
        models: list[list[_BlockModel]],
        get_key: Callable[[_BlockModel], Hashable],
    ) -> Iterator[tuple[_BlockModel, Array]]:
        """The table's `rows` by block. Design columns are read only where `get_key` differs."""
        keys = [[get_key(model) for model in arm] for arm in models]
        arm_indices: Array = np.zeros(len(rows), int)
        if any(
            arm_keys != keys[0]
            or (len(set(arm_keys)) > 1 and _get_layout(arm) != _get_layout(models[0]))
            for arm, arm_keys in zip(models, keys, strict=True)
        ):
            arm_indices = encode_design_column(table, "condition", rows, self.request.conditions)
        for arm_index in pd.unique(arm_indices).tolist():
            arm, arm_rows = models[arm_index], rows[arm_indices == arm_index]
            if len(set(keys[arm_index])) == 1:
                yield arm[0], arm_rows
                continue
            blocks, has_fixed_order = [m.block for m in arm], not arm[0].task.counterbalance
            block_indices = match_blocks(table, arm_rows, blocks, has_fixed_order=has_fixed_order)
            for block_index in pd.unique(block_indices).tolist():
                yield arm[block_index], arm_rows[block_indices == block_index]


def _get_layout(arm: Sequence[_BlockModel]) -> Hashable:
    """What `match_blocks` uses of one condition's blocks."""
    return arm[0].task.counterbalance, tuple((m.block.name, m.block.repeat) for m in arm)


def _compute_prior_log_odds(model: _BlockModel) -> float:
    with np.errstate(divide="ignore"):
        return float(np.log(model.space.prior[0] / model.space.prior[1]))
