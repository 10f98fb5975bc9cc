"""Model frequencies match an exact computation, and are recovered in mixed populations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, gammaln, logsumexp

import boundedbayes as bb
from boundedbayes.fitting import model_frequencies
from support.two_bags import create_scenario, extract_choices

CONSERVATIVE = {"lam": {"value": 2, "spread": 0.4}}


def enumerate_posterior(log_evidence):
    """Each vector of participants per model, its posterior probability, and the log evidence.

    The product over participants is expanded as a polynomial in the frequencies.
    """
    participant_count, model_count = log_evidence.shape
    coefficients = {(0,) * model_count: 1.0}
    for row in np.exp(log_evidence):
        expanded = {}
        for counts, coefficient in coefficients.items():
            for model, evidence in enumerate(row):
                key = tuple(count + (index == model) for index, count in enumerate(counts))
                expanded[key] = expanded.get(key, 0) + coefficient * evidence
        coefficients = expanded
    counts = np.array(list(coefficients))
    terms = np.log(list(coefficients.values())) + gammaln(counts + 1).sum(axis=1)
    terms += gammaln(model_count) - gammaln(participant_count + model_count)
    return counts, np.exp(terms - logsumexp(terms)), logsumexp(terms)


@pytest.mark.parametrize(
    ("participant_count", "model_count", "scale"), [(40, 2, 1), (20, 3, 4), (20, 3, 0.2), (8, 6, 2)]
)
def test_frequencies_match_exact_posterior(participant_count, model_count, scale):
    generator = np.random.default_rng(1)
    log_evidence = scale * generator.normal(size=(participant_count, model_count))
    log_evidence[:, 0] += scale / 2
    table = model_frequencies.tabulate_frequencies(pd.DataFrame(log_evidence))
    counts, probabilities, log_marginal = enumerate_posterior(log_evidence)
    total = participant_count + model_count
    np.testing.assert_allclose(table["frequency"], probabilities @ (counts + 1) / total, atol=0.005)
    for column, level in [("low", 0.025), ("high", 0.975)]:
        levels = stats.beta.cdf(table[column], counts + 1, total - counts - 1)
        np.testing.assert_allclose(probabilities @ levels, level, atol=0.005)
    draws = generator.gamma(generator.choice(counts, 200_000, p=probabilities) + 1)
    exceedance = np.bincount(draws.argmax(axis=1), minlength=model_count) / len(draws)
    risk = expit(np.log(np.exp(log_evidence).mean(axis=1)).sum() - log_marginal)
    expected = (1 - risk) * exceedance + risk / model_count
    np.testing.assert_allclose(table["protected_exceedance"], expected, atol=0.015)

    others, weights, _ = enumerate_posterior(log_evidence[1:])
    expected = weights @ (others + 1) * np.exp(log_evidence[0])
    actual = model_frequencies.compute_model_probabilities(log_evidence)[0]
    np.testing.assert_allclose(actual, expected / expected.sum(), atol=0.01)


def test_group_difference_matches_exact_bayes_factor():
    log_evidence = np.random.default_rng(2).normal(size=(24, 2))
    log_evidence[:12, 0] += 1.5
    groups = pd.Series(np.repeat(["a", "b"], 12), name="group")
    table = model_frequencies.tabulate_group_frequencies(pd.DataFrame(log_evidence), groups)
    first, second, joint = (
        enumerate_posterior(rows)[2] for rows in (*np.split(log_evidence, 2), log_evidence)
    )
    assert table["difference_probability"].iloc[0] == pytest.approx(
        expit(first + second - joint), abs=0.01
    )


def simulate_mixture(*cohorts):
    """The trials without their `cohort`, and each participant's cohort."""
    population = [{"age": 8, "report_noise": 0.5, **cohort} for cohort in cohorts]
    trials = bb.run(create_scenario() | {"population": population}).trials
    return trials.drop(columns="cohort"), trials.groupby("agent")["cohort"].first()


@pytest.fixture(scope="module")
def developmental_study():
    """`lam` has a frequency of 0.8 from age 4 to 8, and 0.2 from 8 to 12."""
    young, old = {"uniform": [4, 8]}, {"uniform": [8, 12]}
    trials, cohorts = simulate_mixture(
        {"cohort": "lam_young", "size": 32, "age": young, **CONSERVATIVE},
        {"cohort": "bayes_young", "size": 8, "age": young},
        {"cohort": "lam_old", "size": 8, "age": old, **CONSERVATIVE},
        {"cohort": "bayes_old", "size": 32, "age": old},
    )
    models = ["bayes", "lam", "exponents", "slider"]
    comparison = bb.compare(create_scenario(report_noise="free"), trials, models=models, folds=0)
    return comparison, cohorts.str.partition("_")[0]


def test_rule_that_changes_with_age_is_recovered(developmental_study):
    comparison, rules = developmental_study
    assert list(comparison.participants["best"]) == list(rules)
    table = comparison.frequencies(by="age", bins=[4, 8, 12])
    expected = np.array([9, 33, 1, 1, 33, 9, 1, 1]) / 44
    np.testing.assert_allclose(table["frequency"], expected, atol=0.02)
    assert table.loc[("4–8", "lam"), "protected_exceedance"] > 0.99
    assert table["difference_probability"].iloc[0] > 0.99
    assert list(comparison.frequencies("age")["participants"][::4]) == [27, 26, 27]


def test_frequencies_by_mapping_and_after_loading(developmental_study, tmp_path):
    comparison, rules = developmental_study
    loaded = bb.load(comparison.save(tmp_path / "out"))
    pd.testing.assert_frame_equal(loaded.participants, comparison.participants)
    table = loaded.frequencies(by=rules)
    assert table.loc[("lam", "lam"), "frequency"] == pytest.approx(41 / 44, abs=0.02)
    assert "By age" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    with pytest.raises(bb.InputError, match="pass a mapping"):
        loaded.frequencies(by="school")
    with pytest.raises(bb.InputError, match="`bins`"):
        loaded.frequencies(by="age", bins=[8, 4])


def test_nested_rules_are_separated_from_choices():
    trials, _ = simulate_mixture({"cohort": "a", "size": 70}, {"cohort": "b", "size": 70, "lam": 4})
    comparison = bb.compare(
        create_scenario(), extract_choices(trials), models=["bayes", "lam"], folds=0
    )
    low, high = comparison.frequencies().loc["bayes", ["low", "high"]]
    assert 0.3 < low < 0.5 < high < 0.7


def test_differences_in_noise_are_not_taken_for_differences_in_rule():
    trials, _ = simulate_mixture(
        {"cohort": "a", "size": 30, "report_noise": 0.25, **CONSERVATIVE},
        {"cohort": "b", "size": 30, "report_noise": 0.8, **CONSERVATIVE},
    )
    scenario = create_scenario(report_noise="free")
    comparison = bb.compare(scenario, trials, models=["lam", "exponents"], folds=0)
    assert comparison.frequencies().loc["lam", "low"] > 0.8


def test_per_participant_fits_use_each_participants_bic():
    trials, cohorts = simulate_mixture(
        {"cohort": "bayes", "size": 4}, {"cohort": "lam", "size": 4, **CONSERVATIVE}
    )
    scenario = create_scenario(report_noise="free")
    comparison = bb.compare(scenario, trials, models=["bayes", "lam"], level="participant")
    expected = comparison.fits["lam"].participants["log_likelihood"] - np.log(48)
    np.testing.assert_allclose(comparison.participants["log_evidence_lam"], expected)
    assert list(comparison.participants["best"]) == list(cohorts)
