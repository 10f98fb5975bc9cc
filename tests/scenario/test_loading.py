import re

import pytest

import boundedbayes as bb
from boundedbayes.scenario import bundled
from support.scenarios import make_bookbag_scenario, make_concept_scenario

SCENARIO_TEXT = """\
task:
  kind: bookbag
  trials: 3
population:
  - cohort: young
    size: 2
    lambda: 0.5
"""
TWO_PARTICLES = {"particles": 2}
EIGHT_ITEMS = ["big red circle"] * 8


def load_text(tmp_path, text, **options):
    path = tmp_path / "study.yaml"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return bb.load_scenario(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        SCENARIO_TEXT.replace("lambda", "λ"),
        SCENARIO_TEXT.replace("task", "Task")
        .replace("bookbag", "Bookbag")
        .replace("lambda", "LAM"),
        SCENARIO_TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        SCENARIO_TEXT.encode("utf-16"),
        SCENARIO_TEXT.replace("0.5", "5e-1"),
        '{"task": {"kind": "bookbag", "trials": 3},'
        ' "population": [{"cohort": "young", "size": 2, "lam": 0.5}]}',
    ],
)
def test_equivalent_spellings_and_encodings_load_equal(tmp_path, text):
    assert load_text(tmp_path, text) == load_text(tmp_path, SCENARIO_TEXT)
    assert load_text(tmp_path, text).population[0].lam == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            SCENARIO_TEXT.replace("trials", "trails"),
            "line 3: task.trails: Unknown key 'trails'. Did you mean",
        ),
        (SCENARIO_TEXT.replace("0.5", "-1"), "line 7: population.0.lam: `lam` cannot be negative"),
        (
            SCENARIO_TEXT.replace("0.5", "0,5"),
            "line 7: population.0.lam: This should be a finite number",
        ),
        (
            SCENARIO_TEXT + "    budget: 1",
            "line 8: population.0.budget: `lam` and `budget` are two",
        ),
        (SCENARIO_TEXT + "    lam: 1", "`lam` is given twice"),
        (SCENARIO_TEXT + "    size: 1", "line 8: This is not valid YAML: found duplicate key"),
        (
            SCENARIO_TEXT + "record:\n- kl\n- beleif",
            "line 10: record.1: Unknown column 'beleif'. Did you",
        ),
        (SCENARIO_TEXT.replace("  kind", "\tkind"), "line 2: This is not valid YAML"),
        (
            SCENARIO_TEXT + "seed: !!python/object/apply:os.getpid []",
            "line 8: This is not valid YAML",
        ),
        (SCENARIO_TEXT + "name: &a [*a]", "With aliases expanded"),
        ("a: " + "[" * 5000, "nested 32 deep"),
        (
            "a0: &a0 [1, 1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25)),
            "2,000,000 values",
        ),
        ("", "A scenario is a set of keys"),
        ("name: café".encode("cp1252"), "UTF-8"),
    ],
)
def test_errors_in_a_file_name_the_line(tmp_path, text, message):
    with pytest.raises(bb.InputError, match=r"study\.yaml.*" + re.escape(message)):
        load_text(tmp_path, text)


def add_event(source, **event):
    return source | {"events": [{"trial": 2, "set": {"lam": 1}} | event]}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"task": {"kind": "bokbag"}}, "Did you mean 'bookbag'"),
        ({"task": {}}, "needs `kind: bookbag`"),
        ({"task": {"kind": "bookbag"}}, "population: This key is required"),
        (make_bookbag_scenario(size=0), "size: This should be greater than or equal to 1, not 0"),
        (make_bookbag_scenario(size=True), "whole number"),
        (make_bookbag_scenario(age=[4, 8]), "write `{uniform: "),
        (make_bookbag_scenario(particles=20), "It belongs inside `inference`"),
        (
            make_bookbag_scenario() | {"conditions": {"load": {"lambda": 3}}},
            "It belongs inside `set`",
        ),
        (make_bookbag_scenario() | {"events": [{"trial": 2, "lam": 3}]}, "It belongs inside `set`"),
        (make_bookbag_scenario() | {"trials": 3}, "It belongs inside `task`"),
        (make_bookbag_scenario() | {"population": {"size": 5}}, "This should be a list"),
        (make_bookbag_scenario() | {"waves": 3}, "This should be a set of keys"),
        (make_bookbag_scenario(size=None), "Give the number of agents"),
        (make_bookbag_scenario(size=None, table="λ" * 300), "population.0.table: Cannot use"),
        (make_bookbag_scenario(top={"network": {"edges": "x" * 300}}), "network.edges: Cannot use"),
        (make_bookbag_scenario({"trials": 10**6}, size=10**5), "rows; the limit is"),
        (make_bookbag_scenario(lam=float("nan")), "finite number"),
        (make_bookbag_scenario(lam={"by_age": {4: 1}}), "needs an `age`"),
        (make_bookbag_scenario(age=4, lam={"by_age": {4: -1}}), "cannot be negative"),
        (make_bookbag_scenario(lam={"uniform": [0, 1], "value": 1}), "exactly one"),
        (make_bookbag_scenario(lam={"value": 1, "sprad": 1}), "Did you mean 'spread'"),
        (make_bookbag_scenario(lam={"column": "ses"}), "Unknown numeric covariate 'ses'"),
        (make_bookbag_scenario(lapse=1.5), "from 0 to 1"),
        (make_bookbag_scenario(confidence="entrpy"), "Did you mean 'entropy'"),
        (make_bookbag_scenario(inference=TWO_PARTICLES), "concept task alone"),
        (make_bookbag_scenario(trust=0.9), "needs a `network`"),
        (
            make_bookbag_scenario({"bags": {"A": {"r": 0.7, "b": 0.7}, "B": {"r": 1}}}),
            "add up to 1.4",
        ),
        (
            make_bookbag_scenario({"bags": {bag: {"r": 1} for bag in "ABC"}}, update_noise=1),
            "exactly two bags",
        ),
        (make_bookbag_scenario({"prior": {"A": 1}}), "leaves out bag 'B'"),
        (make_bookbag_scenario({"script": [["red"], ["bleu"]]}), "script.1: Unknown colour 'bleu'"),
        (make_bookbag_scenario({"script": [["red"]], "trials": 2}), "The script has 1 trials"),
        (make_bookbag_scenario({"counterbalance": True}), "needs a list of `blocks`"),
        (
            make_bookbag_scenario({"blocks": [{"truth": "C"}]}),
            "task.blocks.0.truth: Unknown bag 'C'",
        ),
        (make_concept_scenario({"noise": 0}, lam=0.5), "population.0.lam: With `noise: 0`"),
        (make_concept_scenario({"noise": 0}, forgetting=0.5), "With `noise: 0`"),
        (make_concept_scenario({"noise": 0.5}), "below 0.5"),
        (make_concept_scenario(beta=0.9), "may not normalise"),
        (make_concept_scenario(budget=1, inference=TWO_PARTICLES), "cannot exceed 0.693"),
        (make_concept_scenario(inference="particles"), "{particles: 20, moves: 10}"),
        (make_concept_scenario(ignores="color"), "Did you mean 'colour'"),
        (make_concept_scenario({"concepts": ["(and red trinagle)"]}), "Did you mean 'triangle'"),
        (make_concept_scenario({"concepts": ["red", "(and red"]}), "task.concepts.1"),
        (
            make_concept_scenario({"grammar": {"operators": ["and", "nand"]}}),
            "Unknown operator 'nand'",
        ),
        (make_concept_scenario({"grammar": {"weights": {"and": 9}}}), "expected size of a program"),
        (make_concept_scenario({"features": {"a": ["x", "y"]}}), "List the `concepts`"),
        (make_concept_scenario({"group_size": 20, "concepts": ["red"]}), "1 to 12 items"),
        (
            make_concept_scenario({"concepts": ["red"], "script": [{"show": EIGHT_ITEMS[1:]}]}),
            "needs 8 items, not 7",
        ),
        (
            make_concept_scenario(
                {"concepts": ["red"], "script": [{"show": EIGHT_ITEMS, "test": ["big pink"] * 8}]}
            ),
            "script.0.test: Unknown feature value 'pink'",
        ),
        (
            add_event(make_bookbag_scenario(), cohort="al"),
            "events.0.cohort: Unknown cohort 'al'. Did you",
        ),
        (add_event(make_bookbag_scenario(), trial=21), "Trial 21 is past the end"),
        (add_event(make_bookbag_scenario(), block=2), "Block 2 is past the end"),
        (add_event(make_bookbag_scenario(budget=1)), "updates by `budget`"),
        (add_event(make_bookbag_scenario(), set=None), "changes nothing"),
        (add_event(make_bookbag_scenario(), concept="red"), "does not apply to the bookbag task"),
        (add_event(make_concept_scenario({"noise": 0})), "events.0.set.lam: With `noise: 0`"),
        (
            make_bookbag_scenario(top={"conditions": {"x": {"task": {"trails": 2}}}}),
            "conditions.x.task.trails",
        ),
        (
            make_bookbag_scenario(size=1, top={"conditions": ["x", "y"], "assignment": "split"}),
            "Too few agents",
        ),
        (make_bookbag_scenario(top={"network": {"edges": [[0, 50]]}}), "names agent 50"),
        (make_bookbag_scenario(top={"network": {"edges": [[0, 1.5]]}}), "pair of agent numbers"),
        (make_bookbag_scenario(top={"network": {"edges": "0-1", "nodes": 9}}), "9 nodes"),
        (make_bookbag_scenario(top={"network": {"generator": "ring", "degree": 50}}), "49 at most"),
    ],
)
def test_invalid_input_error_names_cause(source, message):
    with pytest.raises(bb.InputError, match=re.escape(message)):
        bb.load_scenario(source)


def test_constructors_match_dict_scenario():
    from_constructors = bb.Scenario(
        seed=1,
        task=bb.Bookbag(trials=3),
        population=[bb.Cohort(cohort="all", size=50, lam=bb.Parameter(value=1, spread=bb.Free()))],
    )
    from_dict = make_bookbag_scenario({"trials": 3}, lam={"value": 1, "spread": "free"})
    assert from_constructors.to_yaml() == bb.load_scenario(from_dict).to_yaml()
    assert list(from_constructors.free) == ["population.0.lam.spread"]
    with pytest.raises(bb.InputError, match=r"Cohort\.lam: `lam` cannot be negative"):
        bb.Cohort(size=1, lam=-1)


def test_overrides_affect_one_cohort_despite_yaml_alias():
    overrides = {"population.children.lam.spread": 1, "population.*.size": 2, "task.trials": 2}
    overridden = bb.load_scenario("development", overrides=overrides)
    assert [(cohort.lam.spread, cohort.size) for cohort in overridden.population] == [
        (1, 2),
        (0.3, 2),
        (0.3, 2),
    ]
    overridden_twice = bb.load_scenario(
        overridden, overrides={"population.1.λ": None, "population.1.budget": 1}
    )
    assert overridden_twice.population[1].update_rule.get_kind() == "budget"
    assert overridden_twice.task.trials == 2
    with pytest.raises(bb.InputError, match="Did you mean 'children'"):
        bb.load_scenario("development", overrides={"population.childs.lam": 1})


@pytest.mark.parametrize("name", bundled())
def test_resolved_scenario_round_trips(name, tmp_path):
    text = bb.load_scenario(name).to_yaml()
    assert load_text(tmp_path, text).to_yaml() == text


def test_saved_condition_preserves_unspecified_settings(tmp_path):
    source = make_bookbag_scenario(response="best", top={"conditions": {"x": {"set": {"lam": 1}}}})
    (arm,) = load_text(tmp_path, bb.load_scenario(source).to_yaml()).list_arms()
    assert arm.cohorts[0].response == "best"


def test_file_with_python_placeholder_is_rejected(tmp_path):
    scenario = bb.load_scenario(make_bookbag_scenario(age=3, lam=abs))
    assert scenario.needs_python == ["population.0.lam"]
    with pytest.raises(bb.InputError, match=r"population\.0\.lam was Python code"):
        load_text(tmp_path, scenario.to_yaml())


def test_quoted_number_is_parsed_and_one_error_gives_one_line():
    def load_with_lam(lam):
        return bb.load_scenario(make_bookbag_scenario(lam=lam))

    assert load_with_lam("1.5").population[0].lam == 1.5
    with pytest.raises(bb.InputError, match=r"^population.0.lam: .*not '1,5'.\Z"):
        load_with_lam("1,5")


@pytest.mark.parametrize("unusual_text", ["λ😀", "a\u2028\x85\x7f\tb"])
def test_long_tables_and_edge_lists_round_trip(tmp_path, unusual_text):
    numbers = [1e-300, 1e22, -0.0, 0.1, None, 3.0] * 200
    names = ["007", "null", 'a: "b" # \\', " c ", None, unusual_text] * 200
    edges = [[agent, agent + 1] for agent in range(1199)]
    table = {"score": numbers, "participant": names}
    scenario = bb.load_scenario(
        make_bookbag_scenario(size=None, table=table, top={"network": {"edges": edges}})
    )
    (tmp_path / "saved.yaml").write_text(scenario.to_yaml(), encoding="utf-8")
    saved = bb.load_scenario(tmp_path / "saved.yaml")
    assert saved.population[0].table == {"score": tuple(numbers), "participant": tuple(names)}
    assert saved.network.edges.pairs.tolist() == edges
