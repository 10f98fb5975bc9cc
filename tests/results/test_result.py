import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.runs import run
from boundedbayes.simulation import engine
from boundedbayes.storage import csv_export, parquet

BOOKBAG = {
    "seed": 0,
    "task": {"kind": "bookbag", "blocks": 2, "trials": 4},
    "population": [
        {"cohort": "young", "size": 30, "age": {"uniform": [4, 9]}, "lam": 2},
        {"cohort": "old", "size": 20, "budget": 0.05},
    ],
}
CONCEPT = {
    "task": {"kind": "concept", "blocks": 2, "trials": 2},
    "population": [{"cohort": "a", "size": 40, "inference": {"particles": 3, "moves": 2}}],
}
UNBALANCED = BOOKBAG | {"conditions": ["y", "x"], "waves": {"years": [0, 1], "attrition": 0.4}}
SCENARIOS = [BOOKBAG, CONCEPT, UNBALANCED, BOOKBAG | {"record": ["belief"]}]


@pytest.fixture(autouse=True)
def disable_report(monkeypatch):
    """Drawing takes most of the time of a small save, and has tests of its own."""
    monkeypatch.setattr("boundedbayes.results.run_report.render_report", lambda metadata, data: "")


def assert_results_equal(actual, expected, **options):
    for table in ("trials", "agents", "stimuli"):
        pd.testing.assert_frame_equal(
            getattr(actual, table), getattr(expected, table), check_exact=True, **options
        )
    assert actual.diagnostics == expected.diagnostics


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_result_round_trips_and_saved_scenario_reproduces_it(tmp_path, scenario):
    result = bb.run(scenario)
    result.save(tmp_path)
    loaded = bb.load(tmp_path)
    assert_results_equal(loaded, result)
    assert loaded.scenario.to_yaml() == result.scenario.to_yaml()
    assert repr(loaded) == repr(result)
    assert_results_equal(bb.run(tmp_path / "scenario.yaml"), result)
    assert_results_equal(pickle.loads(pickle.dumps(result)), result)
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert manifest["seed"] == result.scenario.seed
    assert manifest["versions"]["boundedbayes"] == bb.__version__


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_streamed_run_equals_in_memory_run(tmp_path, monkeypatch, scenario):
    result = bb.run(scenario, seed=2)
    monkeypatch.setattr(run, "MAX_IN_MEMORY_ROWS", 0)
    monkeypatch.setattr(engine, "BATCH_ROWS", 32)
    streamed = bb.run(scenario, seed=2, out=tmp_path)
    pd.testing.assert_frame_equal(streamed.summary(), result.summary(), rtol=1e-12)
    pd.testing.assert_frame_equal(bb.load(tmp_path, lazy=True).summary(), result.summary())
    assert repr(streamed) == repr(result)
    pd.testing.assert_frame_equal(streamed.trials, result.trials, check_exact=True)
    assert_results_equal(streamed, result, check_categorical=False)  # category order differs


def test_summary_has_expected_counts_and_alpha():
    summary = bb.run(BOOKBAG).summary()
    assert summary["agents"].to_dict() == {"young": 30, "old": 20}
    assert summary.loc["young", "alpha"] == pytest.approx(1 / 3)
    assert summary.loc["old", "trials"] == 160


def test_mid_run_result_is_unaffected_by_later_steps():
    simulation = engine.Simulation(bb.check(BOOKBAG).scenario)
    assert bb.Result.from_simulation(simulation).summary().empty
    simulation.advance_steps(1)
    result = bb.Result.from_simulation(simulation)
    simulation.advance_steps(1)
    assert len(result.trials) == len(result.stimuli) == 50


def test_non_empty_directory_is_rejected_before_simulating(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").touch()
    monkeypatch.delattr(run, "Simulation")
    with pytest.raises(bb.InputError, match="not empty"):
        bb.run(BOOKBAG, out=tmp_path)


def test_load_selects_columns_and_rejects_unknown_name(tmp_path):
    result = bb.run(BOOKBAG, out=tmp_path)
    expected = result.trials[["agent", "block", "trial", "belief"]]
    pd.testing.assert_frame_equal(bb.load(tmp_path, columns=["belief"]).trials, expected)
    with pytest.raises(bb.InputError, match="Did you mean 'belief'"):
        bb.load(tmp_path, columns=["beleif"])


def test_load_rejects_unsupported_option(tmp_path):
    bb.run(BOOKBAG, out=tmp_path)
    with pytest.raises(bb.InputError, match="`cells` does not apply"):
        bb.load(tmp_path, cells={"replicate": 1})


def test_save_reads_trials_once_and_report_loads_no_table(tmp_path, monkeypatch):
    bb.run(BOOKBAG, out=tmp_path / "original")
    read_batches, file_names = parquet.read_batches, []

    def record_read(path, columns):
        file_names.append(path.name)
        return read_batches(path, columns)

    monkeypatch.setattr(parquet, "read_batches", record_read)
    monkeypatch.delattr(parquet, "read_table")
    bb.load(tmp_path / "original", lazy=True).save(tmp_path / "copy")
    assert file_names.count("trials.parquet") == 1
    assert bb.report(tmp_path / "copy").is_file()


def test_deferred_read_rejects_overwritten_directory(tmp_path):
    first = bb.run(BOOKBAG, out=tmp_path)
    fully_loaded, partially_loaded = bb.load(tmp_path), bb.load(tmp_path, columns=["belief"])
    bb.run(BOOKBAG, seed=9, out=tmp_path, overwrite=True)
    assert_results_equal(fully_loaded, first)
    with pytest.raises(bb.InputError, match="another run"):
        len(partially_loaded.stimuli)


def test_load_ignores_edits_to_scenario_file(tmp_path):
    bb.run(BOOKBAG, out=tmp_path)
    (tmp_path / "scenario.yaml").write_text(bb.show(BOOKBAG | {"seed": 5}))
    assert bb.load(tmp_path).scenario.seed == 0


def test_scenario_with_python_function_loads_but_does_not_rerun(tmp_path):
    cohort = {"cohort": "a", "size": 5, "age": {"uniform": [4, 9]}, "lam": lambda age: 4 / age}
    result = bb.run(BOOKBAG | {"population": [cohort]}, out=tmp_path)
    loaded = bb.load(tmp_path)
    assert_results_equal(loaded, result)
    assert repr(loaded) == repr(result)
    with pytest.raises(bb.InputError, match=r"lam.*Python"):
        bb.run(tmp_path / "scenario.yaml")
    with pytest.raises(bb.InputError, match=r"Python.*lam"):
        bb.run(loaded.scenario)


def test_csv_preserves_precision_and_escapes_formulas(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_export, "_ROWS_PER_TASK", 7)
    bags = {"=A": {"@red": 1, "blue": 2}, "B": {"@red": 2, "blue": 1}}
    names = ["=1+1", "+a", "-b", 'λ, "quoted"']
    population = [{"cohort": name, "size": 2} for name in names]
    result = bb.run({"task": {"kind": "bookbag", "bags": bags}, "population": population})
    result.to_csv(tmp_path / "csv")
    trials = pd.read_csv(tmp_path / "csv/trials.csv", engine="pyarrow")
    assert list(trials["cohort"].unique()) == ["'=1+1", "'+a", "'-b", 'λ, "quoted"']
    for name in result.trials.select_dtypes(["number", "bool"]):
        np.testing.assert_array_equal(trials[name], result.trials[name])
    with (tmp_path / "csv/stimuli.csv").open(encoding="utf-8") as file:
        assert "'@red" in next(csv.reader(file))

    exported = bb.export(result.save(tmp_path / "out"))
    assert exported == tmp_path / "out-csv"
    assert (exported / "trials.csv").read_bytes() == (tmp_path / "csv/trials.csv").read_bytes()


def test_notebook_html_escapes_names():
    population = [{"cohort": "<i>", "size": 1}]
    html = bb.run(BOOKBAG | {"name": "<i>", "population": population})._repr_html_()
    assert html.count("&lt;i&gt;") == 2


def test_format_version_1_directory_loads(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("version-1"), tmp_path / "old")
    result = bb.load(directory)
    assert result.scenario.seed == 1
    assert result.summary()["alpha"].to_dict() == {"children": 0.25, "adults": 1}
    assert len(result.trials) == len(result.stimuli) == 12
