import json

import numpy as np
import pytest

import boundedbayes as bb
from support.command import run_command
from support.studies import AGE_STUDY, build_age_study

pytestmark = pytest.mark.usefixtures("inline_executor")


def test_bare_free_is_drawn_per_study_and_recovered():
    recovery = bb.recover(build_age_study(lam="free", report_noise=0.05), studies=5, models=False)
    rows, summary = recovery.estimates, recovery.summary().loc["lam"]
    assert rows["true"].nunique() == 5
    assert np.allclose(rows["estimate"], rows["true"], rtol=0.05)
    error = rows["estimate"] - rows["true"]
    assert summary[["bias", "rmse"]].tolist() == pytest.approx(
        [error.mean(), np.sqrt(np.mean(error**2))]
    )
    assert summary["correlation"] > 0.99
    assert "lam 0.25 to 4" in repr(recovery)


def test_participants_match_their_true_values_across_cohorts_conditions_and_waves():
    low_noise_cohort = {"size": 6, "age": 6, "report_noise": 0.01}
    scenario = AGE_STUDY | {
        "conditions": ["a", "b"],
        "waves": {"years": [0, 3]},
        "population": [
            low_noise_cohort | {"cohort": "one", "lam": {"by_age": {6: 4, 9: 1}, "spread": 0.5}},
            low_noise_cohort | {"cohort": "two", "lam": {"uniform": [0.2, 2]}},
        ],
    }
    recovery = bb.recover(scenario, studies=1, models=False)
    participants = recovery.participants.query("parameter == 'lam'")
    assert participants["method"].value_counts().to_dict() == {"hierarchical": 12, "separate": 12}
    assert np.allclose(participants["estimate"], participants["true"], rtol=0.15)
    # A uniform distribution has no true value for the fitted median and spread.
    assert recovery.summary()["true"].isna().sum() == 2


def test_command_writes_a_loadable_directory(tmp_path):
    (scenario_file := tmp_path / "study.json").write_text(
        json.dumps(build_age_study(lam={"free": 2}))
    )
    blocks_override = "task.blocks=[{}, {chips_per_trial: 4}]"
    exit_status, stdout, stderr = run_command(
        "recover",
        scenario_file,
        "--studies",
        1,
        "--set",
        blocks_override,
        "--out",
        tmp_path / "recovery",
    )
    assert exit_status == 0, stderr
    assert "lowest BIC" in stdout
    assert (bb.load(tmp_path / "recovery").confusion().to_numpy() == np.eye(4, 5)).all()


def test_intervals_cover_correlated_coefficients_of_a_budget():
    # The likelihood has a kink for every update, and age and span are correlated.
    recovery = bb.recover("within_subjects", studies=15, models=False)
    assert recovery.summary()["coverage"].min() >= 0.8
