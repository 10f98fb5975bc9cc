"""Free grammar weights on two concepts, which determine them only weakly."""

import pytest

import boundedbayes as bb
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood
from boundedbayes.fitting.weak_parameters import list_weak_parameter_warnings
from support.concept_studies import SMALL_TASK, create_concept_scenario

TASK = {"concepts": SMALL_TASK["concepts"][:2], "trials": 5}
WEIGHT_NAMES = ["and", "or", "not"]


def fit_weights(result, weights):
    task = TASK | {"grammar": {"weights": weights}}
    return bb.fit(create_concept_scenario("feedback", task=task, lam="free", lapse=0.05), result)


def test_weakly_determined_weights_converge_and_are_named(monkeypatch):
    # On these data, unrestricted steps between expansion points cycle.
    scenario = create_concept_scenario("feedback", size=20, seed=3, task=TASK, lam=1, lapse=0.05)
    result, recenter = bb.run(scenario), MarginalLikelihood.recenter_approximation
    expansion_points = []

    def record_expansion_point(likelihood, coordinates):
        expansion_points.append(coordinates)
        return recenter(likelihood, coordinates)

    monkeypatch.setattr(MarginalLikelihood, "recenter_approximation", record_expansion_point)
    fit = fit_weights(result, dict.fromkeys(WEIGHT_NAMES, "free"))
    assert fit.solution.optimum.has_converged.all()
    assert len(expansion_points) <= 10
    (warning,) = list_weak_parameter_warnings(fit.solution, fit.estimates)
    assert all(f"`grammar.weights.{name}`" in warning for name in WEIGHT_NAMES)

    # Fixed weights need no expansion, so these likelihoods are exact.
    weights = {name: fit.values[f"task.grammar.weights.{name}"] for name in WEIGHT_NAMES}
    assert fit_weights(result, weights).log_likelihood == pytest.approx(
        fit.log_likelihood, abs=0.02
    )
    for name in WEIGHT_NAMES:
        for factor in (0.8, 1.1):
            neighbor = fit_weights(result, weights | {name: factor * weights[name]})
            assert neighbor.log_likelihood < fit.log_likelihood + 0.02
