"""The claims of Zhu et al. (2023), tested on complete runs."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import entropy

import boundedbayes as bb
from boundedbayes.data import read_choices

LAM_BY_COHORT = {"ideal": 0, "adults": 0.5, "children": 3}


def run_default_bookbag(size=500, **noise):
    population = [
        {"cohort": name, "size": size, "lam": lam, **noise} for name, lam in LAM_BY_COHORT.items()
    ]
    return bb.run({"task": {"kind": "bookbag"}, "population": population}, seed=1)


@pytest.mark.parametrize("lam", [0, 0.3, 4])
def test_update_minimizes_equation_5(lam):
    red, prior = np.array([0.6, 0.2, 0.05]), np.array([0.1, 0.6, 0.3])
    chips = ["red", "blue", "red"]
    task = {
        "kind": "bookbag",
        "bags": {
            bag: {"red": p, "blue": 1 - p} for bag, p in zip("ABC", red.tolist(), strict=True)
        },
        "prior": dict(zip("ABC", prior.tolist(), strict=True)),
        "script": [[chip] for chip in chips],
    }
    result = bb.run({"task": task, "population": [{"cohort": "a", "size": 1, "lam": lam}]}, seed=1)

    def compute_objective(logits, previous, likelihood):
        belief = softmax(logits)
        return entropy(belief, previous * likelihood) + lam * entropy(belief, previous)

    for chip, trial in zip(chips, result.trials.itertuples(), strict=True):
        arguments = (prior, red if chip == "red" else 1 - red)
        optimum = softmax(
            minimize(compute_objective, np.zeros(3), arguments, jac="3-point", tol=1e-10).x
        )
        # One probability and the entropy determine a belief over three bags.
        expected = (optimum[0], entropy(optimum), entropy(optimum, prior))
        assert (trial.belief, trial.entropy, trial.kl) == pytest.approx(expected, abs=1e-6)
        prior = optimum


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 1e-9), (0.2, 0.01)])
def test_regression_recovers_each_cohort(noise, tolerance):
    groups = bb.regress(run_default_bookbag(update_noise=noise), by="cohort").groups
    for cohort, lam in LAM_BY_COHORT.items():
        assert groups.loc[cohort, "alpha"] == pytest.approx(1 / (1 + lam), abs=tolerance)
        assert groups.loc[cohort, "beta"] == pytest.approx(1, abs=tolerance)


def test_clipping_biases_bayesian_alpha_downward():
    ideal = bb.regress(run_default_bookbag(), by="cohort", clip=0.01).groups.loc["ideal"]
    assert ideal["alpha"] < 0.8
    assert ideal["alpha_unclipped"] == pytest.approx(1)


def test_saved_and_exported_results_give_same_regression(tmp_path):
    result = run_default_bookbag(size=10, report_noise=0.2)
    result.trials.to_csv(tmp_path / "trials.csv")
    result.save(tmp_path / "run")
    expected = bb.regress(result).get_coefficients()
    for source in (tmp_path / "trials.csv", tmp_path / "run", bb.export(tmp_path / "run")):
        assert bb.regress(source).get_coefficients() == pytest.approx(expected, nan_ok=True)


def test_simulated_choices_are_valid_data():
    result = run_default_bookbag(size=10, response="best")
    choices = read_choices(result, bags=["A", "B"]).frame.query("abs(belief - 0.5) > 0.01")
    assert list(choices["response"]) == list(choices["belief"] > 0.5)
