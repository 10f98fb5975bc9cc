"""Real worker processes, which are interrupted and killed."""

import os
import signal
from concurrent.futures import wait
from contextlib import closing
from multiprocessing.connection import Connection

import psutil
import pytest

import boundedbayes as bb
from boundedbayes.execution.base import WorkerLostError
from boundedbayes.execution.local_executor import LocalExecutor
from boundedbayes.execution.worker import Run, pickle_run_function
from boundedbayes.studies.study import FailedRunsWarning
from support.studies import (
    SMALL_SCENARIO,
    TIMEOUT_SECONDS,
    install_inline_executor,
    start_python,
    wait_until,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")

SCENARIO = SMALL_SCENARIO | {"record": ["belief"]}
# No `__main__` guard. The last cell blocks while the file `block` exists.
BLOCKING_SCRIPT = f"""
import os, time
import boundedbayes as bb

def get_lam_when_unblocked(age):
    print("users may print")
    if os.path.exists("block"):
        open(f"pid-{{os.getpid()}}", "w").close()
    while os.path.exists("block"):
        time.sleep(0.02)
    return 2

vary = {{"population.young.lam": [1, lambda age: 9 / age, get_lam_when_unblocked]}}
bb.sweep({SCENARIO}, vary, replicates=4, out="out", jobs=2)
"""
USER_CLASS_SCRIPT = f"""
lazy import colorsys
import boundedbayes as bb
from boundedbayes.config.base import ConfigModel

class ConstantLam(ConfigModel):
    factor: float = 3.0

    def __call__(self, age):
        return self.factor * max(colorsys.hsv_to_rgb(0, 0, 2))

curve = ConstantLam()
overrides = {{"population.young.lam": lambda age: curve(age)}}
sweep = bb.sweep({SCENARIO}, overrides=overrides, jobs=1)
assert sweep.agents["lam"].max() == 6
"""


def wait_for_blocked_workers(directory):
    wait_until(lambda: len(list(directory.glob("pid-*"))) == 2)
    pid_files = list(directory.glob("pid-*"))
    for pid_file in pid_files:
        pid_file.unlink()
    return [psutil.Process(int(pid_file.name.removeprefix("pid-"))) for pid_file in pid_files]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def list_workers(parent):
    """The children of `parent`, except the resource trackers, which last as long as it does."""
    return [
        child
        for child in parent.children()
        if not has_exited(child) and "--process-name" in child.cmdline()
    ]


def submit_function(executor, function):
    return executor.submit_batch([Run(0, 1, pickle_run_function(function))])


def test_script_resumes_after_interrupt_and_kills_and_locks_its_directory(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(BLOCKING_SCRIPT)
    (tmp_path / "block").touch()
    output_directory = tmp_path / "out"
    for signal_number in (signal.SIGINT, signal.SIGKILL):
        with start_python("script.py", cwd=tmp_path) as parent:
            workers = wait_for_blocked_workers(tmp_path)
            with pytest.raises(bb.InputError, match="is writing"):
                bb.sweep(SMALL_SCENARIO, out=output_directory, overwrite=True)
            if signal_number == signal.SIGINT:
                os.killpg(parent.pid, signal_number)  # as a terminal sends Ctrl-C
            else:
                parent.kill()  # the workers must detect this themselves
            assert parent.wait(60) == -signal_number
        wait_until(lambda workers=workers: all(map(has_exited, workers)))
        with pytest.raises(bb.InputError, match="unfinished"):
            bb.load(output_directory)
    with start_python("script.py", cwd=tmp_path) as parent:
        wait_for_blocked_workers(tmp_path)[0].kill()
        (tmp_path / "block").unlink()
        assert parent.wait(TIMEOUT_SECONDS) == 0, (tmp_path / "log").read_text()
    expected_names = {*bb.Sweep._list_file_names(), "report.html", "run.json"}
    assert {path.name for path in output_directory.iterdir()} == expected_names

    install_inline_executor(monkeypatch)
    vary = {"population.young.lam": [1, lambda age: 9 / age, 2]}
    expected = bb.sweep(SCENARIO, vary, replicates=4)
    assert bb.load(output_directory).trials.iloc[:, 1:].equals(expected.trials.iloc[:, 1:])


def test_interrupt_during_worker_startup_prints_nothing(tmp_path):
    arguments = "-m", "boundedbayes", "sweep", "bookbag", "--replicates", 1000, "--jobs", 1
    with start_python(*arguments, cwd=tmp_path) as parent:
        wait_until(lambda: list_workers(psutil.Process(parent.pid)))
        (worker,) = list_workers(psutil.Process(parent.pid))
        wait_until(lambda: worker.cpu_times().user > 0.1)  # it is importing its libraries
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.wait(60) == 130
    assert has_exited(worker)
    assert (tmp_path / "log").read_text() == ""


def test_classes_and_lazy_imports_of_a_script_reach_the_workers(tmp_path):
    (tmp_path / "script.py").write_text(USER_CLASS_SCRIPT)
    with start_python("script.py", cwd=tmp_path) as process:
        assert process.wait(TIMEOUT_SECONDS) == 0, (tmp_path / "log").read_text()


def test_only_the_cell_that_kills_its_worker_fails():
    lam_values = [1, lambda age: os.kill(os.getpid(), signal.SIGKILL), 2]
    with pytest.warns(FailedRunsWarning, match="killed by signal 9"):
        sweep = bb.sweep(SMALL_SCENARIO, {"population.young.lam": lam_values}, jobs=1)
    assert set(sweep.trials["population.young.lam"]) == {"1", "2"}
    assert not list_workers(psutil.Process())


def test_worker_that_exits_while_sending_loses_only_its_batch(tmp_path):
    release_file = tmp_path / "release"

    def exit_while_sending(replicate):
        def send_prefix(connection, buffer):
            os.write(connection.fileno(), buffer[:-1])
            os._exit(3)

        Connection._send = send_prefix
        return {}

    def wait_for_release(replicate):
        wait_until(release_file.exists)
        return {}

    with closing(LocalExecutor(2)) as executor:
        surviving_future = submit_function(executor, wait_for_release)
        lost_future = submit_function(executor, exit_while_sending)
        assert wait([lost_future], TIMEOUT_SECONDS).done
        with pytest.raises(WorkerLostError, match="exited with status 3"):
            executor.collect_outcomes(lost_future)
        release_file.touch()
        (outcome,) = executor.collect_outcomes(surviving_future)
        assert not outcome.is_failure
