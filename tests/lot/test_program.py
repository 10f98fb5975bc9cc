import pickle
import re

import numpy as np
import pytest

from boundedbayes._core.errors import InputError
from boundedbayes.lot import FILTERS, Domain, Program, parse
from support.priors import GRAMMARS

OPERATOR_UFUNCS = {
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.not_equal,
    "iff": np.equal,
    "implies": np.less_equal,
}
ITEMS = ["big red circle", "small red triangle", "big blue square", "small green circle"] * 2


def interpret_tokens(tokens):
    """Evaluate a program's printed tokens recursively, as a reference implementation."""
    token = next(tokens)
    if ufunc := OPERATOR_UFUNCS.get(token):
        return ufunc(*(interpret_tokens(tokens) for _ in range(ufunc.nin)))
    if token in FILTERS.values:
        return FILTERS.value_matrix[FILTERS.values.index(token)]
    return np.full(FILTERS.stimulus_type_count, {"everything": True, "nothing": False}[token])


@pytest.mark.parametrize("grammar_name", GRAMMARS)
def test_sampled_programs_round_trip_and_match_reference_interpreter(grammar_name):
    for program in GRAMMARS[grammar_name].sample(300, seed=1):
        tokens = re.findall(r"\w+", str(program))
        assert parse(str(program)) == program
        assert len(program) == len(tokens)
        assert np.array_equal(program.truth_table, interpret_tokens(iter(tokens)))


def test_position_values_depend_on_slot_index():
    assert parse("(or (and red triangle) (not left))")(ITEMS).tolist() == [0, 1, 1, 1] * 2
    assert parse("(and top big)")(ITEMS).tolist() == [1, 0, 1, 0, 0, 0, 0, 0]


def test_custom_domain_preserves_case_and_supports_multiword_masks():
    domain = Domain({f"f{i}": [f"On{i}", f"Off{i}"] for i in range(9)})
    program = parse("(xor on0 on4 on8)", domain)
    assert str(program) == "(xor On0 (xor On4 On8))"
    parities = [len({"On0", "On4", "On8"} & set(item.split())) % 2 for item in domain.items]
    assert program(domain.items).tolist() == parities


@pytest.mark.parametrize("opcodes", [[], [3, 8], [8, 8], [8, 3, 8], [2], [20]])
def test_malformed_opcodes_are_rejected(opcodes):
    with pytest.raises(InputError):
        Program(bytes(opcodes), FILTERS)


def test_programs_are_immutable_hashable_and_picklable():
    program = parse("(and red big)")
    assert {program, pickle.loads(pickle.dumps(program))} == {parse("(AND red big)")}
    with pytest.raises(AttributeError):
        program.opcodes = b"\0"


def test_log_likelihood_matches_closed_form():
    red, labels = parse("red"), [1, 1, 0, 0, 1, 0, 0, 1]
    assert red.log_likelihood(ITEMS, labels, noise=0.1) == pytest.approx(np.log(0.1**2 * 0.9**6))
    assert red.log_likelihood(ITEMS, labels, noise=0) == -np.inf
    assert red.log_likelihood(ITEMS, red(ITEMS), noise=0) == 0
    for invalid_labels in (labels[1:], ["no"] * 8):
        with pytest.raises(InputError, match="label"):
            red.log_likelihood(ITEMS, invalid_labels)
