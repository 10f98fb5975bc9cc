"""A real Dask cluster on the loopback interface."""

import json
import os
import signal
import socket
import sys
from contextlib import ExitStack

import pytest

import boundedbayes as bb
from boundedbayes.execution import dask_executor
from support.command import run_command
from support.studies import (
    SMALL_SCENARIO,
    assert_tables_equal,
    install_inline_executor,
    start_python,
    wait_until,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")


def test_cluster_gives_the_same_tables_after_losing_a_worker(tmp_path, monkeypatch):
    scheduler_file = tmp_path / "scheduler.json"
    kill_worker_flag = tmp_path / "kill-worker"
    scheduler_killed_flag = tmp_path / "scheduler-killed"
    network_options = [
        *("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
        *("--scheduler-file", scheduler_file),
    ]
    scheduler_arguments = ["-m", "dask", "scheduler", "--port", 0, *network_options]
    worker_arguments = ["-m", "dask", "worker", "--no-nanny", "--nthreads", 1, *network_options]
    worker_arguments += ["--local-directory", tmp_path]

    def kill_worker_once(age):
        if kill_worker_flag.exists():
            kill_worker_flag.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return 2

    def kill_scheduler_once(age):
        if not scheduler_killed_flag.exists():
            scheduler_killed_flag.touch()
            os.kill(scheduler_pid, signal.SIGKILL)
        return 2

    vary = {"task.trials": [2, 3], "population.young.lam": [lambda age: 9 / age, kill_worker_once]}
    interrupted_options = {
        "vary": {"population.young.lam": [1, kill_scheduler_once]},
        "out": tmp_path / "out",
    }
    with ExitStack() as stack:
        scheduler_pid = stack.enter_context(start_python(*scheduler_arguments, cwd=tmp_path)).pid
        workers = [
            stack.enter_context(start_python(*worker_arguments, cwd=tmp_path)) for _ in range(2)
        ]
        wait_until(lambda: (tmp_path / "log").read_text().count("Registered to") == 2)
        address = json.loads(scheduler_file.read_text())["address"]

        kill_worker_flag.touch()
        cluster_sweep = bb.sweep(SMALL_SCENARIO, vary, replicates=5, scheduler=address)
        wait_until(lambda: sum(worker.poll() is not None for worker in workers) == 1)

        with pytest.raises(bb.InputError, match="scheduler was lost"):
            bb.sweep(SMALL_SCENARIO, **interrupted_options, scheduler=address, jobs=1)

    inline_executor = install_inline_executor(monkeypatch)
    assert len(bb.sweep(SMALL_SCENARIO, **interrupted_options).agents) == 12
    assert inline_executor.executed_runs == [(1, 1)]
    assert_tables_equal(cluster_sweep, bb.sweep(SMALL_SCENARIO, vary, replicates=5))


def test_unreachable_scheduler_and_missing_extra_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))  # reserved by this test, and not listening
        _, port = bound_socket.getsockname()
        address = f"tcp://127.0.0.1:{port}"
        arguments = "sweep", "bookbag", "--out", tmp_path / "out", "--scheduler", address
        exit_status, _, stderr = run_command(*arguments)
        assert exit_status == 2
        assert f"Cannot reach a Dask scheduler at '{address}'" in stderr
        monkeypatch.setitem(sys.modules, "distributed", None)
        exit_status, _, stderr = run_command(*arguments)
        assert exit_status == 2
        assert "boundedbayes[dask]" in stderr
    assert not (tmp_path / "out").exists()
