"""Lazy imports and local modules, on local workers and on Dask workers that lack the modules."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.studies import TIMEOUT_SECONDS

LOCAL_FILES = {
    "lab/__init__.py": "",
    "lab/constants.py": "LAM = 3.0",
    "lab/gains.py": "GAIN = 1.0",
    "lab/offsets.py": "OFFSET = 0.0",
    "lab/curves.py": """
import threading
lazy from .constants import LAM
LOCK = threading.Lock()
def compute_lam(age):
    with LOCK:
        return LAM
""",
    "namespace/limits.py": "LIMIT = 100",
    "local_rule.py": """
import boundedbayes as bb
lazy from math import sqrt
class LocalRule(bb.UpdateRule):
    def compute_exponents(self, parameters):
        return bb.Exponents(alpha=sqrt(0.25), beta=1.0)
""",
}
SCRIPT = """
import sys
import boundedbayes as bb
import local_rule
from lab.curves import compute_lam
lazy import lab.gains
lazy import lab.offsets
lazy import xml.dom.minidom
lazy import xml.sax.saxutils
lazy import uninstalled_library
lazy from statistics import fmean

class Agent(bb.LearnerAgent):
    lam: float = 3.0
    def step(self):
        from namespace.limits import LIMIT
        assert self.trial < LIMIT * lab.gains.GAIN + lab.offsets.OFFSET

def check_imports(model):
    assert xml.dom.minidom.Node and xml.sax.saxutils.escape and fmean([1, 3]) == 2
    if model.steps > 100:
        uninstalled_library.call()

def check_sweep(expected_alpha, **options):
    cohorts = [
        {"cohort": "curve", "size": 1, "age": 5, "lam": compute_lam, "agent_class": Agent},
        {"cohort": "rule", "size": 1, "rule": "local_rule"},
    ]
    scenario = {
        "task": {"kind": "bookbag", "trials": 1},
        "population": cohorts,
        "hooks": {"after_trial": check_imports},
    }
    sweep = bb.sweep(scenario, {"task.blocks": [1]}, jobs=1, **options)
    assert sweep.trials.alpha.tolist() == [expected_alpha, 0.5], sweep.trials.alpha

def compute_confidence(predictive, response):
    return predictive.max(axis=1) * fmean([lab.gains.GAIN])

def check_recovery_and_power(**options):
    cohort = {"size": 8, "age": {"uniform": [4, 12]}, "report_noise": 0.2}
    cohort["lam"] = {"log_linear": {"intercept": {"free": 2}, "slope": {"free": -0.2}}}
    cohort["confidence"] = compute_confidence
    scenario = {"task": {"kind": "bookbag", "trials": 4}, "population": [cohort], "seed": 1}
    for run_study in (bb.recover, bb.power):
        assert run_study(scenario, studies=2, jobs=1, **options).failures.empty

options = {"scheduler": sys.argv[2] if len(sys.argv) > 2 else None}
check_sweep(float(sys.argv[1]), **options)
if sys.argv[1] == "0.125":
    check_recovery_and_power(**options)
"""


@pytest.fixture
def project_directory(tmp_path):
    for name, source in (LOCAL_FILES | {"script.py": SCRIPT}).items():
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    return tmp_path / "project"


def run_script(directory, *arguments):
    import_path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    process = subprocess.run(
        [sys.executable, "-B", "script.py", *arguments],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": import_path},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    assert process.returncode == 0, process.stderr


def test_user_imports_work_on_local_workers(project_directory):
    run_script(project_directory, "0.25")


def test_dask_workers_receive_current_source_of_local_modules(project_directory, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path / "dask"),
    ) as cluster:
        run_script(project_directory, "0.25", cluster.scheduler_address)
        (project_directory / "lab/constants.py").write_text("LAM = 7.0")
        run_script(project_directory, "0.125", cluster.scheduler_address)
