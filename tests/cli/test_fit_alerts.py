"""The first line and the exit status of `fit`, when its values are not estimates."""

import pytest

import boundedbayes as bb
from boundedbayes.fitting import convergence
from support.command import run_command
from support.scenarios import make_bookbag_scenario


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenario = make_bookbag_scenario({"trials": 8}, size=12, lam={"free": 1}, report_noise=0.3)
    (tmp_path / "study.yaml").write_text(bb.load_scenario(scenario).to_yaml())
    return bb.run(scenario).trials[["agent", "trial", "llr", "report"]]


@pytest.mark.parametrize("options", [(), ("--compare",)])
def test_first_line_says_that_no_lam_fits(table, options):
    table.assign(llr=-table["llr"]).to_csv("reports.csv", index=False)
    result = run_command("fit", "study.yaml", "reports.csv", *options)
    assert result.stdout.startswith("No λ fits")
    assert result.exit_status == 0


def test_fit_that_did_not_converge_is_saved_and_exits_with_status_1(table, monkeypatch):
    monkeypatch.setattr(convergence, "count_failures", lambda solution: 1)
    table.to_csv("reports.csv", index=False)
    result = run_command("fit", "study.yaml", "reports.csv", "--out", "fitted")
    assert result.stdout.startswith("NOT CONVERGED")
    assert "predictive checks" in result.stdout
    assert result.exit_status == 1
    assert not bb.load("fitted").converged
