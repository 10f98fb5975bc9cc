import numpy as np
import pytest

from boundedbayes._kernels.enumeration.truth_tables import (
    TruthTableIndex,
    accumulate_pair_mass,
    transpose_masks,
)
from boundedbayes.lot import FILTERS, Domain, Grammar
from boundedbayes.lot.domain import pack_bits
from boundedbayes.lot.tables import TruthTables, truth_tables
from support import oracle

ALL_OPERATORS = ["and", "or", "not", "xor", "implies", "iff"]
GRAMMARS = {
    "default": Grammar(),
    "every operator": Grammar(operators=ALL_OPERATORS, weights={"feature": 9, "red": 3}),
    "implies only": Grammar(operators=["implies"], weights={"everything": 0}),
    "monotone": Grammar(operators=["and", "or"], ignores=["position"]),
    "no binary operators": Grammar(operators=["not"]),
    "dnf": Grammar(form="dnf"),
}
parametrize_grammars = pytest.mark.parametrize("grammar", GRAMMARS.values(), ids=GRAMMARS)
SEVEN_TYPES = [0, 7, 14, 22, 39, 58, 71]
TWELVE_TYPES = list(range(0, 72, 6))


def build_dense_prior(tables, mass=None):
    table_indices = tables.masks[:, 0].astype(int)
    return np.bincount(
        table_indices, tables.mass if mass is None else mass, 2 ** len(tables.stimulus_types)
    )


@parametrize_grammars
def test_untruncated_masses_match_oracle_to_relative_precision(grammar):
    tables = TruthTables(grammar, SEVEN_TYPES)
    assert tables.is_exact
    np.testing.assert_allclose(
        build_dense_prior(tables), oracle.compute_prior(grammar, SEVEN_TYPES), rtol=1e-9
    )


@parametrize_grammars
def test_truncation_gives_lower_bounds_and_records_omitted_mass(grammar):
    tables = TruthTables(grammar, TWELVE_TYPES, cutoff=1e-9, max_pairs=1e6)
    missing_mass = oracle.compute_prior(grammar, TWELVE_TYPES) - build_dense_prior(tables)
    assert missing_mass.min() > -1e-12
    assert tables.omitted == pytest.approx(missing_mass.sum(), abs=1e-10)
    assert tables.omitted < 0.005
    assert (np.diff(tables.mass) <= 1e-6 * tables.mass[1:]).all()


def test_multiword_masks_marginalize_to_oracle_prior():
    domain = Domain({f"f{i}": [f"a{i}", f"b{i}", f"c{i}"] for i in range(5)})
    tables, stimulus_types = TruthTables(Grammar(domain), cutoff=1e-8), [0, 64, 100, 129, 200, 242]
    outputs = sum(
        (tables.masks[:, index // 64] >> index % 64 & 1) << bit
        for bit, index in enumerate(stimulus_types)
    )
    marginal_prior = np.bincount(outputs.astype(int), tables.mass, 64)
    missing_mass = oracle.compute_prior(Grammar(domain), stimulus_types) - marginal_prior
    assert missing_mass.min() > -1e-12
    assert missing_mass.sum() < 0.005


@parametrize_grammars
def test_decoded_programs_have_the_expected_truth_tables(grammar):
    tables = TruthTables(grammar, cutoff=1e-7)
    for row in np.linspace(0, len(tables) - 1, 12).astype(int):
        assert np.array_equal(pack_bits(tables.program(row).truth_table), tables.masks[row])


def test_most_probable_tables_decode_to_single_leaves():
    tables = TruthTables(Grammar(), cutoff=1e-6)
    program_texts = {str(tables.program(row)) for row in range(14)}
    assert program_texts == {"everything", "nothing", *FILTERS.values}


@pytest.mark.parametrize("grammar_name", ["default", "every operator", "implies only", "dnf"])
def test_added_pairs_recover_truncated_mass(grammar_name):
    grammar = GRAMMARS[grammar_name]
    tables = TruthTables(grammar, TWELVE_TYPES, cutoff=1e-6, max_pairs=1e6)
    hypotheses = tables.prune_hypotheses(np.zeros((3, 12)), np.zeros(0, np.int32), min_weight=1e-20)
    tables.add_pairs(hypotheses)
    _, mass, derivations = hypotheses.get_entries()
    masks = tables.compute_masks(derivations)
    missing_mass = oracle.compute_prior(grammar, TWELVE_TYPES) - np.bincount(
        masks[:, 0].astype(int), mass, 2**12
    )
    assert missing_mass.min() > -1e-12
    assert missing_mass.sum() < 0.9 * tables.omitted
    for entry in np.flatnonzero(derivations[:, 0])[::97][:10]:
        assert np.array_equal(
            pack_bits(tables.decode_program(*derivations[entry]).truth_table[TWELVE_TYPES]),
            masks[entry],
        )


@pytest.mark.parametrize(
    "has_integer_counts", [False, True], ids=["any evidence", "counts of labels"]
)
@pytest.mark.parametrize("seed", range(6))
def test_pruning_retains_exactly_the_tables_above_threshold(seed, has_integer_counts):
    rng, tables = np.random.default_rng(seed), truth_tables(Grammar())
    evidence = rng.normal(0, 3**seed / 3, 72) * (rng.random(72) < 0.5)
    if has_integer_counts:
        label_signs = (
            2.0 * np.unpackbits(tables.masks[9**seed].view(np.uint8), bitorder="little") - 1
        )
        evidence = label_signs[:72] * rng.poisson(2**seed / 6, 72) * rng.uniform(0.2, 2)
    truth_values = np.unpackbits(tables.masks.view(np.uint8), axis=1, count=72, bitorder="little")
    log_weight = np.log(tables.mass) + np.einsum("tk,k", truth_values, evidence)
    hypotheses = tables.prune_hypotheses(np.outer([1, 0, 1], evidence), np.zeros(0, np.int32))
    weights, _, derivations = hypotheses.get_entries()
    expected = np.exp(log_weight - log_weight.max())
    assert np.array_equal(derivations[:, 2], np.flatnonzero(expected >= 1e-7))
    np.testing.assert_allclose(weights, expected[derivations[:, 2]], rtol=1e-9)


def test_reweighed_masses_match_oracle():
    tables, reweighted_grammar = (
        TruthTables(Grammar(), SEVEN_TYPES),
        Grammar(weights={"feature": 3, "or": 0, "big": 5}),
    )
    np.testing.assert_allclose(
        build_dense_prior(tables, tables.reweighed(reweighted_grammar)),
        oracle.compute_prior(reweighted_grammar, SEVEN_TYPES),
        rtol=1e-9,
        atol=1e-100,
    )
    with pytest.raises(ValueError, match="productions"):
        tables.reweighed(GRAMMARS["every operator"])


def test_truth_tables_are_cached():
    assert truth_tables(Grammar(), SEVEN_TYPES) is truth_tables(Grammar(), SEVEN_TYPES)


def test_transpose_matches_packed_bit_matrix():
    bits = np.random.default_rng(0).random((200, 128)) < 0.5
    tiles = transpose_masks(pack_bits(bits), 2)
    assert np.array_equal(np.concatenate(tiles, axis=1), pack_bits(bits.T))


def test_kernels_reject_unknown_table_ids():
    table_index, unknown_ids = TruthTableIndex(pack_bits(np.ones(3, bool))), np.array([9], np.int32)
    with pytest.raises(ValueError, match="numbered"):
        table_index.combine_tables(8, unknown_ids, unknown_ids)
    with pytest.raises(ValueError, match="numbered"):
        accumulate_pair_mass(
            np.zeros(2), np.zeros(2), np.zeros(2), unknown_ids, unknown_ids, unknown_ids, 1.0, False
        )
