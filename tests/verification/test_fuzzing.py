"""Whatever the input, the outcome is `InputError` or a valid result. Warnings count as failures."""

import random
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

import boundedbayes as bb
from boundedbayes import lot
from support import calls, fuzzing
from support.scenarios import make_bookbag_scenario, make_concept_scenario
from support.verification_settings import SEED, SIZE

RANDOM_GENERATORS = st.randoms(use_true_random=True)


def parametrize_fuzzing(example_count, **strategies):
    options = settings(
        max_examples=example_count * SIZE, deadline=None, database=None, phases=[Phase.generate]
    )
    return lambda test: seed(SEED)(options(given(**strategies)(test)))


@parametrize_fuzzing(50, rng=RANDOM_GENERATORS)
def test_extreme_numbers(rng):
    fuzzing.run_if_valid(fuzzing.sample_extreme_scenario(rng))


def test_most_extreme_scenarios_are_valid():
    scenarios = [fuzzing.sample_extreme_scenario(random.Random(index)) for index in range(20)]
    assert sum(map(fuzzing.run_if_valid, scenarios)) >= 5


@parametrize_fuzzing(2, rng=RANDOM_GENERATORS)
def test_extreme_results_are_saved_reported_and_loaded(tmp_path_factory, rng):
    fuzzing.run_if_valid(
        fuzzing.sample_extreme_scenario(rng), output_directory=tmp_path_factory.mktemp("run")
    )


@parametrize_fuzzing(80, rng=RANDOM_GENERATORS)
def test_invalid_value_in_any_key(rng):
    data = rng.choice([fuzzing.sample_bundled_scenario, fuzzing.sample_extreme_scenario])(rng)
    fuzzing.run_if_valid(data, overrides=fuzzing.sample_invalid_overrides(rng, data), max_rows=100)


@parametrize_fuzzing(30, rng=RANDOM_GENERATORS)
def test_corrupt_yaml_files(tmp_path_factory, rng):
    path = tmp_path_factory.getbasetemp() / "corrupt.yaml"
    path.write_bytes(fuzzing.sample_corrupt_yaml(rng))
    fuzzing.run_if_valid(path, max_rows=0)


@parametrize_fuzzing(
    200,
    tokens=st.lists(st.sampled_from([*"(()), ", "and ", "not ", "red "]) | st.text("()rR\0\nİß;'")),
)
def test_any_text_parses_or_raises_input_error(tokens):
    try:
        program = lot.parse("".join(tokens))
    except bb.InputError:
        return
    assert lot.parse(str(program)) == program


def test_invalid_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = [
        (function, arguments | {name: invalid_value})
        for function, arguments in calls.build_valid_calls(tmp_path / "run").values()
        for name in calls.list_fuzzable_parameters(function)
        for invalid_value in calls.INVALID_VALUES
        if not (name == "jobs" and invalid_value is None)  # jobs=None would start a process pool
    ]
    for index in np.random.default_rng(SEED).permutation(len(cases))[: 150 * SIZE]:
        function, arguments = cases[index]
        with suppress(bb.InputError):
            function(**arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: bb.run("bookbag", threads=1.5),
            "`threads` has the invalid value 1.5: expected a valid integer",
        ),
        (
            lambda: bb.run("bookbag", overwrite="no"),
            "`overwrite` has the invalid value 'no': expected a valid boolean",
        ),
        (
            lambda: lot.Grammar(ignores="size"),
            "`ignores` has the invalid value 'size': expected a list",
        ),
        (
            lambda: lot.Domain({"colour": "red"}),
            "`features` has the invalid value .*: expected a list",
        ),
        (lambda: lot.Program(10**9), "expects bytecode"),
    ],
)
def test_invalid_argument_error_names_parameter(call, message):
    with pytest.raises(bb.InputError, match=message):
        call()


def test_numpy_values_are_accepted_as_builtin_types():
    assert (
        len(bb.run(make_bookbag_scenario(size=2), seed=np.int64(1), threads=np.int8(1)).agents) == 2
    )
    assert lot.parse("red")(np.array(calls.ITEMS)).all()


@pytest.mark.parametrize(
    "source",
    [
        make_concept_scenario({"grammar": {"operators": []}}),
        make_bookbag_scenario(top={"network": {"edges": []}}),
        make_bookbag_scenario(top={"record": []}),
    ],
)
def test_empty_list_round_trips_through_yaml(source, tmp_path):
    scenario, path = bb.load_scenario(source), tmp_path / "scenario.yaml"
    path.write_text(scenario.to_yaml(), "utf-8")
    assert bb.load_scenario(path).model_dump() == scenario.model_dump()
