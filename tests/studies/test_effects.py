import json

import numpy as np
import pytest

import boundedbayes as bb
from boundedbayes.studies.effects import select_effects
from boundedbayes.studies.simulated_fits import simulate_study
from boundedbayes.studies.simulation_design import SimulationDesign
from support.command import run_command
from support.studies import AGE_STUDY

pytestmark = pytest.mark.usefixtures("inline_executor")

TASK = {"kind": "bookbag", "blocks": 2, "trials": 6}
AGES = {"uniform": [4, 12]}
LOAD = {"set": {"lam": 3}}


def build_scenario(*settings, **keys):
    cohorts = [
        {"cohort": name, "size": 10, "age": AGES, "report_noise": 0.3} | values
        for name, values in zip(("control", "clinical", "0"), settings, strict=False)
    ]
    return {"seed": 1, "task": TASK, "population": cohorts} | keys


def build_curve(slope, **keys):
    return {"log_linear": {"intercept": 0, "slope": slope, "at_age": 8} | keys}


def derive_effects(scenario, texts=None, responses=None):
    design = SimulationDesign.from_scenario(bb.load_scenario(scenario), responses)
    model, expressions = select_effects(design, texts)
    return (
        {text: model.compute_true_value(expression) for text, expression in expressions.items()},
        model.build_model([*expressions.values()]),
        model.build_null_scenario(expressions),
    )


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        (build_scenario({"lam": 0.5}, {"lam": 2.5}), {"clinical.lam - control.lam": 2}),
        (
            build_scenario({"lam": {"free": 1}}, {"lam": 1, "forgetting": 0.2}, {"lam": 2}),
            {"clinical.forgetting - control.forgetting": 0.2, "0.lam - control.lam": 1},
        ),
        (
            build_scenario({"lam": build_curve(-0.1)}, {"lam": build_curve(-0.3)}),
            {
                "control.lam.slope": -0.1,
                "clinical.lam.slope": -0.3,
                "clinical.lam.slope - control.lam.slope": -0.2,
            },
        ),
        (
            build_scenario(
                {"covariates": {"iq": AGES}, "lam": build_curve(0, covariates={"iq": 0.1})}
            ),
            {"lam.iq": 0.1},
        ),
        (build_scenario({"lam": {"by_age": {4: 1, 8: 3, 12: 2}}}), {"lam(8) - lam(4)": 2}),
        (build_scenario({"lam": {"spline": {4: 3, 12: 1}}}), {"lam(12) - lam(4)": -2}),
        (
            build_scenario({"lam": 1}, {"lam": {"uniform": [2, 4]}}),
            {"clinical.lam - control.lam": np.nan},
        ),
        (build_scenario({"lam": {"by_age": {4: 3, 12: 1}}}), {"lam.slope": np.nan}),
        (
            build_scenario({"lam": 1}, conditions={"rest": {}, "1.5 s": LOAD}),
            {"1.5 s.lam - rest.lam": 2},
        ),
        (
            build_scenario({"lam": 1}, task=TASK | {"blocks": [{}, {"name": "load"} | LOAD]}),
            {"load.lam - lam": 2},
        ),
        (
            build_scenario({"lam": 1}, {"lam": 2}, conditions={"rest": {}, "load": LOAD}),
            {
                "clinical.lam - control.lam": 1,
                "load.lam - control.rest.lam": 2,
                "load.lam - clinical.rest.lam": 1,
            },
        ),
        (
            build_scenario({"lam": 1, "lapse": 0.3}, {"lam": 1, "report_gain": 0.5}),
            {"clinical.report_gain - control.report_gain": -0.5},
        ),
    ],
)
def test_default_effects_are_the_scenario_s_own(scenario, expected):
    true_values, _, null_scenario = derive_effects(scenario)
    assert true_values == pytest.approx(expected, nan_ok=True)
    null_values, *_ = derive_effects(null_scenario, [*expected])
    assert null_values == pytest.approx(dict.fromkeys(expected, 0), abs=1e-8)


def test_null_scenario_keeps_the_value_at_the_mean_age():
    for text in ("lam.slope", "lam(12) - lam(4)", "lam(12) / lam(4)"):
        curve = derive_effects(AGE_STUDY, [text])[2].population[0].lam.log_linear
        assert (curve.slope, curve.intercept) == (0, pytest.approx(2.1 - 0.2 * 8, abs=0.03))


def test_null_groups_meet_at_their_weighted_mean_and_keep_their_spreads():
    scenario = build_scenario({"lam": {"value": 1, "spread": 0.2}, "size": 30}, {"lam": 5})
    control, clinical = derive_effects(scenario)[2].population
    assert (control.lam.value, clinical.lam) == pytest.approx((2, 2), abs=1e-3)
    assert control.lam.spread == 0.2


def test_cohorts_on_one_curve_are_pooled_and_fit_only_knots_within_their_ages():
    true_values, model, null_scenario = derive_effects("development")
    assert len(model.population) == 1
    assert np.isnan(true_values["lam.slope"])
    (lam,) = {repr(cohort.lam): cohort.lam for cohort in null_scenario.population}.values()
    assert (lam.log_linear.slope, lam.spread) == (0, 0.3)
    design = SimulationDesign.from_scenario(bb.load_scenario("development"), None)
    knots = [list(cohort.lam.by_age) for cohort in design.build_model().population]
    assert knots == [[4, 7, 12], [12, 18], [18]]


def test_fivefold_group_difference_is_detected():
    power = bb.power(build_scenario({"lam": 0.5}, {"lam": 2.5}), participants=20, studies=3)
    row = power.summary().iloc[0]
    assert (row["power"], row["failed"], row["null_failed"]) == (1, 0, 0)
    assert row["estimate"] == pytest.approx(2, abs=0.3)
    null_studies = power.studies.query("effect == 'none'")
    assert (abs(null_studies["estimate"]) < 4 * null_studies["se"]).all()


def test_command_takes_a_contrast(tmp_path):
    scenario = build_scenario({"lam": 0.5}, {"lam": 2.5})
    (path := tmp_path / "study.json").write_text(json.dumps(scenario))
    options = "--participants", 12, "--studies", 1, "--out", tmp_path / "power"
    exit_status, stdout, stderr = run_command(
        "power", path, "--effect", "clinical.lam / control.lam", *options
    )
    assert exit_status == 0, stderr
    assert "power to detect clinical.lam / control.lam" in stdout
    assert bb.load(tmp_path / "power").studies["true"].tolist() == [5, 1]


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        ("clinic.lam", "Did you mean 'clinical.lam'"),
        ("clinical.lapse - control.lapse", "Choose other `responses`"),
        ("1 / control.lam", "--no-null"),
        ("2", "no parameter"),
    ],
)
def test_invalid_effect_is_rejected(effect, message):
    with pytest.raises(bb.InputError, match=message):
        derive_effects(build_scenario({"lam": 0.5}, {"lam": 2.5, "lapse": 0.1}), [effect])


def test_paired_conditions_share_parameters_but_not_noise():
    scenario = build_scenario({"lam": {"value": 1, "spread": 1}}, conditions=["first", "second"])
    trials = simulate_study(bb.load_scenario(scenario)).trials.query("trial == 1 and block == 1")
    first, second = (rows for _, rows in trials.groupby("condition"))
    assert first["alpha"].tolist() == second["alpha"].tolist()
    assert not set(first["report"]) & set(second["report"])


def test_choice_studies_estimate_the_default_parameters_of_fit():
    task = TASK | {"blocks": [{"prior": {"A": 0.8, "B": 0.2}}, {"prior": {"A": 0.2, "B": 0.8}}]}
    scenario = build_scenario({"lam": build_curve(-0.1), "report_noise": None}, task=task)
    power = bb.power(scenario, participants=40, studies=1, null=False)
    assert all(f"{name}.slope" in repr(power) for name in ("lapse", "forgetting", "temperature"))


@pytest.mark.parametrize(
    "settings",
    [
        {"confidence_bias": {"free": -10}, "confidence_noise": {"free": 8}},
        {"perseveration": {"free": 0.3}},
        {"response": "best", "samples": {"free": 3}},
        {"temperature": {"free": 2}},
        {"lam": None, "rule": {"kind": "delta", "learning_rate": {"free": 0.3}}},
    ],
    ids=lambda settings: [*settings][-1],
)
def test_recovery_of_choice_and_confidence_parameters(settings):
    cohort = {"lam": 1, "size": 60, "report_noise": None} | settings
    estimates = bb.recover(build_scenario(cohort), studies=1, models=False).estimates
    assert (abs(estimates["estimate"] - estimates["true"]) < 4 * estimates["se"]).all()


def test_paired_design_is_analyzed_within_participants():
    lam, load_lam = ({"value": value, "spread": 1} for value in (1, 1.5))
    conditions = {"rest": {}, "load": {"set": {"lam": load_lam}}}
    errors = {
        assignment: bb.power(
            build_scenario({"lam": lam}, conditions=conditions, assignment=assignment),
            effect="log(load.lam) - log(rest.lam)",
            participants=size,
            studies=1,
            null=False,
        ).studies.loc[0, "se"]
        for assignment, size in [("paired", 15), ("split", 30)]
    }
    assert errors["paired"] < errors["split"] / 2


def test_confidence_parameters_take_the_form_of_the_rule_s_parameter():
    cohort = {"lam": build_curve(-0.1), "report_noise": None, "confidence_noise": 8}
    result = bb.run(build_scenario(cohort))
    model = cohort | {"lam": build_curve("free"), "confidence_noise": {"free": 8}}
    design = SimulationDesign.from_scenario(bb.load_scenario(build_scenario(model)), None)
    keys = design.complete_model(design.build_model()).free
    for name in ("confidence_bias", "temperature"):
        assert f"population.0.{name}.log_linear.slope" in keys
    model["confidence_noise"] = 8
    fit = bb.fit(build_scenario(model), result, columns={"response": "response"})
    assert any("holds `temperature` at 1" in note for note in fit.notes)
