"""The examples in the manual of release 0.2.0 still run."""

import inspect
import runpy

import matplotlib.pyplot as plt
import pytest
from release.snapshots import RELEASE_DIRECTORY
from ruamel.yaml import YAML

import boundedbayes as bb

MANUAL_DIRECTORY = RELEASE_DIRECTORY / "manual"


def parametrize_examples(pattern):
    paths = sorted(MANUAL_DIRECTORY.glob(pattern))
    assert paths, f"no file matches {pattern}"
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


@parametrize_examples("*.py.txt")
def test_python_example_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text(path.read_text("utf-8"), "utf-8")
    try:
        namespace = runpy.run_path(str(script), run_name="__main__")
    finally:
        plt.close("all")
    modules = [getattr(inspect.getmodule(value), "__name__", "") for value in namespace.values()]
    assert any(module.startswith("boundedbayes") for module in modules)


@parametrize_examples("*.yaml.txt")
def test_yaml_example_is_valid(path, tmp_path):
    text = path.read_text("utf-8")
    defaults = {"task": "{kind: concept}", "population": "[{size: 1}]"}
    keys = YAML(typ="safe").load(text)
    text += "".join(f"{key}: {value}\n" for key, value in defaults.items() if key not in keys)
    scenario_path = tmp_path / "example.yaml"
    scenario_path.write_text(text, "utf-8")
    assert bb.check(scenario_path).rows > 0
    if ": free" not in text:  # a bare `free` has no value to simulate
        result = bb.run(scenario_path, seed=1, threads=1, progress=False)
        assert len(result.trials) > 0
