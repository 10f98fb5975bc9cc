"""The commands of docs/lab-exports.md recover the λ of its synthetic study."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from boundedbayes import load
from support.command import run_command

DOCS = Path(__file__).parents[2] / "docs"


def test_guide_commands_give_same_estimate(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DOCS / "lab-exports", tmp_path / "exports"))
    page = (DOCS / "lab-exports.md").read_text("utf-8").replace("\\\n", "")
    estimates = []
    for index, command in enumerate(re.findall(r"^boundedbayes (.*)", page, re.MULTILINE)):
        exit_status, stdout, stderr = run_command(*shlex.split(command), "--out", f"fit{index}")
        assert exit_status == 0, stderr
        assert "48" in stdout  # 8 participants with 6 trials each
        estimates.append(load(f"fit{index}").estimates.loc["lam", "estimate"])
    assert estimates == pytest.approx([estimates[0]] * 3, rel=1e-4)
    assert estimates[0] == pytest.approx(1, abs=0.15)
