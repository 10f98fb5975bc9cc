import random

import numpy as np
import pytest

from boundedbayes._core.errors import InputError
from boundedbayes.lot import parse
from boundedbayes.lot.parser import MAX_DEPTH
from boundedbayes.lot.program import MAX_NODES
from support.priors import GRAMMARS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" ( AND\tRed\n(not(not BIG)))", "(and red (not (not big)))"),
        ("(or red (and top left big) blue)", "(or red (or (and top (and left big)) blue))"),
        ("(xor (xor red big) top left)", "(xor (xor red big) (xor top left))"),
    ],
)
def test_parser_normalizes_case_whitespace_and_associativity(text, expected):
    assert str(parse(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(and red trangle)", "value 'trangle' at character 10 .* mean 'triangle'"),
        ("(nto red)", "operator 'nto' at character 2 .* mean 'not'"),
        ("(or top (and red))", "'and' takes 2 arguments or more but has 1 at character 9"),
        ("(not red blue)", "'not' takes 1 argument but has 2"),
        ("(iff red big top)", "'iff' takes 2 arguments but has 3"),
        ("(and red (not big)", "Unclosed parenthesis at character 1 "),
        ("(not red))", "Unmatched closing parenthesis at character 10"),
        ("(red and big)", "operator must follow the opening parenthesis at character 1"),
        ("not red", "'not' must follow an opening parenthesis"),
        ("(and red, big)", "comma at character 9"),
        ("red big", "after the end of the program at character 5"),
        (" ", "empty"),
        (True, "`text` .*True"),
    ],
)
def test_syntax_error_reports_cause_and_position(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_depth_and_size_limits_are_enforced():
    max_depth_text = "(not " * MAX_DEPTH + "red" + ")" * MAX_DEPTH
    assert str(parse(max_depth_text)) == max_depth_text
    assert np.array_equal(parse(max_depth_text).truth_table, parse("red").truth_table)
    with pytest.raises(InputError, match="too deep") as error:
        parse(f"(not {max_depth_text})")
    assert len(str(error.value)) < 300
    with pytest.raises(InputError, match="limit of 1,000,000 nodes"):
        parse("(or " + "red " * MAX_NODES + ")")


def test_mutated_text_parses_or_raises_input_error():
    rng, parsed_count = random.Random(1), 0
    fragments = ["(", ")", " ", ",", "and", "(not ", "(iff ", " red", "İ", "\0", "\u2028", ""]
    for program in GRAMMARS["every operator"].sample(3000, seed=2):
        text = str(program)
        for _ in range(rng.randint(1, 3)):
            offset = rng.randint(0, len(text))
            text = text[:offset] + rng.choice(fragments) + text[offset + rng.randint(0, 2) :]
        try:
            mutated_program = parse(text)
        except InputError:
            continue
        parsed_count += 1
        assert parse(str(mutated_program)) == mutated_program
    assert 20 < parsed_count < 1500
