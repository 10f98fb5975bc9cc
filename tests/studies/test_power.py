import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import boundedbayes as bb
from support.command import run_command
from support.studies import AGE_CURVE, AGE_STUDY, build_age_study

pytestmark = pytest.mark.usefixtures("inline_executor")


def test_power_matches_the_noncentral_t_when_each_lambda_is_known_almost_exactly():
    ages, slope, spread, study_count = np.linspace(4, 12, 10), -0.1, 0.4, 60
    lam = {"log_linear": AGE_CURVE | {"slope": {"free": slope}}, "spread": {"free": spread}}
    scenario = build_age_study(size=10, age=None, table={"age": ages}, lam=lam, report_noise=0.01)
    power = bb.power(scenario, participants=10, studies=study_count, null=False)
    noncentrality, critical_value = slope * np.sqrt(10) * ages.std() / spread, stats.t.isf(0.025, 8)
    expected = stats.nct.sf(critical_value, 8, noncentrality) + stats.nct.sf(
        critical_value, 8, -noncentrality
    )
    row = power.summary().iloc[0]
    binomial_test = stats.binomtest(round(row["power"] * study_count), study_count, expected)
    assert binomial_test.pvalue > 0.001
    assert np.allclose(row[["low", "high"]], binomial_test.proportion_ci(method="wilson"))
    # The same participants, with their true ln λ regressed on age.
    agents = bb.sweep(scenario).agents
    regression = stats.linregress(agents["age"], np.log(agents["lam"]))
    assert power.studies.loc[0, "estimate"] == pytest.approx(regression.slope, abs=0.005)
    assert power.studies.loc[0, "se"] == pytest.approx(regression.stderr, rel=0.1)


def test_command_writes_a_loadable_directory(tmp_path):
    (scenario_file := tmp_path / "study.json").write_text(json.dumps(AGE_STUDY))
    sizes = "--participants", "8,12", "--trials", "2,4", "--studies", 1
    exit_status, stdout, stderr = run_command(
        "power", scenario_file, *sizes, "--out", tmp_path / "power"
    )
    assert exit_status == 0, stderr
    assert "false_positives" in stdout
    saved_summary = pd.read_csv(tmp_path / "power" / "summary.csv", index_col=[0, 1])
    assert np.allclose(saved_summary, bb.load(tmp_path / "power").summary())
    assert list(saved_summary.index) == [(8, 2), (8, 4), (12, 2), (12, 4)]


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        (build_age_study(age=None, lam=2), {}, "age: {uniform"),
        (build_age_study(lam=2), {}, "does not change with age"),
        (
            build_age_study(lam={"log_linear": AGE_CURVE | {"slope": "free"}}),
            {},
            "--set 'population.0.lam.log_linear.slope={free: -0.1}'",
        ),
        (AGE_STUDY, {"participants": [10, 0]}, "whole number"),
        (AGE_STUDY, {"significance": 5}, "between 0 and 1"),
        (AGE_STUDY, {"responses": "report"}, "expected 'reports' or 'choices'"),
        (AGE_STUDY, {"responses": "choices"}, "no effect on choices"),
        (
            AGE_STUDY | {"task": {"kind": "bookbag", "blocks": [{"trials": 3}]}},
            {"trials": 5},
            "own",
        ),
    ],
)
def test_invalid_input_error_gives_the_remedy(scenario, options, message):
    with pytest.raises(bb.InputError) as error_info:
        bb.power(scenario, studies=1, **options)
    assert message in str(error_info.value)
