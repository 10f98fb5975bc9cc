import csv
import json
import shutil

import pandas as pd
import pyarrow as pa
import pytest

import boundedbayes as bb
from boundedbayes.storage.formula_escaping import escape_formulas, unescape_formulas
from boundedbayes.storage.stored_trials import resolve_data_path

SCENARIO = {
    "seed": 1,
    "task": {"kind": "bookbag", "trials": 6},
    "conditions": {
        "-load": {"set": {"lam": {"free": 0.5}}},
        "+load": {"set": {"lam": {"free": 2}}},
    },
    "population": [{"cohort": name, "size": 10, "report_noise": 0.3} for name in ("=a", "@b")],
}


def test_escape_round_trips_and_leaves_no_formula():
    texts = ["-load", "+1", "=A1", "@x", " =A1", "\tx", "'-load", "''=1", "'tis", "a-b", "'", ""]
    escaped = escape_formulas(pa.array(texts)).to_pylist()
    assert not any(text.lstrip(" ").startswith(tuple("=+-@\t")) for text in escaped)
    assert unescape_formulas(pd.Series(escaped)).tolist() == texts


def test_csv_export_with_formula_prefixes_gives_same_fit(tmp_path):
    result = bb.run(SCENARIO)
    directory = result.to_csv(tmp_path / "tables")
    with (directory / "trials.csv").open(encoding="utf-8") as file:
        assert {row["condition"] for row in csv.DictReader(file)} == {"'-load", "'+load"}
    expected = bb.fit(SCENARIO, result).estimates
    for source in (directory, shutil.copy(directory / "trials.csv", tmp_path / "copy.csv")):
        pd.testing.assert_frame_equal(bb.fit(SCENARIO, source).estimates, expected)


def test_newer_format_version_is_refused_by_data_readers(tmp_path):
    directory = bb.run(SCENARIO).save(tmp_path / "run")
    export = bb.export(directory)
    for path in (directory / "run.json", export / "run.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 2}))
    for source in (directory, directory / "trials.parquet", export, export / "trials.csv"):
        for read in (bb.regress, bb.confidence, lambda path: bb.fit(SCENARIO, path)):
            with pytest.raises(bb.InputError, match=r"format version 2.*Upgrade"):
                read(source)


def test_unrelated_run_json_is_ignored(tmp_path):
    (tmp_path / "run.json").write_text('{"experimenter": "A"}')
    (tmp_path / "trials.csv").write_text("participant\n1\n")
    for path in (tmp_path, tmp_path / "trials.csv"):
        assert resolve_data_path(path) == (path, False)
