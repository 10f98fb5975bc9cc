"""Calibration and the type-2 ROC area, and the confidence analysis of urn data."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import linregress, mannwhitneyu, ttest_1samp

import boundedbayes as bb

THREE_BAGS = {
    name: {"red": red, "blue": 10 - red} for name, red in zip("ABC", (1, 5, 8), strict=True)
}


def build_scenario(*, size=40, task=None, **cohort):
    return {
        "seed": 2,
        "task": {"kind": "bookbag", "blocks": 6, "trials": 4, **(task or {})},
        "population": [{"size": size, "age": {"uniform": [6, 25]}, **cohort}],
    }


@pytest.fixture(scope="module")
def rated_choices():
    """Choices on 30 independent problems, rated on 5 points with noise that falls with age."""
    rng = np.random.default_rng(0)
    participants, blocks = np.divmod(np.arange(1800), 30)
    ages, llr = 6 + participants / 3, rng.normal(0, 2, 1800)
    is_first_true, is_first_chosen = rng.random((2, 1800)) < expit(llr)
    ratings = expit(np.where(is_first_chosen, llr, -llr) + rng.normal(0, (26 - ages) / 3))
    return pd.DataFrame(
        {
            "participant": participants,
            "age": ages,
            "block": blocks + 1,
            "trial": 1,
            "llr": llr,
            "truth": np.where(is_first_true, "left", "right"),
            "response": np.where(is_first_chosen, "left", "right"),
            "confidence": 25 * np.round(4 * ratings),
        }
    )


def test_roc_area_is_the_mann_whitney_statistic(rated_choices):
    expected = []
    for _, rows in rated_choices.groupby("participant"):
        is_correct = rows["truth"] == rows["response"]
        correct, wrong = rows["confidence"][is_correct], rows["confidence"][~is_correct]
        expected.append(mannwhitneyu(correct, wrong).statistic / len(correct) / len(wrong))
    analysis = bb.confidence(rated_choices)
    np.testing.assert_allclose(analysis.participants()["roc_area"], expected)
    overall = analysis.metacognition().loc["all", "all"]
    interval = ttest_1samp(expected, 0.5).confidence_interval()
    np.testing.assert_allclose(overall[["roc_area_low", "roc_area_high"]], interval)
    trend = analysis.age_trends().loc["roc_area"]
    assert trend["slope"] == pytest.approx(linregress(rated_choices["age"][::30], expected).slope)
    assert trend["low"] > 0
    assert trend["p"] < 0.05


def test_participant_without_errors_has_no_roc_area(rated_choices):
    truth = rated_choices["truth"].mask(
        rated_choices["participant"] == 0, rated_choices["response"]
    )
    analysis = bb.confidence(rated_choices.assign(truth=truth))
    assert np.isnan(analysis.participants()["roc_area"].iloc[0])
    assert analysis.metacognition().loc[("all", "all"), "roc_people"] == 59


@pytest.mark.parametrize("task", [{}, {"bags": THREE_BAGS}])
def test_bayesian_is_calibrated(task):
    analysis = bb.confidence(bb.run(build_scenario(size=3000, task=task, lam=0)))
    bins = analysis.calibration()
    assert (abs(bins["accuracy"] - bins["confidence"]) < bins["high"] - bins["low"]).all()
    ratings, overall = analysis.trials["confidence"] / 100, analysis.metacognition().iloc[0]
    assert overall["overconfidence"] == pytest.approx(0, abs=0.01)
    assert overall["brier"] == pytest.approx((ratings * (1 - ratings)).mean(), abs=0.005)


def test_conservative_maximizer_is_underconfident():
    analysis = bb.confidence(bb.run(build_scenario(size=300, lam=3, response="best")))
    assert (analysis.metacognition()["overconfidence_high"] < 0).all()


@pytest.mark.parametrize("task", [{"prior": {"A": 3, "B": 1}}, {"bags": THREE_BAGS}])
def test_file_of_observations_matches_the_replayed_run(task, tmp_path):
    scenario = build_scenario(task=task, lam=1, confidence_noise=10)
    result = bb.run(scenario)
    table = result.trials[["agent", "age", "block", "trial", "truth", "response", "confidence"]]
    table = table.assign(observation=np.where(result.stimuli["red"], "red", "blue"))
    table.to_csv(tmp_path / "choices.csv", index=False)
    actual = bb.confidence(tmp_path / "choices.csv", scenario=scenario).trials
    expected = bb.confidence(result).trials.sort_values("participant", kind="stable")
    names = expected.select_dtypes(float).columns
    np.testing.assert_allclose(actual[names], expected[names], atol=1e-9)
    with pytest.raises(bb.InputError, match="--scenario"):
        bb.confidence(tmp_path / "choices.csv")


def test_infinite_llr_gives_certainty(rated_choices):
    llr = rated_choices["llr"].mask(abs(rated_choices["llr"]) > 3, rated_choices["llr"] * np.inf)
    trials = bb.confidence(rated_choices.assign(llr=llr)).trials
    for name, column in {"response_probability": "response", "ideal_correct": "truth"}.items():
        signs = np.where(rated_choices[column] == "left", 1, -1)
        np.testing.assert_allclose(trials[name], expit(signs * llr), atol=1e-12)


def test_missing_truth_gives_expected_statistics(rated_choices):
    analysis = bb.confidence(rated_choices.drop(columns="truth"))
    assert "no `truth`" in str(analysis)
    rows = analysis.trials.head(30)
    probabilities, ratings = rows["response_probability"].to_numpy(), rows["confidence"].to_numpy()
    weights = np.outer(probabilities, 1 - probabilities) * (1 - np.eye(30))
    expected = np.average((1 + np.sign(ratings[:, None] - ratings)) / 2, weights=weights)
    assert analysis.participants()["roc_area"].iloc[0] == pytest.approx(expected)


def test_outcomes_and_ratings_suffice_for_metacognition(rated_choices):
    analysis = bb.confidence(rated_choices.drop(columns=["llr", "block", "trial"]))
    expected = bb.confidence(rated_choices).metacognition()
    pd.testing.assert_frame_equal(analysis.metacognition(), expected)
    assert "Calibration by age" in analysis.html()


def test_invalid_tables_are_refused(rated_choices):
    with pytest.raises(bb.InputError, match="not one of the responses"):
        bb.confidence(rated_choices.assign(truth="A"))
    with pytest.raises(bb.InputError, match=r"no 'participant'.*no 'llr'.*`show`.*`correct`"):
        bb.confidence(rated_choices[["response", "confidence"]])
    with pytest.raises(bb.InputError, match=r"no 'participant'.*no 'response'.*no 'confidence'"):
        bb.confidence(rated_choices[["trial", "llr"]])
    with pytest.raises(bb.InputError, match="no groups by 'cohort'"):
        bb.confidence(rated_choices).calibration("cohort")


def test_paired_conditions_are_grouped_and_saved(tmp_path):
    conditions = {"rested": {}, "tired": {"set": {"lam": 3}}}
    analysis = bb.confidence(bb.run(build_scenario() | {"conditions": conditions}))
    summary = analysis.metacognition()
    assert summary.loc[["all", "condition"], "people"].tolist() == [40, 40, 40]
    analysis.save(tmp_path / "saved")
    assert str(bb.load(tmp_path / "saved")) == str(analysis)
    saved = pd.read_csv(tmp_path / "saved" / "metacognition.csv")
    np.testing.assert_allclose(saved["roc_area"], summary["roc_area"])
