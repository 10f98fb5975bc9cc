import pytest

import boundedbayes as bb

SCENARIO = {
    "seed": 1,
    "task": {"kind": "bookbag", "trials": 4},
    "population": [
        {"cohort": "children", "size": 10, "age": {"uniform": [4, 6]}, "lam": 1},
        {"cohort": "adult", "size": 1, "age": 30, "lam": 1},
    ],
}
WAVES = {"waves": {"years": [0, 3]}}
SPLIT = {"conditions": ["x", "y"], "assignment": "split"}


def create_scenario(event, design=None):
    return SCENARIO | (design or {}) | {"events": [{"trial": 2, "set": {"lam": 3}} | event]}


@pytest.mark.parametrize("function", [bb.run, bb.check])
@pytest.mark.parametrize(
    ("event", "design", "key"),
    [
        ({"age": [10, 20]}, {}, "age"),
        ({"age": [10, 20]}, {"seed": None}, "age"),
        ({"age": [10, 30]}, {}, "age"),
        ({"age": [5, 5.000001]}, {}, "age"),
        ({"age": [4, 6], "cohort": "adult"}, {}, "age"),
        ({"age": [7, 9]}, WAVES, "age"),
        ({"age": [4, 6], "block": 2}, WAVES, "age"),
        ({"cohort": "adult", "condition": "y"}, SPLIT, "cohort"),
        ({"age": [20, 40], "condition": "y"}, SPLIT, "age"),
        ({"fraction": 0}, {}, "fraction"),
        ({"block": 2}, {"waves": {"years": [0, 1], "attrition": 1}}, "block"),
        ({"block": 2}, {}, "block"),
        ({"trial": 5}, {}, "trial"),
    ],
)
def test_event_that_selects_no_agent_is_refused(function, event, design, key):
    with pytest.raises(bb.InputError, match=rf"events\.0\.{key}"):
        function(create_scenario(event, design))


def test_mesa_model_refuses_event_that_selects_no_agent():
    with pytest.raises(bb.InputError, match=r"events\.0\.age"):
        bb.PopulationModel(create_scenario({"age": [10, 20]}))


def test_event_selects_by_age_at_its_wave():
    trials = bb.run(create_scenario({"age": [7, 9], "block": 2}, WAVES)).trials
    assert trials.loc[trials["alpha"] == 0.25, "agent"].nunique() == 10


def test_sweep_refuses_event_that_selects_no_agent_in_any_cell(tmp_path):
    scenario = create_scenario({"age": [10, 20]})
    with pytest.raises(bb.InputError, match=r"^events\.0\.age"):
        bb.sweep(scenario, {"task.trials": [3, 4]}, jobs=1, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_sweep_allows_zero_fraction_and_replicates_that_are_empty_by_chance():
    scenario = create_scenario({"age": [4, 4.2]})
    trials = bb.sweep(scenario, {"events.0.fraction": [0, 1]}, replicates=20, jobs=1).trials
    is_affected = (trials["alpha"] == 0.25).groupby(
        [trials["events.0.fraction"], trials["replicate"]]
    )
    affected_counts = is_affected.any().groupby(level=0).agg(["sum", "size"])
    assert affected_counts["size"].tolist() == [20, 20]
    assert affected_counts["sum"].iloc[0] == 0 < affected_counts["sum"].iloc[1] < 20
