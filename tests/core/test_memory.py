import subprocess
import sys

import pytest

import boundedbayes as bb
from boundedbayes._core import cgroups, memory
from support.scenarios import make_bookbag_scenario, make_concept_scenario


@pytest.fixture
def limited_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 300_000_000)


@pytest.mark.usefixtures("limited_memory")
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            make_bookbag_scenario(size=10**6),
            r"20,000,000 rows needs about 3\.\d GB.*0\.3 GB is available.*out=",
        ),
        (make_bookbag_scenario({"trials": 1}, size=10**8), "state of 100,000,000 agents"),
        (
            make_concept_scenario(size=1000, inference={"particles": 10**6}),
            "fewer agents, particles",
        ),
        (
            make_bookbag_scenario(size=5000, top={"network": {"generator": "complete"}}),
            "neighbours",
        ),
        (
            make_concept_scenario({"blocks": 1, "trials": 1}, size=10**5, rater={}),
            "state of 100,000 agents",
        ),
    ],
)
def test_run_exceeding_available_memory_is_rejected(source, message):
    with pytest.raises(bb.InputError, match=message):
        bb.run(source)


@pytest.mark.usefixtures("limited_memory")
def test_mesa_agents_exceeding_available_memory_are_rejected():
    model = bb.PopulationModel(
        make_bookbag_scenario({"trials": 1}, size=10**6, top={"record": ["belief"]})
    )
    with pytest.raises(bb.InputError, match="1,000,000 Mesa agents"):
        _ = model.agents


def test_table_exceeding_available_memory_is_not_loaded(tmp_path, monkeypatch):
    bb.run(make_bookbag_scenario()).save(tmp_path / "out")
    monkeypatch.setattr(memory, "_UNCHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 50_000)
    with pytest.raises(bb.InputError, match="lazy=True"):
        bb.load(tmp_path / "out")
    assert len(bb.load(tmp_path / "out", columns=["belief"]).trials) == 1000


@pytest.mark.parametrize(
    ("membership", "limit_file", "unlimited_value"),
    [
        ("0::/job/step\n", "job/memory.max", "max"),
        (
            "5:cpu,cpuacct:/other\n4:memory:/job/step\n",
            "memory/job/memory.limit_in_bytes",
            "9223372036854771712",
        ),
    ],
    ids=["v2", "v1"],
)
def test_parent_cgroup_limits_available_memory(
    tmp_path, monkeypatch, membership, limit_file, unlimited_value
):
    parent_limit_path = tmp_path / limit_file
    child_limit_path = parent_limit_path.parent / "step" / parent_limit_path.name
    child_limit_path.parent.mkdir(parents=True)
    child_limit_path.write_text(f"{unlimited_value}\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(cgroups, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    assert memory.get_available_memory() > 1000
    parent_limit_path.write_text("1000\n")
    assert memory.get_available_memory() < 1000 - memory._RESERVED_BYTES


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_command_rejects_run_exceeding_ulimit(tmp_path):
    command = f"'{sys.executable}' -m boundedbayes run bookbag --set population.0.size=90000000"
    shell = ["bash", "-c", f"ulimit -v 4000000; exec {command}"]
    process = subprocess.run(shell, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert "90,001,500 agents needs about" in process.stderr
    assert not list(tmp_path.rglob("*.parquet"))
