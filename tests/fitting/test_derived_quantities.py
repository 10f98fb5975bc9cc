"""The label weight, which concept responses identify whatever `noise` is assumed."""

from math import log

import numpy as np
import pytest

import boundedbayes as bb
from boundedbayes.fitting.derived_quantities import (
    describe_derived_quantities,
    tabulate_derived_quantities,
)
from support.concept_studies import create_concept_scenario


@pytest.fixture(scope="module")
def result():
    scenario = create_concept_scenario("feedback", lam=2, lapse=0.1, age={"uniform": [5, 9]})
    return bb.run(scenario)


def fit_label_weight(result, noise, **learner):
    scenario = create_concept_scenario(
        "feedback", task={"noise": noise}, lapse=0.1, forgetting=0, age=7, **learner
    )
    fit = bb.fit(scenario, result)
    return fit, tabulate_derived_quantities(fit.scenario, fit.estimates)


def test_label_weight_does_not_depend_on_the_assumed_noise(result):
    lams, weights = [], []
    for noise in (0.001, 0.01, 0.1):
        fit, derived = fit_label_weight(result, noise, lam="free")
        lams.append(fit.estimates.loc["lam", "estimate"])
        weights.append(derived.loc["label_weight", ["estimate", "low", "high"]].to_numpy(float))
        assert (
            f"conditional on `noise: {noise}`"
            in describe_derived_quantities(fit.scenario, derived)[0]
        )
    assert lams[0] > 3 * lams[2]
    np.testing.assert_allclose(weights, [weights[0]] * 3, rtol=1e-3)
    _, low, high = weights[0]
    assert low < log(0.95 / 0.05) / (1 + 2) < high


@pytest.mark.parametrize(
    ("noise", "learner"),
    [
        (0.01, {"alpha": "free"}),
        ("free", {"lam": 1}),
        (0.01, {"lam": {"log_linear": {"intercept": "free", "at_age": 7}}}),
    ],
)
def test_each_parameterization_gives_one_label_weight(result, noise, learner):
    _, expected = fit_label_weight(result, 0.01, lam="free")
    _, derived = fit_label_weight(result, noise, **learner)
    assert derived["estimate"].to_dict() == pytest.approx(expected["estimate"].to_dict(), rel=1e-3)


def test_budget_has_no_label_weight(result):
    assert fit_label_weight(result, 0.01, budget="free")[1].empty
