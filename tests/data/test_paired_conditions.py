"""An agent's copies, or a person's conditions, are one participant in every analysis."""

import json

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.data import read_reports

CONDITIONS = {"control": {}, "load": {"set": {"lam": 3}}, "rest": {}}
STUDY = {
    "seed": 1,
    "task": {"kind": "bookbag", "blocks": 2, "trials": 5},
    "conditions": CONDITIONS,
    "population": [{"size": 12, "lam": {"free": 1}, "report_noise": {"free": 0.3}}],
}
# The conditions order their agents differently, since only one is counterbalanced.
COUNTERBALANCED_STUDY = {
    "seed": 1,
    "task": {"kind": "bookbag", "trials": 2, "blocks": [{"name": "x"}, {"name": "y"}]},
    "conditions": {"fixed": {}, "rotated": {"task": {"counterbalance": True}}},
    "population": [
        {"cohort": "young", "size": 5, "age": {"uniform": [5, 9]}},
        {"cohort": "old", "size": 4, "age": {"uniform": [20, 30]}},
    ],
}


def save_without_participants(result, directory):
    """Store `result` as release 0.2.0 did."""
    result.save(directory)
    path = directory / "trials.parquet"
    result.trials.drop(columns="participant").to_parquet(path)
    manifest = json.loads((directory / "run.json").read_text())
    manifest["files"][path.name] = path.stat().st_size
    (directory / "run.json").write_text(json.dumps(manifest))


def test_every_source_has_one_participant_for_all_copies(tmp_path):
    result = bb.run(STUDY)
    result.save(tmp_path / "run")
    result.trials.to_csv(tmp_path / "table.csv")
    save_without_participants(result, tmp_path / "old")
    sources = [result, result.trials, bb.load(tmp_path / "old").trials]
    sources += [tmp_path / name for name in ("run", "table.csv", "old")]
    sources += [bb.export(tmp_path / name) for name in ("run", "old")]
    expected = bb.regress(result)
    for source in sources:
        regression = bb.regress(source)
        assert (regression.people, regression.n) == (12, 360)
        assert regression.alpha_se == pytest.approx(expected.alpha_se)
        assert bb.fit(STUDY, source).people == 12


@pytest.mark.parametrize("level", ["hierarchical", "participant"])
def test_fit_levels_have_a_row_for_each_participant(level):
    assert len(bb.fit(STUDY, bb.run(STUDY), level=level).participants) == 12


def test_unrecorded_condition_still_separates_sequences():
    result = bb.run(STUDY | {"record": ["llr", "report", "prior"]})
    regression = bb.regress(result.trials)
    assert (regression.people, regression.n) == (12, 360)


def test_participant_identifies_copies_under_counterbalancing(tmp_path):
    result = bb.run(COUNTERBALANCED_STUDY)
    age_counts = result.trials.groupby("participant")["age"].nunique()
    assert age_counts.to_dict() == dict.fromkeys(range(9), 1)
    save_without_participants(result, tmp_path / "old")
    pd.testing.assert_frame_equal(bb.load(tmp_path / "old").trials, result.trials)


def test_split_conditions_have_no_participant_column():
    assert "participant" not in bb.run(STUDY | {"assignment": "split"}).trials


def test_choices_among_three_bags_have_one_participant_for_all_copies():
    bags = {
        name: {"red": red, "blue": 10 - red} for name, red in zip("ABC", (2, 5, 8), strict=True)
    }
    study = STUDY | {"task": {"kind": "bookbag", "bags": bags, "trials": 10}}
    study["population"] = [{"size": 12, "lam": {"free": 1}, "lapse": 0, "forgetting": 0}]
    assert bb.fit(study, bb.run(study)).people == 12


def test_conditions_may_restart_blocks_and_trials():
    columns = ["participant", "condition", "block", "trial", "llr", "report"]
    table = bb.run(STUDY).trials[columns].sample(frac=1, random_state=0)
    renumbered = table.assign(block=table["block"] + 2 * table["condition"].cat.codes)
    actual, expected = read_reports(table).frame, read_reports(renumbered).frame
    np.testing.assert_array_equal(actual["prior"], expected["prior"])
    with pytest.raises(bb.InputError, match="duplicate"):
        read_reports(pd.concat([table, table.head(1)]))


def test_conditions_that_alternate_within_blocks_do_not_split_them():
    table = bb.run(STUDY | {"conditions": {}}).trials
    table = table.assign(condition=np.where(table["trial"] % 2, "odd", "even"))
    assert read_reports(table).frame["sequence"].nunique() == 24
    with pytest.raises(bb.InputError, match="duplicate"):
        read_reports(pd.concat([table, table.head(1).assign(condition="even")]))
