"""Sweeps, recovery and power with users' classes, and with more than two hypotheses."""

import numpy as np
import pytest

import boundedbayes as bb
from extensions.bus_arrivals import BusArrivals
from extensions.partial_adjustment import PartialAdjustment
from extensions.power_choice import PowerChoice

pytestmark = pytest.mark.usefixtures("inline_executor")

THREE_BAGS = {
    "kind": "bookbag",
    "bags": {
        "A": {"red": 6, "green": 2, "blue": 2},
        "B": {"red": 2, "green": 6, "blue": 2},
        "C": {"red": 2, "green": 2, "blue": 6},
    },
    "blocks": 10,
    "trials": 5,
}
TWO_BAGS = {"kind": "bookbag", "blocks": 10, "trials": 5}
COIN_BIASES = np.array([0.15, 0.5, 0.85])
COIN_PAIR_LOG_LIKELIHOODS = {
    pair: np.log(COIN_BIASES ** sum(pair) * (1 - COIN_BIASES) ** (2 - sum(pair)))
    for pair in [(0, 0), (0, 1), (1, 0), (1, 1)]
}
TASKS = {
    "three_bags": THREE_BAGS,
    "custom_task": bb.CustomTask(
        hypotheses=["tails", "fair", "heads"],
        log_likelihood=COIN_PAIR_LOG_LIKELIHOODS.__getitem__,
        observations=list(COIN_PAIR_LOG_LIKELIHOODS),
        blocks=10,
        trials=5,
    ),
    "observation_task": BusArrivals(blocks=10, trials=5),
}


class ScaledEvidence(bb.UpdateRule):
    """`percentage` has no typical range, and its bounds exclude values near 0."""

    parameters = (
        bb.ParameterSpec("retention", lower=0, upper=1, default=1.0),
        bb.ParameterSpec("percentage", lower=5, link="identity"),
    )

    def compute_exponents(self, parameters):
        return bb.Exponents(parameters["percentage"] / 100, parameters["retention"])


class EvidenceHalving(bb.UpdateRule):
    def compute_exponents(self, parameters):
        return bb.Exponents(alpha=0.5)


def build_scenario(task=THREE_BAGS, **cohort_settings):
    cohort = {"size": 30, "age": {"uniform": [4, 12]}, "lapse": 0, "forgetting": 0}
    cohort |= cohort_settings
    return {"seed": 1, "task": task, "population": [cohort]}


def build_age_curve(intercept, slope):
    return {"log_linear": {"intercept": intercept, "slope": slope, "at_age": 8}, "spread": 0.3}


def assert_estimates_match(estimates):
    """Every fit succeeded, and is within 4 standard errors of its true value."""
    assert set(estimates["problem"]) == {""}
    assert ((estimates["estimate"] - estimates["true"]).abs() < 4 * estimates["se"]).all()


@pytest.mark.parametrize("task_name", TASKS)
def test_recovery_from_choices_among_three_hypotheses(task_name):
    recovery = bb.recover(build_scenario(TASKS[task_name], lam="free"), studies=2, models=False)
    assert recovery.metadata.settings["responses"] == "choices"
    assert recovery.estimates["true"].nunique() == 2
    assert_estimates_match(recovery.estimates)
    assert recovery.participants["parameter"].value_counts().to_dict() == {
        "lam": 60,
        "1/(1+lam)": 60,
    }


@pytest.mark.parametrize("task_name", TASKS)
def test_power_from_choices_among_three_hypotheses(task_name):
    scenario = build_scenario(TASKS[task_name], lam=build_age_curve(0.5, -0.4))
    power = bb.power(scenario, participants=40, trials=4, studies=1)
    assert power.studies["true"].tolist() == [-0.4, 0]
    assert_estimates_match(power.studies)
    assert power.summary()["power"].tolist() == [1]


def test_recovery_from_reports_about_three_bags():
    recovery = bb.recover(build_scenario(lam=1, report_noise=0.3), studies=1, models=False)
    assert recovery.metadata.settings["responses"] == "reports"
    assert recovery.estimates["true"].tolist() == [1, 0.3]
    assert_estimates_match(recovery.estimates)


def test_reports_of_a_concept_task_are_rejected():
    with pytest.raises(bb.InputError, match="no reports to fit"):
        bb.recover("shepard", responses="reports")


@pytest.mark.parametrize(
    ("settings", "name", "expected_note"),
    [
        ({"rule": PartialAdjustment(adjustment="free")}, "adjustment", "adjustment 0.2 to 0.8"),
        ({"response": PowerChoice(sharpness="free")}, "sharpness", "sharpness 0.5 to 4"),
        ({"rule": PartialAdjustment(adjustment=0.4)}, "adjustment", "declares nothing free"),
    ],
)
def test_user_parameter_is_recovered_under_its_own_name(settings, name, expected_note):
    recovery = bb.recover(build_scenario(**settings), studies=2, models=False)
    assert list(recovery.summary().index) == [name]
    assert_estimates_match(recovery.estimates)
    assert expected_note in repr(recovery)
    participants = recovery.participants
    assert set(participants["parameter"]) == {name}
    assert participants["true"].tolist() == recovery.estimates["true"].repeat(30).tolist()
    assert participants["estimate"].notna().all()


def test_rule_parameters_of_conditions_and_blocks_are_freed():
    blocks = [{"repeat": 5}, {"name": "fast", "repeat": 5, "set": {"percentage": 120}}]
    scenario = build_scenario(THREE_BAGS | {"blocks": blocks}, rule=ScaledEvidence(percentage=70))
    scenario["conditions"] = {
        "control": {},
        "load": {"set": {"rule": ScaledEvidence(percentage=30)}},
    }
    estimates = bb.recover(scenario, studies=1, models=False).estimates
    true_values = dict(zip(estimates["parameter"], estimates["true"], strict=True))
    assert true_values == {"fast.percentage": 120, "percentage": 70, "load.percentage": 30}
    assert_estimates_match(estimates)


def test_model_recovery_includes_the_scenario_rule(tmp_path):
    scenario = build_scenario(
        TWO_BAGS, size=20, rule=PartialAdjustment(adjustment={"free": 0.4}), report_noise=0.1
    )
    recovery = bb.recover(scenario, studies=1, out=tmp_path)
    confusion = recovery.confusion()
    assert list(confusion.index) == ["bayes", "lam", "budget", "exponents", "partial_adjustment"]
    assert not confusion["failed"].any()
    assert confusion.loc["partial_adjustment", "partial_adjustment"] == 1
    assert repr(bb.load(tmp_path)) == repr(recovery)


def test_passed_range_sets_the_values_and_the_scale_of_the_spread(tmp_path):
    rule = ScaledEvidence(percentage={"value": "free", "spread": "free"})
    scenario = build_scenario(TWO_BAGS, rule=rule, report_noise=0.05)
    options = {"studies": 2, "models": False, "out": tmp_path}
    recovery = bb.recover(scenario, ranges={"percentage": (60, 100)}, **options)
    assert "percentage 60 to 1e+02, percentage.spread 4 to 12" in repr(recovery)
    assert_estimates_match(recovery.estimates)
    participants = recovery.participants
    assert set(participants["method"]) == {"hierarchical", "separate"}
    assert np.allclose(participants["estimate"], participants["true"], rtol=0.1)
    with pytest.raises(bb.InputError, match="different set of varied values or options"):
        bb.recover(scenario, ranges={"percentage": (60, 90)}, **options)


@pytest.mark.parametrize(
    ("rule", "ranges", "message"),
    [
        (ScaledEvidence(percentage="free"), None, "`percentage` is `free`, but has no range"),
        (ScaledEvidence(percentage="free"), {"percent": (10, 20)}, "Did you mean 'percentage'"),
        (ScaledEvidence(percentage="free"), {"percentage": (1, 20)}, "each 5 or more"),
        (ScaledEvidence(percentage="free"), {"percentage": (30, 20)}, "low < high"),
        (ScaledEvidence(percentage="free"), {"percentage": (10, np.inf)}, "finite"),
        (
            PartialAdjustment(adjustment=build_age_curve("free", 0.1)),
            {"adjustment": (0, 0.5)},
            "unbounded on the scale",
        ),
        (EvidenceHalving(), None, "no parameters to fit"),
    ],
)
def test_invalid_recovery_is_rejected_before_any_run(rule, ranges, message, inline_executor):
    with pytest.raises(bb.InputError, match=message):
        bb.recover(build_scenario(rule=rule), ranges=ranges, models=False)
    assert not inline_executor.executed_runs


@pytest.mark.parametrize(
    ("settings", "label", "slope"),
    [
        ({"rule": PartialAdjustment(adjustment=build_age_curve(0, 0.4))}, "adjustment.slope", 0.4),
        ({"response": PowerChoice(sharpness=build_age_curve(0, 0.3))}, "sharpness.slope", 0.3),
        (
            {"rule": ScaledEvidence(retention=0.9, percentage=build_age_curve(70, {"free": 12}))},
            "percentage.slope",
            12,
        ),
    ],
)
def test_power_tests_the_user_parameter_that_varies_with_age(settings, label, slope):
    power = bb.power(build_scenario(**settings), participants=40, studies=1)
    assert set(power.studies["parameter"]) == {label}
    assert power.studies["true"].tolist() == [slope, 0]
    assert_estimates_match(power.studies)
    assert power.summary()["power"].tolist() == [1]


def test_power_tests_each_user_parameter_that_differs_between_cohorts():
    def build_cohort(age, **values):
        return {"cohort": f"age{age}", "size": 20, "age": age, "rule": ScaledEvidence(**values)}

    young_cohort = build_cohort(5, retention=0.9, percentage=30)
    cohorts = [young_cohort, build_cohort(10, retention=0.9, percentage=100)]
    power = bb.power(build_scenario() | {"population": cohorts}, participants=40, studies=1)
    assert set(power.studies["parameter"]) == {"age10.percentage - age5.percentage"}
    assert_estimates_match(power.studies)
    cohorts = [young_cohort, build_cohort(10, retention=0.5, percentage=100)]
    power = bb.power(build_scenario() | {"population": cohorts}, participants=40, studies=1)
    assert sorted(power.studies["true"]) == pytest.approx([-0.4, 0, 0, 70])
    assert_estimates_match(power.studies)


@pytest.mark.parametrize("key", ["population.0.rule.adjustment", "population.*.adjustment"])
def test_sweep_varies_user_parameters_and_task_keys(key):
    scenario = build_scenario(
        BusArrivals(trials=3),
        size=3,
        rule=PartialAdjustment(adjustment=0.5),
        response=PowerChoice(sharpness=2),
    )
    sweep = bb.sweep(scenario, {key: [0, 1], "task.rates": [[1, 2, 3], [1, 5]]})
    assert sweep.agents["adjustment"].tolist() == [0] * 6 + [1] * 6
    static_trials, bayesian_trials = (rows for _, rows in sweep.trials.groupby(key))
    assert np.allclose(static_trials["entropy"], np.log([3, 2]).repeat(9))
    assert np.allclose(bayesian_trials["belief"], bayesian_trials["bayes_belief"])
