import os
import subprocess
import sys

import pytest

from boundedbayes._core import cgroups, thread_pool

AFFINITY_SCRIPT = """
import os
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import boundedbayes as bb
from boundedbayes.execution.local_executor import LocalExecutor
print(bb.PopulationModel("bookbag").simulation.thread_count, LocalExecutor(None).get_capacity())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs sched_setaffinity")
def test_affinity_mask_limits_threads_and_workers():
    assert subprocess.check_output([sys.executable, "-c", AFFINITY_SCRIPT], text=True) == "1 1\n"


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "9900000 100000"}, 8),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "100000", "cpu,cpuacct/cpu.cfs_period_us": "50000"}, 2),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "50000"}, 8),
    ],
)
def test_cgroup_quota_limits_cpu_count(tmp_path, monkeypatch, files, expected_count):
    for name, text in (files | {"cgroup": "5:cpu,cpuacct:/job/step\n0::/job/step"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(thread_pool, "_get_cpu_quotas", cgroups.read_cpu_quotas)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    assert thread_pool.get_cpu_count() == expected_count
