"""The concept task's stimuli, read from a table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from boundedbayes import lot
from boundedbayes._core.array_types import Array, Bools, Ints
from boundedbayes._core.errors import InputError
from boundedbayes.data.ratings import parse_concept_name
from boundedbayes.tasks.concept.schema import ConceptBlock
from boundedbayes.tasks.concept.stimuli import ConceptStimuli
from boundedbayes.tasks.recorded_stimuli import ABSENT, ReplayCursor


class ListColumn:
    """A column of lists in text, such as "1 0 1", with each distinct one parsed once."""

    def __init__(self, column: pd.Series[Any], separator: str, parse: Callable[[str], int]) -> None:
        self.codes, texts = column.cat.codes.to_numpy(), column.cat.categories
        self.lengths = (texts.str.count(separator) + (texts != "")).to_numpy()
        words = separator.join(text for text in texts if text).split(separator)
        word_codes, distinct = pd.factorize(np.array(words if self.lengths.any() else [], object))
        self.values = np.zeros((len(texts), self.lengths.max()), np.int32)
        is_filled = np.arange(self.values.shape[1]) < self.lengths[:, None]
        self.values[is_filled] = np.array([parse(word) for word in distinct], np.int32)[word_codes]
        self._name = column.name

    def take_rows(self, rows: Array) -> Ints:
        """The lists of these rows, which are shown together. An ABSENT row gets zeros."""
        is_present = rows != ABSENT
        lengths = np.unique(self.lengths[self.codes[rows[is_present]]])
        if len(lengths) > 1:
            raise InputError(
                f"`{self._name}` has {lengths[0]} items for some participants and {lengths[-1]} "
                "for others on the same trial. Replay those groups separately."
            )
        width = lengths[0] if len(lengths) else 1
        return np.asarray(self.values[self.codes[rows], :width] * is_present[:, None])


class DecodedStimuli:
    """The concept task's stimuli table, as numbers."""

    def __init__(self, table: pd.DataFrame, domain: lot.Domain) -> None:
        self.domain = domain
        self.concept_names = list(table["concept"].cat.categories)
        self.concept = table["concept"].cat.codes.to_numpy()
        self.show = ListColumn(table["show"], ", ", domain.item_number)
        self.passed = ListColumn(table["passed"], " ", int)
        self.test = ListColumn(table["test"], ", ", domain.item_number)
        self.truth = table["truth"].to_numpy(np.int32)

    def has_wrong_labels(self) -> bool:
        """Whether any label differs from its concept's, where that is a known program."""
        programs = [parse_concept_name(name, self.domain) for name in self.concept_names]
        rows, _ = _find_distinct_rows([self.concept, self.show.codes, self.passed.codes])
        rows = rows[np.array([program is not None for program in programs])[self.concept[rows]]]
        unknown = np.zeros(self.domain.stimulus_type_count, bool)
        truth_tables = np.array([unknown if p is None else p.truth_table for p in programs])
        show, passed = self.show.codes[rows], self.passed.codes[rows]
        labels = truth_tables[self.concept[rows, None], self.domain.kinds(self.show.values[show])]
        is_shown = np.arange(labels.shape[1]) < self.show.lengths[show, None]
        return bool((is_shown & (labels != self.passed.values[passed])).any())


class RecordedConceptSource:
    """A `ConceptSource` that reads the cursor's rows. Equal sequences stay shared."""

    def __init__(self, decoded: DecodedStimuli, cursor: ReplayCursor) -> None:
        self._decoded, self._cursor, self.concept_names = decoded, cursor, decoded.concept_names

    def begin_block(self, block: ConceptBlock, number: int) -> None:
        self._sequence: Ints = np.zeros(len(self._cursor.rows), np.int32)
        # One example that each sequence has seen.
        self._seen_type: Array = np.zeros(1, np.int32)
        self._seen_label: Array = np.zeros(1, bool)

    def apply_event(self, changes: Mapping[str, Any], selected: Bools) -> None:
        """The table already holds what events did."""

    def generate_stimuli(self, trial: int) -> ConceptStimuli:
        decoded, rows = self._decoded, self._cursor.rows
        lists = decoded.show, decoded.passed, decoded.test
        columns = [decoded.concept, *(column.codes for column in lists), decoded.truth]
        agents, sequence = _find_distinct_rows(
            [self._sequence, rows == ABSENT, *(column[rows] for column in columns)]
        )
        parents, rows = self._sequence[agents], rows[agents]
        show = decoded.domain.kinds(decoded.show.take_rows(rows))
        test = decoded.domain.kinds(decoded.test.take_rows(rows))
        passed = decoded.passed.take_rows(rows).astype(bool)
        # Agents who have left see an old example again, which cannot contradict the others.
        self._seen_type, self._seen_label = self._seen_type[parents], self._seen_label[parents]
        has_left = rows == ABSENT
        show[has_left] = self._seen_type[has_left, None]
        passed[has_left] = self._seen_label[has_left, None]
        if show.size:
            self._seen_type, self._seen_label = show[:, 0], passed[:, 0]
        self._sequence = sequence
        concept, truth = decoded.concept[rows].astype(np.int32), decoded.truth[rows]
        return ConceptStimuli(
            decoded.domain, self.concept_names, sequence, concept, show, passed, test, truth
        )


def _find_distinct_rows(columns: Sequence[Array]) -> tuple[Array, Ints]:
    """A row of each distinct combination of these codes, and each row's index among those."""
    keys, key_limit = np.zeros(len(columns[0]), np.int64), 1
    for codes in columns:
        code_limit = int(codes.max()) + 1
        if key_limit * code_limit >= 2**63:
            keys, key_limit = pd.factorize(keys)[0], len(keys)
        keys *= code_limit
        keys += codes
        key_limit *= code_limit
    inverse, distinct = pd.factorize(keys)
    representatives = np.empty(len(distinct), np.intp)
    representatives[inverse] = np.arange(len(inverse))
    return representatives, inverse.astype(np.int32)
