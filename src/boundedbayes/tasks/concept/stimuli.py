"""The concept task's stimuli: each agent's concepts, items and labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from boundedbayes import lot
from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes._core.array_types import Array, Bools, Floats, Ints
from boundedbayes._core.random_streams import derive_stream, draw_uniform_rows, draw_uniforms
from boundedbayes.data.block_types import STACKED_BLOCK
from boundedbayes.tasks.concept.schema import ConceptBlock
from boundedbayes.tasks.trial_runner import CategoricalColumn

STIMULUS_COLUMNS = ("concept", "show", "passed", "test", "truth")


@dataclass(frozen=True)
class ConceptTable:
    """Concepts in their printed form, their truth tables, and the index of each spelling."""

    domain: lot.Domain
    names: Sequence[str]
    truth_tables: Bools
    indices: dict[str, int]

    def conjoin_pairs(self, first: Ints, second: Ints) -> tuple[ConceptTable, Ints]:
        """The distinct pairs among these concepts, as conjunctions, and each pair's index."""
        count = len(self.names)
        codes, inverse = np.unique(first.astype(np.int64) * count + second, return_inverse=True)
        left, right = (indices.tolist() for indices in np.divmod(codes, count))
        names = [f"(and {self.names[a]} {self.names[b]})" for a, b in zip(left, right, strict=True)]
        truth_tables = self.truth_tables[left] & self.truth_tables[right]
        return ConceptTable(self.domain, names, truth_tables, {}), inverse.astype(np.int32)


@lru_cache(maxsize=16)
def build_concept_table(domain: lot.Domain, texts: Iterable[str]) -> ConceptTable:
    programs = {text: lot.parse(text, domain) for text in texts}
    distinct = {str(program): program for program in programs.values()}
    index_by_name = {name: index for index, name in enumerate(distinct)}
    indices = {text: index_by_name[str(program)] for text, program in programs.items()}
    truth_tables = np.array([program.truth_table for program in distinct.values()])
    return ConceptTable(domain, list(distinct), truth_tables, indices)


def pack_bits(bits: Bools) -> Ints:
    """Each row as an integer, with slot 0 as bit 0."""
    return np.asarray(bits @ (1 << np.arange(bits.shape[-1])), np.int32)


@dataclass(frozen=True)
class ConceptStimuli:
    """One trial's items. All arrays but `sequence` have a row per sequence of stimuli."""

    domain: lot.Domain
    concept_names: Sequence[str]
    sequence: Ints
    concept: Ints
    show: Ints
    passed: Bools
    test: Ints
    truth: Ints

    def get_columns(self, rows: slice) -> dict[str, Array | CategoricalColumn]:
        sequences, inverse = np.unique(self.sequence[rows], return_inverse=True)
        items = np.array(self.domain.items, object)

        def join_words(words: Array, separator: str) -> CategoricalColumn:
            return CategoricalColumn(inverse, [separator.join(row) for row in words.tolist()])

        return {
            "concept": CategoricalColumn(self.concept[sequences][inverse], self.concept_names),
            "show": join_words(items[self.show[sequences] % len(items)], ", "),
            "passed": join_words(np.where(self.passed[sequences], "1", "0"), " "),
            "test": join_words(items[self.test[sequences] % len(items)], ", "),
            "truth": self.truth[sequences][inverse],
        }


class ConceptSource(Protocol):
    """Where a group's stimuli come from: random numbers, or a recorded table."""

    @property
    def concept_names(self) -> Sequence[str]:
        """The names behind this block's concept indices."""

    def begin_block(self, block: ConceptBlock, number: int) -> None: ...

    def apply_event(self, changes: Mapping[str, Any], selected: Bools) -> None: ...

    def generate_stimuli(self, trial: int) -> ConceptStimuli: ...


class StimulusDesign(NamedTuple):
    """The task's keys that decide which concepts and items are drawn."""

    pool: Sequence[str]
    is_listed_order: bool
    has_common_order: bool
    is_shared: bool
    is_shuffled: bool
    is_stacked: bool
    has_feedback: bool
    group_size: int
    example_count: int


class GeneratedConceptSource:
    """The concepts and items of a group's agents, block after block.

    Agents who see the same items and labels share a *sequence*, which belief states exploit.
    """

    def __init__(self, design: StimulusDesign, table: ConceptTable, agents: AgentKeys) -> None:
        self._design, self._agents = design, agents
        self._table = self._single_concepts = table
        self._recent_concepts: list[Ints] = []  # each agent's, in the last two blocks
        self._pool = np.array([table.indices[text] for text in design.pool], np.int32)
        self._draw_count = 0
        self._drawn_ranks: list[Ints] = []
        self._concept = self._sequence = np.zeros(0, np.int32)
        self._event_error_rates: Floats | None = None  # per agent; NaN where no event has set it

    @property
    def concept_names(self) -> Sequence[str]:
        return self._table.names

    def begin_block(self, block: ConceptBlock, number: int) -> None:
        if self._design.is_stacked and number != 1:
            self._recent_concepts = [*self._recent_concepts[-1:], self._concept[self._sequence]]
        self._block, self._block_number, self._table = block, number, self._single_concepts
        if block.is_interlude:
            self._table, concept = self._single_concepts.conjoin_pairs(*self._recent_concepts)
        elif block.concept is None:
            concept = self._pool[self._draw_pool_index()]
        else:
            concept = np.array([self._table.indices[block.concept]], np.int32)
        concept = np.broadcast_to(concept, len(self._agents))
        if self._design.is_shared:
            is_used = np.bincount(concept) > 0
            self._sequence = (np.cumsum(is_used, dtype=np.int32) - 1)[concept]
            self._concept = np.flatnonzero(is_used).astype(np.int32)
            names = [self._table.names[index] for index in self._concept.tolist()]
            labels = [STACKED_BLOCK] if block.is_interlude else []
            self._keys = np.concatenate([self._agents.derive_common_key(n, *labels) for n in names])
        else:
            self._sequence = np.arange(len(concept), dtype=np.int32)
            self._concept, self._keys = concept, self._agents.get_keys()
        self._error_rates = np.full(len(self._keys), block.label_errors or 0.0)
        if self._event_error_rates is not None:
            self._split_sequences(self._concept[self._sequence])

    def apply_event(self, changes: Mapping[str, Any], selected: Bools) -> None:
        concept = self._concept[self._sequence]
        if "concept" in changes:
            concept = np.where(selected, self._table.indices[changes["concept"]], concept)
        if "label_errors" in changes:
            previous = np.nan if self._event_error_rates is None else self._event_error_rates
            self._event_error_rates = np.where(selected, changes["label_errors"], previous)
        self._split_sequences(concept)

    def generate_stimuli(self, trial: int) -> ConceptStimuli:
        design, domain, sequence_count = self._design, self._table.domain, len(self._keys)
        scripted = self._block.script[trial - 1] if self._block.script else None
        if scripted:
            show = test = np.tile(domain.group(scripted.show), (sequence_count, 1))
            if not design.has_feedback:
                test = np.tile(domain.group(scripted.test or ()), (sequence_count, 1))
        else:
            show = test = domain.kinds(self._draw_items("show", trial, design.example_count))
            if self._block.is_interlude and trial == 1:
                show = show[:, :0]
            if not design.has_feedback:
                test = domain.kinds(self._draw_items("test", trial, design.group_size))
        truth_tables, concept = self._table.truth_tables, self._concept[:, None]
        passed = truth_tables[concept, show]
        if scripted and scripted.passed is not None:
            passed[:] = scripted.passed
        if self._error_rates.any():
            uniform_draws = self._draw_uniforms("label errors", trial, show.shape[1])
            passed ^= uniform_draws < self._error_rates[:, None]
        truth = pack_bits(truth_tables[concept, test])
        return ConceptStimuli(
            domain, self._table.names, self._sequence, self._concept, show, passed, test, truth
        )

    def _draw_pool_index(self) -> Ints:
        """Draw without replacement, and start again when every concept has been used."""
        position = self._draw_count % len(self._pool)
        self._draw_count += 1
        if self._design.is_listed_order:
            return np.array([position], np.int32)
        agents = self._agents
        keys = agents.derive_common_key() if self._design.has_common_order else agents.get_keys()
        uniform_draws = draw_uniforms(keys, derive_stream("concept", self._draw_count))
        rank = (uniform_draws * (len(self._pool) - position)).astype(np.int32)
        drawn = self._drawn_ranks = self._drawn_ranks[:position]
        # Each agent's earlier ranks are sorted: step over those, then insert the new one in order.
        for earlier in drawn:
            rank += rank >= earlier
        carried = rank
        for index, earlier in enumerate(drawn):
            drawn[index], carried = np.minimum(earlier, carried), np.maximum(earlier, carried)
        drawn.append(carried)
        return rank

    def _split_sequences(self, concept: Array) -> None:
        """Renumber the sequences, so that each has one concept and one error rate."""
        rates = self._error_rates[self._sequence]
        if self._event_error_rates is not None:
            rates = np.where(np.isnan(self._event_error_rates), rates, self._event_error_rates)
        distinct_rates, rate_index = np.unique(rates, return_inverse=True)
        codes = self._sequence.astype(np.int64) * len(self._table.names) + concept
        codes = codes * len(distinct_rates) + rate_index
        _, first_agents, sequence = np.unique(codes, return_index=True, return_inverse=True)
        self._keys = self._keys[self._sequence[first_agents]]
        self._concept = concept[first_agents].astype(np.int32)
        self._error_rates = rates[first_agents]
        self._sequence = sequence.astype(np.int32)

    def _draw_uniforms(self, purpose: str, index: int, count: int) -> Floats:
        # A shared sequence belongs to its concept, in whichever block an agent meets it.
        block = 0 if self._design.is_shared else self._block_number
        return draw_uniform_rows(self._keys, derive_stream(purpose, block, index), count)

    def _draw_items(self, purpose: str, trial: int, count: int) -> Array:
        item_count = len(self._table.domain.items)
        if not self._design.is_shuffled:
            return (self._draw_uniforms(purpose, trial, count) * item_count).astype(np.int32)
        first_pass, offset = divmod((trial - 1) * count, item_count)
        passes = range(first_pass, (trial * count - 1) // item_count + 1)
        orders = [self._draw_uniforms(f"{purpose} order", i, item_count).argsort() for i in passes]
        return np.hstack(orders)[:, offset : offset + count]
