import os
import signal
import subprocess
import sys
import time
from pathlib import Path
lazy import resource

import pytest

import boundedbayes as bb
from boundedbayes._core import progress
from boundedbayes.cli import COMMANDS
from boundedbayes.runs import run
from boundedbayes.scenario import bundled
from support.command import run_command

COMMAND_PREFIX = [sys.executable, "-m", "boundedbayes"]
SCENARIO_YAML = """\
task: {kind: bookbag, trials: 3}
population:
  - {cohort: "[bold]kids[/]", size: 10, lam: 1}
record: []
"""
requires_posix = pytest.mark.skipif(os.name == "nt", reason="needs signals and resource limits")


@pytest.fixture(autouse=True)
def write_scenario_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.yaml").write_text(SCENARIO_YAML)


def read_files(directory):
    return {file.name: file.read_bytes() for file in Path(directory).iterdir()}


def test_run_prints_a_summary_and_writes_a_new_directory_each_time():
    command_result = run_command(
        "run", "study.yaml", "--seed", 0, "--set", "task.trials=5", "--threads", 1
    )
    assert (command_result.exit_status, command_result.stderr) == (0, "")
    assert "[bold]kids[/]" in command_result.stdout
    assert str(Path("results/study-001/report.html")) in command_result.stdout
    result = bb.load("results/study-001")
    assert (len(result.trials), result.scenario.seed) == (50, 0)
    run_command("run", "study.yaml")
    assert len(bb.load("results/study-002").trials) == 30


def test_directory_is_replaced_only_with_overwrite():
    run_command("run", "study.yaml", "--out", "out", "--seed", 1)
    assert run_command("run", "study.yaml", "--out", "out", "--seed", 2).exit_status == 2
    assert bb.load("out").scenario.seed == 1
    assert (
        run_command(
            "run", "out/scenario.yaml", "--out", "out", "--seed", 2, "--overwrite"
        ).exit_status
        == 0
    )
    assert bb.load("out").scenario.seed == 2


def test_report_and_export_read_a_directory():
    run_command("run", "study.yaml", "--out", "out")
    Path("out/report.html").unlink()
    assert run_command("report", "out").exit_status == 0
    assert "[bold]kids[/]" in Path("out/report.html").read_text(encoding="utf-8")
    assert run_command("export", "out").exit_status == 0
    assert len(Path("out-csv/trials.csv").read_text().splitlines()) == 31


def test_each_bundled_scenario_is_listed_and_can_be_copied_and_checked():
    listed_names = [line.split()[0] for line in run_command("list").stdout.splitlines()]
    assert listed_names == sorted(bundled())
    for name in listed_names:
        Path(f"{name}.yaml").write_text(run_command("show", name).stdout, encoding="utf-8")
        assert run_command("check", f"{name}.yaml") == (0, f"{bb.check(name)}\n", "")


def test_check_estimates_the_size_and_show_resolves_defaults():
    assert (
        "10 agents and 70 trials"
        in run_command("check", "study.yaml", "--set", "task.trials=7").stdout
    )
    assert "chips_per_trial: 1" in run_command("show", "study.yaml", "--resolved").stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("run developmnt", "Did you mean 'development'"),
        ("run study.yaml --set population.0.lam=-1", "lam"),
        ("run study.yaml --set task.trails=3", "trials"),
        ("run study.yaml --set task.trials", "KEY=VALUE"),
        ("run study.yaml --threads 0", "--threads"),
        ("run study.yaml --seed -1", "seed"),
        ("run study.yaml --out study.yaml", "is a file"),
        ("run study.yaml --out study.yaml/inside", "study.yaml"),
        ("check missing.yaml", "missing.yaml"),
        ("show missing.yaml", "missing.yaml"),
        ("report missing", "does not exist"),
        ("export .", "not a results"),
    ],
)
def test_invalid_input_exits_with_2_and_writes_nothing(arguments, expected_message):
    command_result = run_command(*arguments.split())
    assert (command_result.exit_status, command_result.stdout) == (2, "")
    assert expected_message in command_result.stderr
    assert [file.name for file in Path().iterdir()] == ["study.yaml"]


@pytest.mark.parametrize(
    ("error_type", "exit_status"), [(MemoryError, 2), (KeyboardInterrupt, 130)]
)
def test_aborted_run_exits_without_a_traceback(monkeypatch, error_type, exit_status):
    def raise_error(*_):
        raise error_type

    monkeypatch.setattr(run.Simulation, "_run_chunks", raise_error)
    assert run_command("run", "study.yaml").exit_status == exit_status
    assert not list(Path("results").iterdir())


def test_help_and_version_import_no_large_library():
    completed_process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "boundedbayes", "--help"],
        capture_output=True,
        text=True,
    )
    imported_modules = {
        line.split("|")[-1].strip() for line in completed_process.stderr.splitlines()
    }
    assert "typer" in imported_modules
    assert not imported_modules & {"numpy", "pandas", "pydantic", "matplotlib", "rich"}
    assert all(f"  {name} " in completed_process.stdout for name in COMMANDS)
    assert run_command("--version").stdout == f"boundedbayes {bb.__version__}\n"


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_reported_only_to_a_terminal(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.show_progress("label", 10, unit="trials") as advance_progress:
        assert (advance_progress is not None) == is_terminal


@requires_posix
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_signal_during_a_run_keeps_earlier_results(signal_name):
    earlier_result = bb.run("study.yaml", out="out")
    long_run_options = [
        "--set",
        "population.0.size=300000",
        "--set",
        "task.trials=2000",
        "--threads",
        "1",
    ]
    with subprocess.Popen(
        [*COMMAND_PREFIX, "run", "study.yaml", "--out", "out", "--overwrite", *long_run_options],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while process.poll() is None and not list(Path("out").glob(".*/trials.parquet")):
            time.sleep(0.01)
        process.send_signal(getattr(signal, signal_name))
        assert process.stderr.read() == b""
    assert process.returncode == (130 if signal_name == "SIGINT" else -9)
    assert bb.load("out").trials.equals(earlier_result.trials)
    bb.run("study.yaml", out="out", overwrite=True)
    assert not list(Path("out").glob(".*"))


@requires_posix
def test_failed_write_keeps_earlier_results():
    bb.run("study.yaml", out="out")
    original_files = read_files("out")
    completed_process = subprocess.run(
        [*COMMAND_PREFIX, "run", "bookbag", "--out", "out", "--overwrite"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert completed_process.returncode == 2
    assert "out: File too large. Free some space" in completed_process.stderr
    assert "Traceback" not in completed_process.stderr
    assert read_files("out") == original_files
