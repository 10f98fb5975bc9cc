import os

import pytest

import boundedbayes as bb
from support.scenarios import make_bookbag_scenario, make_concept_scenario

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the limits are those of Unix")

SCENARIO = make_bookbag_scenario({"trials": 3}, size=4, lam={"free": 1}, report_noise=0.3)
PATH_CONSUMERS = {
    "run": bb.run,
    "show": bb.show,
    "load": bb.load,
    "report": bb.report,
    "export": bb.export,
    "replay": bb.replay,
    "regress": bb.regress,
    "table": lambda path: bb.run(SCENARIO | {"population": [{"table": path}]}),
    "fit": lambda path: bb.fit(SCENARIO, path),
    "out": lambda path: bb.run(SCENARIO, out=path),
    "save": lambda path: bb.run(SCENARIO).save(path),
    "to_csv": lambda path: bb.run(SCENARIO).to_csv(path),
    "fit's out": lambda path: bb.fit(SCENARIO, bb.run(SCENARIO), out=path),
    "sweep's out": lambda path: bb.sweep(SCENARIO, {"task.trials": [1]}, jobs=1, out=path),
    "concept fit": lambda path: bb.fit(make_concept_scenario(lam="free"), path),
}
INVALID_PATHS = {
    "long name": "x" * 300,
    "long name in a new directory": "new/" + "x" * 300,
    "long path": "x/" * 3000,
    "too long with a file name appended": ("x" * 200 + "/") * 20 + "x" * 60,
    "null": "a\0b",
    "inside a file": "file/inside",
    "unknown user": "~nobody-by-this-name/x",
}


@pytest.mark.parametrize("use_path", PATH_CONSUMERS.values(), ids=PATH_CONSUMERS)
@pytest.mark.parametrize("path", INVALID_PATHS.values(), ids=INVALID_PATHS)
def test_invalid_path_raises_input_error(tmp_path, monkeypatch, use_path, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(bb.InputError, match=r"Cannot use|Cannot read|does not exist|is no file"):
        use_path(path)
