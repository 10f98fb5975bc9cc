"""A faulty rule or choice model gets an error that says where, and what was expected."""

import numpy as np
import pytest

import boundedbayes as bb
from extensions.partial_adjustment import PartialAdjustment

THREE_BAGS = {name: {"red": red, "blue": 10 - red} for name, red in [("A", 2), ("B", 5), ("C", 8)]}
TASK = {"kind": "bookbag", "bags": THREE_BAGS, "trials": 6}
FAULTS = {
    "raises": (lambda log_belief: 1 / 0, "ZeroDivisionError"),
    "nan": (lambda log_belief: log_belief * np.nan, "NaN"),
    "infinite": (lambda log_belief: log_belief + np.inf, r"\+inf"),
    "impossible": (lambda log_belief: log_belief - np.inf, "-inf for every hypothesis"),
    "shape": (lambda log_belief: log_belief[:, 0], r"shape \(\d+,\)"),
    "none": (lambda log_belief: None, "None"),
}


def create_scenario(task=TASK, **settings):
    return {"seed": 1, "task": task, "population": [{"size": 5, **settings}]}


def create_rule_failing_on_third_call(fault, **values):
    call_counts = [0]

    class FaultyRule(bb.UpdateRule):
        parameters = (bb.ParameterSpec("weight", lower=0, upper=1, default=1),)

        def update_beliefs(self, log_belief, log_likelihood, parameters):
            call_counts[0] += 1
            return fault(log_belief) if call_counts[0] == 3 else log_belief + log_likelihood

    return FaultyRule(**values)


def step_model(scenario):
    model = bb.PopulationModel(scenario)
    while model.running:
        model.step()


def fit_simulated_choices(scenario):
    bb.fit(scenario, bb.run(create_scenario()))


@pytest.mark.parametrize("execute", [bb.run, step_model, fit_simulated_choices])
@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_error_names_the_rule_the_trial_and_the_shape(execute, fault, cause):
    rule = create_rule_failing_on_third_call(fault, weight={"free": 0.5})
    with pytest.raises(bb.InputError, match=cause) as caught:
        execute(create_scenario(rule=rule))
    for expected in ("FaultyRule", "trial 3", ", 3): (agents, hypotheses)"):
        assert expected.lower() in str(caught.value).lower()


@pytest.mark.parametrize(
    ("exponents", "cause"),
    [
        (bb.Exponents(alpha=np.nan), "alpha=NaN"),
        (bb.Exponents(alpha=-1), "alpha=-1"),
        (bb.Exponents(beta=np.ones(77)), r"`beta` of shape \(77,\)"),
        (0.5, "returned float"),
    ],
)
def test_invalid_exponents_are_rejected(exponents, cause):
    class FaultyExponents(bb.UpdateRule):
        def compute_exponents(self, parameters):
            return exponents

    with pytest.raises(bb.InputError, match=f"FaultyExponents.*{cause}"):
        bb.run(create_scenario(rule=FaultyExponents()))


@pytest.mark.parametrize("inference", ["enumerate", {"particles": 20}])
def test_a_whole_update_is_refused_for_concepts_before_the_run(inference):
    rule = PartialAdjustment(adjustment=0.5)
    with pytest.raises(bb.InputError, match=r"PartialAdjustment.*finite list"):
        bb.load_scenario(create_scenario({"kind": "concept"}, rule=rule, inference=inference))


def test_an_exponent_on_the_belief_is_refused_for_concepts_before_the_run():
    class Leaky(bb.UpdateRule):
        def compute_exponents(self, parameters):
            return bb.Exponents(beta=0.5)

    with pytest.raises(bb.InputError, match=r"β|beta"):
        bb.load_scenario(create_scenario({"kind": "concept"}, rule=Leaky()))


def test_a_rule_must_override_one_method():
    class Empty(bb.UpdateRule):
        pass

    with pytest.raises(bb.InputError, match="exactly one of"):
        Empty()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": {"kind": "partial_adjustment"}}, "adjustment"),
        ({"rule": {"kind": "partial_adjustment", "adjustment": 2}}, "0 to 1|between 0 and 1"),
        ({"rule": {"kind": "partial_adjustmnt"}}, "Did you mean 'partial_adjustment'"),
        ({"rule": {"kind": "os.system"}}, "Unknown rule"),
        ({"rule": {"kind": "partial_adjustment", "adjustment": 1}, "lam": 1}, "two updating rules"),
    ],
)
def test_invalid_rule_settings_are_rejected(settings, message):
    with pytest.raises(bb.InputError, match=message):
        bb.load_scenario(create_scenario(**settings))


def test_choice_model_error_names_the_model_the_trial_and_the_shape():
    class FaultyChoice(bb.ChoiceModel):
        def compute_choice_probabilities(self, predictive, parameters):
            return predictive[:, 0]

    with pytest.raises(bb.InputError, match=r"(?i)trial 1.*FaultyChoice.*shape \(5, 3\)"):
        bb.run(create_scenario(response=FaultyChoice()))


def test_a_rule_keeps_its_parameters_when_another_class_takes_its_name():
    def define_rule(parameter_name):
        class Redefined(bb.UpdateRule):
            parameters = (bb.ParameterSpec(parameter_name, lower=0, upper=1),)

            def compute_exponents(self, parameters):
                return bb.Exponents(alpha=parameters[parameter_name])

        return Redefined

    first_rule, second_rule = define_rule("first_gain"), define_rule("second_gain")
    for rule, name in [(first_rule, "first_gain"), (second_rule, "second_gain")]:
        trials = bb.run(create_scenario(rule=rule(), **{name: 0.25})).trials
        assert (trials["alpha"] == 0.25).all()
