"""Output directories that release 0.2.0 wrote (format version 1) load, report and export."""

import shutil

import pandas as pd
import pytest
from release.directory_cases import DIRECTORY_CASES, FORMAT_1_DIRECTORY
from release.fit_cases import get_confidence_tables
from release.snapshots import assert_floats_close, assert_table_matches, read_snapshot

import boundedbayes as bb


@pytest.fixture
def copy_directory(tmp_path):
    return lambda name: shutil.copytree(FORMAT_1_DIRECTORY / name, tmp_path / name)


@pytest.mark.parametrize("name", DIRECTORY_CASES)
def test_directory_loads_as_in_release(name, copy_directory):
    case, expected = DIRECTORY_CASES[name], read_snapshot(f"loaded/{name}")
    loaded = bb.load(copy_directory(name))
    assert isinstance(loaded, getattr(bb, case.class_name))
    tables = case.get_tables(loaded)
    assert list(tables) == list(expected["tables"])
    for table_name, table in tables.items():
        assert_table_matches(table, expected["tables"][table_name])
    for attribute, value in case.get_attributes(loaded).items():
        expected_value = expected["attributes"][attribute]
        if isinstance(expected_value, float):
            expected_value = pytest.approx(expected_value, rel=1e-12)
        assert value == expected_value, attribute
    text = repr(loaded)
    if name == "comparison":  # the release named each criterion's leader, however small the lead
        leaders = "Best by AIC: lam; by BIC: lam; by held-out likelihood: lam."
        text = text.replace(loaded.verdict, leaders)
    assert text == expected["repr"]


@pytest.mark.parametrize("name", ["run", "fit-hierarchical", "fit-per-participant"])
def test_loaded_scenario_simulates_as_stored_file(name, copy_directory):
    directory = copy_directory(name)
    scenario = bb.load(directory).scenario
    assert bb.show(scenario, resolved=True) == bb.show(directory / "scenario.yaml", resolved=True)
    agents = bb.run(scenario, threads=1, progress=False).agents
    assert_table_matches(agents, read_snapshot(f"loaded/{name}")["simulated_agents"])


@pytest.mark.parametrize("name", ["sweep", "power", "recovery"])
def test_stored_study_scenario_is_valid(name):
    assert bb.check(FORMAT_1_DIRECTORY / name / "scenario.yaml").rows > 0


def test_run_loads_lazily_and_by_column(copy_directory):
    directory, expected = copy_directory("run"), read_snapshot("loaded/run")["tables"]
    lazy = bb.load(directory, lazy=True)
    assert_table_matches(lazy.summary(), expected["summary"])
    assert_table_matches(lazy.trials, expected["trials"])
    selected = bb.load(directory, columns=["entropy"]).trials
    expected = lazy.trials[["agent", "block", "trial", "entropy", "participant"]]
    pd.testing.assert_frame_equal(selected, expected)


def test_sweep_loads_by_cell(copy_directory):
    directory = copy_directory("sweep")
    selected = bb.load(directory, cells={"task.trials": 3, "replicate": 2}).trials
    expected = bb.load(directory).trials.query("`task.trials` == 3 and replicate == 2")
    assert len(selected) == 24
    pd.testing.assert_frame_equal(selected, expected.reset_index(drop=True))


@pytest.mark.parametrize("name", DIRECTORY_CASES)
def test_report_is_rebuilt(name, copy_directory):
    directory = copy_directory(name)
    assert bb.report(directory) == directory / "report.html"
    page = (directory / "report.html").read_text("utf-8")
    assert "<table" in page
    assert "</html>" in page


@pytest.mark.parametrize("name", DIRECTORY_CASES)
def test_export_writes_every_table(name, copy_directory, tmp_path):
    directory = copy_directory(name)
    output_directory = bb.export(directory, out=tmp_path / "exported")
    paths = sorted(directory.glob("*.parquet"))
    assert paths
    for path in paths:
        stored, csv_path = pd.read_parquet(path), output_directory / f"{path.stem}.csv"
        assert csv_path.is_file()
        if stored.empty:
            continue
        exported = pd.read_csv(csv_path)
        if "agent" in stored:  # the trials of paired conditions gain `participant`
            exported = exported.drop(columns="participant", errors="ignore")
        assert list(exported.columns) == list(stored.columns)
        assert len(exported) == len(stored)
        for column in stored.select_dtypes("number"):
            assert_floats_close(exported[column], stored[column], column)


def assert_analysis_matches_release(analysis):
    expected = read_snapshot("loaded/confidence")
    tables = get_confidence_tables(analysis)
    # The directory holds `trials` as CSV, which keeps values but not dtypes or categories.
    for table_name, table in tables.items():
        assert_table_matches(table, expected["tables"][table_name], check_dtypes=False)
    assert analysis.noise == expected["attributes"]["noise"]
    assert repr(analysis).startswith(expected["repr"] + "\n\nCalibration")


def test_confidence_directory_loads_as_analysis(copy_directory):
    assert_analysis_matches_release(bb.load(copy_directory("confidence")))
