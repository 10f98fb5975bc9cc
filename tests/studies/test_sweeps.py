import json

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.storage.directory import CHECKPOINT_FILE
from boundedbayes.studies import merging
from boundedbayes.studies.study import FailedRunsWarning, Study
from support.command import run_command
from support.rules import ScaledEvidence
from support.studies import SMALL_SCENARIO, assert_tables_equal

pytestmark = pytest.mark.usefixtures("inline_executor")
VARY = {"task.trials": [2, 4], "population.young.lam": [0.5, 2]}
UNSEEDED_SCENARIO = SMALL_SCENARIO | {"seed": None}
RENDER_REPORT = Study.html


@pytest.fixture(autouse=True)
def disable_report(monkeypatch):
    monkeypatch.setattr(Study, "html", lambda self: "")


def test_summary_includes_user_rule_parameters():
    population = [{"size": 3, "rule": ScaledEvidence(evidence_weight=0.5)}]
    source = {"seed": 1, "task": {"kind": "bookbag"}, "population": population}
    summary = bb.sweep(source, {"population.0.rule.evidence_weight": [0.25, 1]}).summary()
    assert summary["evidence_weight"].tolist() == [0.25, 1]


def test_each_run_equals_a_single_run_with_its_seed():
    scenario = SMALL_SCENARIO | {"conditions": {"calm": {}, "busy": {"set": {"forgetting": 0.3}}}}
    sweep = bb.sweep(scenario, VARY, replicates=2)
    keys = [*VARY, "replicate"]
    assert list(sweep.trials)[:3] == keys
    assert sweep.trials.groupby(keys).ngroups == 8
    for (*values, replicate), rows in sweep.runs.groupby(keys):
        cell = dict(zip(VARY, values, strict=True))
        single_run = bb.run(scenario, seed=int(rows["run_seed"].iloc[0]), overrides=cell)
        for name in ("trials", "agents"):
            table = getattr(sweep, name)
            run_rows = table[(table[keys] == [*values, replicate]).all(axis=1)].drop(columns=keys)
            pd.testing.assert_frame_equal(
                run_rows.reset_index(drop=True), getattr(single_run, name)
            )
        expected = single_run.summary()
        actual = rows.astype({"cohort": str, "condition": str}).set_index(["cohort", "condition"])
        assert np.allclose(actual.loc[expected.index, list(expected)], expected, equal_nan=True)
    means = sweep.trials.groupby([*VARY, "cohort", "condition"])["entropy"].mean()
    assert np.allclose(sweep.summary()["entropy"].to_dict()[2, 0.5, "old", "busy"], means.iloc[3])


def test_replicates_differ_and_cells_share_random_numbers():
    scenario = SMALL_SCENARIO | {"population_seed": 7}
    sweep = bb.sweep(scenario, {"population.young.lam": np.array([1, 2])}, replicates=5)
    first_cell, second_cell = (rows for _, rows in sweep.trials.groupby("population.young.lam"))
    assert first_cell["llr"].tolist() == second_cell["llr"].tolist()
    assert first_cell.groupby("replicate")["llr"].agg(tuple).nunique() == 5
    assert first_cell.query("agent == 0")["age"].nunique() == 5
    other_sweep = bb.sweep(scenario, replicates=5, seed=2)
    assert not set(other_sweep.runs["run_seed"]) & set(sweep.runs["run_seed"])


def test_cells_may_have_different_columns_and_types():
    concept = {"kind": "concept", "blocks": 1, "trials": 1}
    scenario = SMALL_SCENARIO | {"population": [{"size": 2}]}
    tasks = [SMALL_SCENARIO["task"], concept]
    trials = bb.sweep(scenario, {"task": tasks}).trials
    assert trials["task"].unique()[0] == "{kind: bookbag, trials: 3}"
    assert trials["belief"].isna().tolist() == [False] * 6 + [True] * 2
    assert trials["concept"].isna().tolist() == [True] * 6 + [False] * 2
    assert set(trials["truth"][:6]) <= {"A", "B"}
    assert all(0 <= int(truth) < 256 for truth in trials["truth"][6:])


def test_load_selects_cells_and_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "_MAX_BUFFERED_BATCHES", 5)
    lam_values = [1, {"value": 2, "spread": 0.1}]
    vary = {"task.trials": [2, 4], "population.old.lam": lam_values}
    all_trials = bb.sweep(SMALL_SCENARIO, vary, replicates=3, out=tmp_path).trials
    cells = {"task.trials": 4.0, "population.old.lam": lam_values[1], "replicate": range(1, 3)}
    selection = bb.load(tmp_path, columns=["belief"], cells=cells)
    rows = all_trials.query("`task.trials` == 4 and `population.old.lam` != '1' and replicate < 3")
    expected = rows[[*vary, "replicate", "agent", "block", "trial", "belief"]]
    pd.testing.assert_frame_equal(selection.trials, expected.reset_index(drop=True))
    assert sum(map(len, selection.pieces())) == 48
    assert len(selection.agents) == 12
    assert selection.summary()["replicates"].tolist() == [2, 2]
    for options, message in [
        ({"cells": {"task.trails": 4}}, "Did you mean 'task.trials'"),
        ({"cells": {"task.trials": 5}}, "No run has task.trials = 5. Choose from: 2, 4"),
        ({"columns": ["beleif"]}, "Did you mean 'belief'"),
    ]:
        with pytest.raises(bb.InputError, match=message):
            bb.load(tmp_path, **options)


def test_sweep_is_saved_and_exported(tmp_path):
    sweep = bb.sweep(SMALL_SCENARIO, VARY, replicates=2)
    assert_tables_equal(bb.load(sweep.save(tmp_path / "saved")), sweep)
    for directory in (bb.export(tmp_path / "saved"), sweep.to_csv(tmp_path / "csv")):
        exported_trials = pd.read_csv(directory / "trials.csv")
        assert list(exported_trials) == list(sweep.trials)
        assert np.allclose(exported_trials["belief"], sweep.trials["belief"])


def test_temporary_directory_is_deleted_with_its_sweep():
    sweep = bb.sweep(SMALL_SCENARIO, VARY)
    assert not sweep.trials.empty
    temporary_directory = sweep._directory
    del sweep
    assert not temporary_directory.exists()


def test_unseeded_sweep_resumes_with_its_seed_and_repeats_no_run(tmp_path, inline_executor):
    inline_executor.batch_limit = 2
    with pytest.raises(KeyboardInterrupt):
        bb.sweep(UNSEEDED_SCENARIO, VARY, replicates=3, out=tmp_path)
    assert 0 < len(inline_executor.executed_runs) < 12
    for read_directory in (bb.load, bb.export, bb.report):
        with pytest.raises(bb.InputError, match="unfinished"):
            read_directory(tmp_path)
    resumed_sweep = bb.sweep(UNSEEDED_SCENARIO, VARY, replicates=3, out=tmp_path)
    assert bb.sweep(UNSEEDED_SCENARIO, VARY, replicates=3, out=tmp_path).seed == resumed_sweep.seed
    assert len(inline_executor.executed_runs) == len(set(inline_executor.executed_runs)) == 12
    assert not (tmp_path / CHECKPOINT_FILE).exists()
    assert_tables_equal(
        resumed_sweep, bb.sweep(SMALL_SCENARIO, VARY, replicates=3, seed=resumed_sweep.seed)
    )


@pytest.mark.parametrize("is_finished", [False, True])
def test_changed_sweep_is_rejected(tmp_path, inline_executor, is_finished):
    base_options = {"vary": VARY, "replicates": 2, "out": tmp_path}
    if is_finished:
        bb.sweep(SMALL_SCENARIO, **base_options)
    else:
        inline_executor.batch_limit = 1
        with pytest.raises(KeyboardInterrupt):
            bb.sweep(SMALL_SCENARIO, **base_options)
    for changed_options, difference in [
        ({"seed": 2}, "seed"),
        ({"overrides": {"population.old.size": 3}}, "scenario"),
        ({"replicates": 3}, "number of replicates"),
        ({"vary": VARY | {"task.trials": [4, 2]}}, "set of varied values"),
    ]:
        with pytest.raises(bb.InputError, match=f"different {difference}"):
            bb.sweep(SMALL_SCENARIO, **base_options | changed_options)
    replaced_sweep = bb.sweep(SMALL_SCENARIO, **base_options, seed=2, overwrite=True)
    assert_tables_equal(replaced_sweep, bb.sweep(SMALL_SCENARIO, VARY, replicates=2, seed=2))


def test_changed_file_among_the_varied_values_is_rejected(tmp_path):
    participant_file = tmp_path / "people.csv"
    arguments = (
        SMALL_SCENARIO | {"population": [{"size": 2}]},
        {"population.0.table": [str(participant_file)]},
    )
    participant_file.write_text("age\n4\n5\n")
    assert bb.sweep(*arguments, out=tmp_path / "out").agents["age"].tolist() == [4, 5]
    participant_file.write_text("age\n4\n6\n")
    with pytest.raises(bb.InputError, match="different set of varied values"):
        bb.sweep(*arguments, out=tmp_path / "out")


def test_interrupted_overwrite_keeps_the_earlier_sweep_and_resumes(tmp_path, inline_executor):
    bb.sweep(SMALL_SCENARIO, out=tmp_path)
    inline_executor.batch_limit = 1
    with pytest.raises(KeyboardInterrupt):
        bb.sweep(SMALL_SCENARIO, VARY, out=tmp_path, overwrite=True)
    with pytest.warns(UserWarning, match="earlier results"):
        assert len(bb.load(tmp_path).agents) == 6
    assert len(bb.sweep(SMALL_SCENARIO, VARY, out=tmp_path, overwrite=True).agents) == 24
    assert len(inline_executor.executed_runs) == 5


def test_unrelated_files_and_corrupt_checkpoints_are_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("unrelated content")
    with pytest.raises(bb.InputError, match="not empty"):
        bb.sweep(SMALL_SCENARIO, out=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
    (tmp_path / CHECKPOINT_FILE).write_text(
        "not a database, though long enough to look like one" * 9
    )
    with pytest.raises(bb.InputError, match="cannot be read"):
        bb.sweep(SMALL_SCENARIO, out=tmp_path)


def test_failed_runs_are_reported_and_only_they_are_retried(tmp_path, inline_executor):
    repair_flag = tmp_path / "repaired"
    vary = {"population.young.lam": [1, lambda age: 1 / repair_flag.exists(), lambda age: 2]}
    with pytest.warns(FailedRunsWarning, match="2 of 6 runs failed"):
        sweep = bb.sweep(SMALL_SCENARIO, vary, replicates=2, out=tmp_path / "out")
    assert sweep.failures["error"].str.contains("ZeroDivisionError").tolist() == [True, True]
    assert set(sweep.trials["population.young.lam"]) == {"1", "<lambda> #3"}
    with pytest.warns(FailedRunsWarning):
        bb.load(tmp_path / "out")
    repair_flag.touch()
    sweep = bb.sweep(SMALL_SCENARIO, vary, replicates=2, out=tmp_path / "out")
    assert inline_executor.executed_runs[6:] == [(1, 1), (1, 2)]
    assert sweep.failures.empty
    assert_tables_equal(sweep, bb.sweep(SMALL_SCENARIO, vary, replicates=2))


def test_state_of_a_user_function_does_not_cross_runs():
    calls = []
    lam = {"population.young.lam": lambda age: calls.append(age) or len(calls)}
    agents = bb.sweep(SMALL_SCENARIO, replicates=8, overrides=lam).agents
    assert agents.query("cohort == 'young'")["lam"].max() == 4


def test_command_reports_an_invalid_cell_and_finishes_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(Study, "html", RENDER_REPORT)
    (scenario_file := tmp_path / "small.json").write_text(
        json.dumps(SMALL_SCENARIO | {"record": ["entropy"]})
    )
    vary = ["task.trials=2, -1", "population.old.lam=1,{uniform: [1, 2]}", "name=<b>$x_$"]
    options = [argument for assignment in vary for argument in ("--vary", assignment)]
    exit_status, stdout, stderr = run_command(
        "sweep", scenario_file, *options, "--out", tmp_path / "out"
    )
    assert exit_status == 1
    assert "{uniform: [1, 2]}" in stdout
    assert "2 of 4 runs failed" in stderr
    assert "task.trials=-1" in stderr
    report_html = bb.report(tmp_path / "out").read_text(encoding="utf-8")
    assert "Failed runs" in report_html
    assert "<b>$" not in report_html


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vary", "task.trails=1,2"], "Did you mean 'trials'"),
        (["--vary", "task.trials"], "KEY=VALUE"),
        (["--vary", "task.trials=[1,2"], "not valid YAML"),
        (["--vary", "task.trials=2,2"], "twice"),
        (["--vary", "task.trials=2", "--vary", "task.trials=3"], "twice"),
        (["--vary", "population.0.lam=2", "--vary", "population.0.λ=3"], "would replace"),
        (["--vary", "task.trials=1,2", "--replicates", "10000000"], "limit"),
        (["--set", "population.0.lam=free"], "Every run failed"),
    ],
)
def test_invalid_input_leaves_no_directory(tmp_path, arguments, message):
    exit_status, _, stderr = run_command("sweep", "bookbag", *arguments, "--out", tmp_path / "out")
    assert exit_status == 2
    assert message in stderr
    assert not (tmp_path / "out").exists()


def test_saving_a_selection_writes_the_whole_sweep(tmp_path):
    sweep = bb.sweep(SMALL_SCENARIO, VARY, out=tmp_path / "all")
    copy_directory = bb.load(tmp_path / "all", cells={"task.trials": 2}).save(tmp_path / "copy")
    assert_tables_equal(bb.load(copy_directory), sweep)
    assert len(pd.read_csv(copy_directory / "summary.csv")) == len(sweep.summary())
