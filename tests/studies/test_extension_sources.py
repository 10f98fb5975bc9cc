"""Users' classes reach worker processes, and their source identifies a study."""

import importlib
import inspect
import sys

import pytest

import boundedbayes as bb
from boundedbayes.storage.directory import CHECKPOINT_FILE
from extensions import bus_arrivals, partial_adjustment, power_choice
from support.studies import TIMEOUT_SECONDS, assert_tables_equal, start_python

CLASS_SOURCE = "\n".join(map(inspect.getsource, (bus_arrivals, partial_adjustment, power_choice)))
# The first cell fails if the file "resumed" exists, and the second fails unless it does.
SWEEP_SOURCE = """
from pathlib import Path
import boundedbayes as bb
cohort = {
    "size": 3,
    "age": 8,
    "rule": {"kind": "partial_adjustment", "adjustment": 0.5},
    "response": {"kind": "power_choice", "sharpness": 2},
}
scenario = {"seed": 1, "task": {"kind": "bus_arrivals", "trials": 3}, "population": [cohort]}
is_resumed = Path("resumed").exists
values = [lambda age: 0.25 / (not is_resumed()), lambda age: 1 / is_resumed()]
vary = {"population.0.adjustment": values}
sweep = bb.sweep(scenario, vary, replicates=2, jobs=2, out="out")
"""
NOTEBOOK_SOURCE = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in {cells!r}:
    shell.run_cell(cell).raise_error()
"""
LOAD_SOURCE = """
import sys
import boundedbayes as bb
sweep = bb.load("out", lazy=False)
assert "partial_adjustment" in sweep.html()
assert len(sweep.summary()) == 2
bb.load(sweep.save("copy")), bb.export("out"), bb.report("out"), repr(sweep)
assert "user_classes" not in sys.modules
"""
RULE_MODULE_SOURCE = """
import boundedbayes as bb
from math import sqrt as transform
WEIGHT = 0.5
OTHER = 7
def compute_alpha():
    return transform(WEIGHT)
class Mixin:
    def compute_exponents(self, parameters):
        return bb.Exponents(alpha=compute_alpha(), beta=1.0)
class EditedRule(Mixin, bb.UpdateRule):
    pass
"""
DEFINITION_ERROR = "different definition of a task, rule or choice model"


def run_script(directory, source):
    """The exit status and output of `source` in a new process."""
    (directory / "log").unlink(missing_ok=True)
    (directory / "script.py").write_text(source)
    with start_python("-B", "script.py", cwd=directory) as process:
        return process.wait(TIMEOUT_SECONDS), (directory / "log").read_text()


def run_sweep(directory, location, class_source):
    if location == "module":
        (directory / "user_classes.py").write_text(class_source)
        return run_script(directory, "import user_classes" + SWEEP_SOURCE)
    if location == "notebook":  # in which the first cell was executed twice
        cells = [CLASS_SOURCE, class_source, SWEEP_SOURCE]
        return run_script(directory, NOTEBOOK_SOURCE.format(cells=cells))
    return run_script(directory, class_source + SWEEP_SOURCE)


@pytest.mark.parametrize("location", ["module", "script", "notebook"])
def test_sweep_on_workers_resumes_only_with_unchanged_classes(
    tmp_path, monkeypatch, location, inline_executor
):
    if location == "notebook":
        pytest.importorskip("IPython")
        monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    exit_status, output = run_sweep(tmp_path, location, CLASS_SOURCE)
    assert exit_status == 0, output
    assert "2 of 4 runs failed" in output

    (tmp_path / "resumed").touch()
    edited_source = CLASS_SOURCE.replace("+ log_likelihood", "+ 2 * log_likelihood")
    exit_status, output = run_sweep(tmp_path, location, edited_source)
    assert exit_status == 1
    assert DEFINITION_ERROR in output

    assert run_sweep(tmp_path, location, "# A comment.\n\n" + CLASS_SOURCE) == (0, "")
    assert not (tmp_path / "out" / CHECKPOINT_FILE).exists()
    cohort = {
        "size": 3,
        "age": 8,
        "rule": partial_adjustment.PartialAdjustment(adjustment=0.5),
        "response": power_choice.PowerChoice(sharpness=2),
    }
    expected = bb.sweep(
        {"seed": 1, "task": bus_arrivals.BusArrivals(trials=3), "population": [cohort]},
        {"population.0.adjustment": [lambda age: 0.25, lambda age: 1]},
        replicates=2,
    )
    assert_tables_equal(bb.load(tmp_path / "out"), expected)
    if location == "module":
        assert run_script(tmp_path, LOAD_SOURCE) == (0, "")


@pytest.fixture
def import_rule_module(tmp_path, monkeypatch):
    """A function that writes `RULE_MODULE_SOURCE` to a directory, imports it and gives its path."""

    def import_from(directory_name):
        (directory := tmp_path / directory_name).mkdir()
        (path := directory / f"{module_name}.py").write_text(RULE_MODULE_SOURCE)
        monkeypatch.syspath_prepend(directory)
        importlib.import_module(module_name)
        return path

    module_name = tmp_path.name  # unique, because `is_user_module` is cached by name
    yield import_from
    del sys.modules[module_name]


def sweep_rule_by_kind(output_directory):
    scenario = {"seed": 1, "task": {"kind": "bookbag", "trials": 2}, "population": [{"size": 2}]}
    return bb.sweep(scenario, {"population.0.rule": ["lam", "edited_rule"]}, out=output_directory)


@pytest.mark.parametrize("directory_name", ["project", "site-packages"])
def test_file_edited_after_import_is_rejected_for_a_varied_kind(
    tmp_path, import_rule_module, inline_executor, directory_name
):
    path = import_rule_module(directory_name)
    sweep_rule_by_kind(tmp_path / "out")
    for old_text, new_text in [("0.5", "0.6"), ("sqrt", "exp"), ("beta=1.0", "beta=0.9")]:
        path.write_text(RULE_MODULE_SOURCE.replace(old_text, new_text))
        with pytest.raises(bb.InputError, match=DEFINITION_ERROR):
            sweep_rule_by_kind(tmp_path / "out")
    path.write_text(RULE_MODULE_SOURCE)
    sweep_rule_by_kind(tmp_path / "out")
    assert len(inline_executor.executed_runs) == 2


def test_unrelated_edit_keeps_the_results(tmp_path, import_rule_module, inline_executor):
    path = import_rule_module("project")
    sweep_rule_by_kind(tmp_path / "out")
    source = RULE_MODULE_SOURCE.replace("OTHER = 7", "OTHER = 8").replace("WEIGHT = 0.5\n", "")
    source = source.replace("class Mixin:", "class Mixin:\n    'A docstring.'")
    path.write_text(f"# A comment.\n{source}WEIGHT = 0.5\n")
    sweep_rule_by_kind(tmp_path / "out")
    assert len(inline_executor.executed_runs) == 2
