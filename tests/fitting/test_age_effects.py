"""`compare_age_effects` names the parameter that changes with age."""

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.fitting.age_effects import apply_holm_correction
from support.command import run_command
from support.two_bags import create_scenario, extract_choices


def create_curve(intercept, slope):
    return {"log_linear": {"intercept": intercept, "slope": slope, "at_age": 8}}


@pytest.mark.parametrize(
    ("expected", "learner"),
    [
        ("lapse", {"lam": 0.5, "lapse": create_curve(-1.5, -0.5)}),
        ("lam", {"lam": create_curve(0, -0.35), "lapse": 0.05}),
    ],
)
def test_only_the_changing_parameter_is_named(expected, learner):
    choices = extract_choices(bb.run(create_scenario(size=150, trials=12, **learner)).trials)
    effects = bb.compare_age_effects(create_scenario(lam="free"), choices, level="pooled")
    assert set(effects.table.index) == {"lam", "lapse", "forgetting", "temperature"}
    assert effects.varying_parameters == [expected]
    assert effects.verdict.startswith(f"The data need `{expected}` (adjusted p")


@pytest.mark.parametrize(
    ("curve", "degrees_of_freedom"),
    [(create_curve("free", "free"), 1), ({"by_age": {4: "free", 8: "free", 12: "free"}}, 2)],
)
def test_likelihood_ratio_matches_separate_fits(curve, degrees_of_freedom):
    data = bb.run(create_scenario(size=30, lam=create_curve(0, -0.05), report_noise=0.5))
    full, reduced = (
        bb.fit(create_scenario(lam=lam, report_noise=0.5), data) for lam in (curve, "free")
    )
    scenario = create_scenario(lam=curve, report_noise=0.5)
    row = bb.compare_age_effects(scenario, data, level="pooled").table.loc["lam"]
    expected = 2 * (full.log_likelihood - reduced.log_likelihood)
    assert row["likelihood_ratio"] == pytest.approx(expected, abs=0.01)
    assert row["delta_aic"] == pytest.approx(reduced.aic - full.aic, abs=0.01)
    assert row["df"] == degrees_of_freedom


def test_holm_correction_matches_hand_calculation():
    adjusted = apply_holm_correction(np.array([0.04, 0.01, 0.6, 0.03]))
    np.testing.assert_allclose(adjusted, [0.09, 0.04, 0.6, 0.09])


def test_command_saves_a_loadable_result(tmp_path):
    bb.run("cohort_study").trials.to_parquet(tmp_path / "d.parquet")
    outcome = run_command(
        "fit", "cohort_study", tmp_path / "d.parquet", "--age-effects", "--out", tmp_path / "out"
    )
    loaded = bb.load(tmp_path / "out")
    assert loaded.varying_parameters == ["lam"]
    assert repr(loaded) in outcome.stdout
    pd.testing.assert_frame_equal(
        loaded.table, pd.read_csv(tmp_path / "out" / "table.csv", index_col=0), check_dtype=False
    )
    assert "to vary with age" in bb.report(tmp_path / "out").read_text(encoding="utf-8")


def test_data_without_age_differences_are_rejected():
    scenario = create_scenario(size=10, lam={"free": 1}, report_noise=0.5)
    trials = bb.run(scenario).trials
    with pytest.raises(bb.InputError, match="participants of different ages"):
        bb.compare_age_effects(scenario, trials.assign(age=8))
    with pytest.raises(bb.InputError, match="`participant` and `age`"):
        bb.compare_age_effects(scenario, trials.drop(columns="age"))


def test_verdict_states_that_cohort_differences_are_not_tested(tmp_path):
    cohorts = [
        {"cohort": name, "size": 10, "age": {"uniform": ages}, "lam": {"free": lam}}
        | {"report_noise": 0.3}
        for name, ages, lam in [("young", [4, 8], 2), ("old", [9, 14], 0.5)]
    ]
    scenario = {"seed": 1, "task": {"kind": "bookbag", "trials": 6}, "population": cohorts}
    effects = bb.compare_age_effects(
        scenario, bb.run(scenario), level="pooled", out=tmp_path / "out"
    )
    assert "within each cohort only" in effects.verdict
    assert bb.load(tmp_path / "out").verdict == effects.verdict
