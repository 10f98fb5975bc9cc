import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.runs import run
from boundedbayes.simulation import engine
from boundedbayes.simulation.trial_writer import TrialWriter
from boundedbayes.storage.parquet import TableWriter
from support.command import run_command

SCENARIO = {
    "name": "study",
    "seed": 1,
    "task": {"kind": "bookbag", "trials": 12},
    "population": [{"cohort": "a", "size": 30, "lam": 1}, {"cohort": "b", "size": 20, "budget": 1}],
}
# The event's product overflows, which is refused just before trial 6.
OVERFLOW_EVENTS = [{"trial": trial, "cohort": "a", "multiply": {"lam": 1e200}} for trial in (6, 6)]
FAILING_SCENARIO = SCENARIO | {"events": OVERFLOW_EVENTS}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[None, 16, 120], ids=["in-memory", "partial-step-batches", "step-batches"])
def configure_streaming(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(run, "MAX_IN_MEMORY_ROWS", 0)
        monkeypatch.setattr(engine, "BATCH_ROWS", request.param)


def inject_error(monkeypatch, error, trial):
    write_chunk = TrialWriter.write_chunk

    def write_or_raise(self, chunk, *arguments):
        if chunk.trial.trial == trial and chunk.group.spec.first_agent + chunk.rows.stop == 50:
            raise error
        write_chunk(self, chunk, *arguments)

    monkeypatch.setattr(TrialWriter, "write_chunk", write_or_raise)


def assert_saved_prefix(directory, expected, step_count=None):
    saved = bb.load(directory, allow_incomplete=True)
    assert saved.incomplete.completed_steps == (step_count or saved.incomplete.completed_steps) > 0
    for name in ("trials", "stimuli"):
        table = getattr(expected, name)
        prefix = table[table["trial"] <= saved.incomplete.completed_steps]
        pd.testing.assert_frame_equal(getattr(saved, name), prefix, check_exact=True)
    pd.testing.assert_frame_equal(saved.agents, expected.agents)
    return saved


@pytest.mark.usefixtures("configure_streaming")
@pytest.mark.parametrize(
    "error_class", [bb.InputError, MemoryError, ZeroDivisionError, KeyboardInterrupt]
)
def test_failed_run_saves_completed_steps(error_class, monkeypatch):
    expected = bb.run(SCENARIO)
    inject_error(monkeypatch, error_class("injected"), trial=8)
    with pytest.raises(error_class, match="first 7 of 12 trials per agent are saved in out"):
        bb.run(SCENARIO, out="out", threads=2)
    assert "injected" in assert_saved_prefix("out", expected, 7).incomplete.cause
    assert [path.name for path in Path("out").iterdir()] == ["incomplete"]


@pytest.mark.usefixtures("configure_streaming")
def test_refused_event_saves_completed_steps_and_marks_error_result():
    with pytest.raises(bb.InputError, match="marked incomplete") as raised:
        bb.run(FAILING_SCENARIO, out="out")
    assert_saved_prefix("out", bb.run(SCENARIO), 5)
    assert raised.value.result.incomplete.completed_steps == 5


@pytest.mark.parametrize("error_class", [RuntimeError, KeyboardInterrupt])
def test_hook_error_saves_completed_steps(error_class):
    def raise_at_trial_four(model):
        if model.next_trial == (1, 4):
            raise error_class

    with pytest.raises((bb.InputError, KeyboardInterrupt), match="first 3 of 12"):
        bb.run(SCENARIO | {"hooks": {"before_trial": raise_at_trial_four}}, out="out")
    assert_saved_prefix("out", bb.run(SCENARIO), 3)


@pytest.mark.parametrize("uses_signal", [False, True])
def test_interrupt_between_table_writes_keeps_tables_aligned(uses_signal, monkeypatch):
    expected, write, calls = bb.run(SCENARIO), TableWriter.write, iter(range(1000))

    def write_or_interrupt(self, frame):
        if next(calls) == 3:  # the second batch of stimuli
            if not uses_signal:
                raise KeyboardInterrupt
            signal.raise_signal(signal.SIGINT)
        write(self, frame)

    monkeypatch.setattr(run, "MAX_IN_MEMORY_ROWS", 0)
    monkeypatch.setattr(engine, "BATCH_ROWS", 100)
    monkeypatch.setattr(TableWriter, "write", write_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        bb.run(SCENARIO, out="out")
    assert_saved_prefix("out", expected, 8 if uses_signal else 4)


def test_failure_in_first_step_leaves_no_directory(monkeypatch, tmp_path):
    inject_error(monkeypatch, MemoryError(), trial=1)
    with pytest.raises(MemoryError):
        bb.run(SCENARIO, out="out")
    assert not list(tmp_path.iterdir())


def test_failed_overwrite_keeps_earlier_results():
    expected = bb.run(SCENARIO, seed=2, out="out")
    with pytest.raises(bb.InputError):
        bb.run(FAILING_SCENARIO, out="out", overwrite=True)
    assert bb.load("out").trials.equals(expected.trials)
    assert_saved_prefix("out/incomplete", bb.run(SCENARIO), 5)


def test_rerun_needs_no_overwrite_and_deletes_incomplete_run(tmp_path):
    for _ in range(2):
        with pytest.raises(bb.InputError, match="marked incomplete"):
            bb.run(FAILING_SCENARIO, out="out")
    bb.run(SCENARIO, out="out")
    assert bb.load("out").incomplete is None
    assert not (tmp_path / "out/incomplete").exists()


def test_user_directory_named_incomplete_is_not_replaceable(tmp_path):
    (tmp_path / "out/incomplete").mkdir(parents=True)
    (tmp_path / "out/incomplete/notes.txt").write_text("mine")
    with pytest.raises(bb.InputError, match="not empty"):
        bb.run(SCENARIO, out="out")


def test_every_reader_refuses_incomplete_run(tmp_path):
    with pytest.raises(bb.InputError) as raised:
        bb.run(FAILING_SCENARIO, out="out")
    result = raised.value.result
    directories = ["out", "out/incomplete", result.save("copy")]
    exports = [result.to_csv("tables"), bb.export("out", allow_incomplete=True)]
    exports += ["tables/incomplete-trials.csv", "out/incomplete/incomplete-trials.parquet"]
    model = {"task": SCENARIO["task"], "population": [{"size": 1, "lam": "free"}]}
    analyses = [bb.regress, bb.confidence, bb.replay, lambda source: bb.fit(model, source)]
    calls = [(read, path) for read in (bb.load, bb.report, bb.export) for path in directories]
    calls += [(read, source) for read in analyses for source in (*directories, *exports, result)]
    for read, source in calls:
        with pytest.raises(bb.InputError, match=r"incomplete.*after 5 of 12 trials"):
            read(source)
    assert not list(tmp_path.rglob("trials.*"))
    manifest = json.loads((tmp_path / "out/incomplete/run.json").read_bytes())
    assert (manifest["kind"], manifest["incomplete"]["total_steps"]) == ("incomplete-run", 12)


def test_command_line_reports_location_and_displays_are_marked(tmp_path):
    (tmp_path / "study.yaml").write_text(bb.show(FAILING_SCENARIO))
    command_result = run_command("run", "study.yaml")
    assert command_result.exit_status == 2
    assert str(Path("results/study-001/incomplete")) in command_result.stderr
    for command in ("report", "export"):
        assert run_command(command, "results/study-001").exit_status == 2
        assert run_command(command, "results/study-001", "--allow-incomplete").exit_status == 0
    page = (tmp_path / "results/study-001/incomplete/report.html").read_text(encoding="utf-8")
    assert "This run is incomplete. It stopped after 5 of 12" in page
    result = bb.load("results/study-001", allow_incomplete=True)
    assert "study (INCOMPLETE)" in repr(result)
    assert result.plot.belief().axes[0].get_title("right") == "Incomplete run"


SIGNAL_SCRIPT = """
import os, sys
from boundedbayes import cli
from boundedbayes.runs import run
from boundedbayes.simulation import engine
run.MAX_IN_MEMORY_ROWS, engine.BATCH_ROWS = 0, 50
prepare_range = engine.Simulation._prepare_range
def signal_then_prepare(self, max_steps):
    if self.completed_steps == 9:
        os.kill(os.getpid(), int(sys.argv[1]))
    return prepare_range(self, max_steps)
engine.Simulation._prepare_range = signal_then_prepare
cli.main(["run", "study.yaml", "--out", "out"])
"""


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_terminated_process_never_leaves_a_complete_run(signal_name, tmp_path):
    (tmp_path / "study.yaml").write_text(bb.show(SCENARIO))
    command = [sys.executable, "-c", SIGNAL_SCRIPT, str(signal.Signals[signal_name].value)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    for read in (bb.load, bb.regress):
        with pytest.raises(bb.InputError, match=r"incomplete run|was killed"):
            read("out")
    if signal_name == "SIGTERM":
        assert process.returncode == 143
        assert "marked incomplete" in process.stderr
        assert_saved_prefix("out", bb.run(SCENARIO), 9)
    assert len(bb.run(SCENARIO, out="out").trials) == 600
