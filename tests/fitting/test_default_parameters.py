"""The parameters that a fit to choices estimates unless they are stated."""

import pytest

import boundedbayes as bb
from support.recovery import assert_recovered
from support.two_bags import create_scenario, extract_choices

AGE_CURVE = {"log_linear": {"intercept": "free", "slope": "free", "at_age": 8}}


def simulate_choices(**settings):
    return extract_choices(bb.run(create_scenario(**settings)).trials)


def list_estimated_names(scenario, choices, **options):
    return {label.split(".")[0] for label in bb.fit(scenario, choices, **options).estimates.index}


@pytest.mark.parametrize(
    ("name", "intercept"), [("lapse", -1.2), ("forgetting", -1.5), ("temperature", 0.3)]
)
def test_a_change_in_another_parameter_is_not_a_change_in_lam(name, intercept):
    curve = {"log_linear": {"intercept": intercept, "slope": -0.3, "at_age": 8}}
    choices = simulate_choices(size=600, lam=0.5, **{name: curve})
    fit = bb.fit(create_scenario(lam=AGE_CURVE), choices)
    assert_recovered(fit, **{"lam.slope": 0, f"{name}.slope": -0.3})
    stated = create_scenario(lam=AGE_CURVE, lapse=0, forgetting=0, temperature=1)
    assert bb.fit(stated, choices).estimates.loc["lam.slope", "p"] < 1e-4


def test_only_unstated_parameters_that_the_design_identifies_are_estimated():
    choices = simulate_choices(lam=1)
    assert list_estimated_names(create_scenario(lam="free"), choices) == {
        "lam",
        "lapse",
        "forgetting",
    }
    assert list_estimated_names(create_scenario(lam="free", lapse=0), choices) == {
        "lam",
        "forgetting",
    }
    assert list_estimated_names(create_scenario(lapse="free"), choices) == {"lapse"}
    single_trials = simulate_choices(lam=1, blocks=40, trials=1)
    assert list_estimated_names(create_scenario(lam="free"), single_trials) == {"lam"}
    flat_priors = simulate_choices(lam=1, blocks=6)
    assert "temperature" not in list_estimated_names(create_scenario(lam=AGE_CURVE), flat_priors)
