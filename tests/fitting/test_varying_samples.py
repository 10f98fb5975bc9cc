"""A `samples` that varies between people is recovered from binary choices, despite rounding."""

import pytest

import boundedbayes as bb


def create_scenario(size, **learner):
    curve = {"intercept": {"free": 1.2}, "slope": {"free": 0.2}, "at_age": 10}
    cohort = {"size": size, "age": {"uniform": [5, 15]}, "response": "best", **learner}
    return {
        "seed": 1,
        "task": {"kind": "bookbag", "blocks": 8, "trials": 6},
        "population": [cohort | {"samples": {"log_linear": curve}}],
    }


def test_samples_curve_is_recovered():
    scenario = create_scenario(600)
    estimates = bb.fit(scenario, bb.run(scenario)).estimates["estimate"]
    # The standard error is 0.03. Interpolation without centering has a bias of -0.14.
    assert estimates["samples.intercept"] == pytest.approx(1.2, abs=0.09)
    assert estimates["samples.slope"] == pytest.approx(0.2, abs=0.03)


def test_sequential_likelihood_agrees_with_compiled_filter():
    result = bb.run(create_scenario(20))
    exact_rule = {"kind": "last_observation", "last_weight": 0, "alpha": 1}
    sequential = bb.fit(create_scenario(20, rule=exact_rule), result)
    assert sequential.values == pytest.approx(bb.fit(create_scenario(20), result).values, abs=0.01)
