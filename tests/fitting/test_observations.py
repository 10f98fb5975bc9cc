"""Data about two hypotheses that record observations in place of an llr."""

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb

LLR = np.log(7 / 3)
BAGS = {"A": {"red": 7, "blue": 3}, "B": {"red": 3, "blue": 7}}
STRONG_BAGS = {"A": {"red": 9, "blue": 1}, "B": {"red": 1, "blue": 9}}


def create_scenario(task=(), **keys):
    task = {"kind": "bookbag", **dict(task)}
    return {"task": task, "population": [{"size": 1, "lam": "free"}], **keys}


def create_table(block_llrs=(LLR, LLR), block_priors=(0.5, 0.5)):
    """Reports and choices of 20 simulated participants with α = 0.5, and three chips per trial."""
    rng = np.random.default_rng(1)
    index = pd.MultiIndex.from_product([range(20), [1, 2], range(1, 5)])
    table = index.to_frame(index=False, name=["participant", "block", "trial"])
    red_counts, priors = rng.integers(0, 4, len(table)), np.take(block_priors, table["block"] - 1)
    table["llr"] = (2 * red_counts - 3) * np.take(block_llrs, table["block"] - 1)
    log_odds = table.groupby(["participant", "block"])["llr"].cumsum() / 2
    log_odds += np.log(priors / (1 - priors))
    return table.assign(
        observation=[" ".join(["red"] * count + ["blue"] * (3 - count)) for count in red_counts],
        red=red_counts,
        blue=3 - red_counts,
        prior=np.where(table["trial"] == 1, priors, np.nan),
        report=1 / (1 + np.exp(-log_odds - rng.normal(0, 0.3, len(table)))),
        response=np.where(rng.logistic(size=len(table)) < log_odds, "A", "B"),
    )


def select_columns(table, *names):
    return table[["participant", "block", "trial", *names]]


def assert_same_fit(actual, expected):
    assert actual.n == expected.n
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)


@pytest.mark.parametrize("response", ["report", "response"])
@pytest.mark.parametrize("evidence", [["observation"], ["red", "blue"], ["observation", "llr"]])
def test_observations_give_the_fit_and_predictions_of_the_llr(response, evidence):
    table = create_table(block_priors=(0.25, 0.6))
    table["observation"] = table["observation"].str.upper().str.replace(" ", ", ", n=1)
    expected = bb.fit(create_scenario(), select_columns(table, "prior", "llr", response))
    actual = bb.fit(create_scenario(), select_columns(table, "prior", *evidence, response))
    assert_same_fit(actual, expected)
    stimuli = select_columns(table, "prior", *evidence)
    predictions = actual.predict(stimuli)
    assert list(predictions)[:-1] == list(stimuli)
    expected_predictions = expected.predict(select_columns(table, "prior", "llr"))
    np.testing.assert_allclose(predictions.iloc[:, -1], expected_predictions.iloc[:, -1], 1e-4)


@pytest.mark.parametrize("response", ["report", "response"])
@pytest.mark.parametrize("design_column", ["block", "block_type", "condition"])
def test_bags_and_priors_follow_the_design(response, design_column):
    table = create_table((LLR, np.log(9)), (0.5, 0.25))
    expected = bb.fit(create_scenario(), select_columns(table, "prior", "llr", response))
    strong = {"bags": STRONG_BAGS, "prior": {"A": 1, "B": 3}}
    scenario = create_scenario({"blocks": [{"name": "weak"}, {"name": "strong", **strong}]})
    if design_column == "condition":
        scenario = create_scenario(conditions={"weak": {}, "strong": {"task": strong}})
        scenario["population"][0]["size"] = 2
    table = select_columns(table, "observation", response)
    if design_column != "block":
        labels = np.where(table["block"] == 1, "Weak", "strong")
        table = table.assign(**{design_column: labels, "block": 3 - table["block"]})
    assert_same_fit(bb.fit(scenario, table), expected)


@pytest.mark.parametrize("names", [("a", "A"), ("some", "none"), ("0", "1")])
def test_responses_match_the_names_of_the_bags(names):
    table = select_columns(create_table(), "observation", "response")
    scenario = create_scenario({"bags": dict(zip(names, BAGS.values(), strict=True))})
    renamed = table.assign(response=table["response"].map(dict(zip("AB", names, strict=True))))
    assert_same_fit(bb.fit(scenario, renamed), bb.fit(create_scenario(), table))


def test_first_applies_to_observations():
    table = select_columns(create_table(), "observation", "response")
    coded = table.assign(response=table["response"].map({"A": "left", "B": "right"}))
    expected = bb.fit(create_scenario(), table)
    assert_same_fit(bb.fit(create_scenario(), coded, first="left"), expected)
    with pytest.raises(bb.InputError, match="Omit `first`"):
        bb.fit(create_scenario(), table, first="B")


class GaussianMean(bb.ObservationTask):
    def list_hypotheses(self):
        return ["A", "B"]

    def compute_log_likelihood(self, observation):
        return -((observation - np.array([0.5, -0.5])) ** 2) / 2  # the llr is the observation

    def sample_observation(self, truth, rng):
        return rng.normal(0.5 - truth)


def test_a_custom_task_reads_numbers_with_decimal_commas(tmp_path):
    table, scenario = create_table(), create_scenario({"kind": GaussianMean.get_kind()})
    observed = select_columns(table, "report").assign(observation=table["llr"])
    observed.to_csv(path := tmp_path / "data.csv", sep=";", decimal=",", index=False)
    expected = bb.fit(create_scenario(), select_columns(table, "llr", "report"))
    assert_same_fit(bb.fit(scenario, path), expected)
    observed.loc[4, "observation"] = 999
    with pytest.raises(bb.InputError, match="row 5: observation is '999"):
        bb.fit(scenario, observed)


@pytest.mark.parametrize(
    ("observation", "message"), [("red bleu", "'bleu'.*'blue'"), ("green", "probability 0")]
)
def test_an_impossible_observation_is_rejected_with_its_line(observation, message, tmp_path):
    table = select_columns(create_table(), "observation", "report")
    table.loc[37, "observation"] = observation
    table.to_csv(path := tmp_path / "data.csv", index=False)
    bags = {name: bag | {"green": 0} for name, bag in BAGS.items()}
    with pytest.raises(bb.InputError, match=f"data.csv, line 39: .*{message}"):
        bb.fit(create_scenario({"bags": bags}), path)


def test_an_llr_must_agree_with_bags_that_describe_the_study():
    table = select_columns(create_table(), "llr", "observation", "report")
    with pytest.raises(bb.InputError, match="row 1: llr is"):
        bb.fit(create_scenario({"bags": STRONG_BAGS}), table)
    table.loc[4, "llr"] *= -1
    with pytest.raises(bb.InputError, match="row 5: llr is"):
        bb.fit(create_scenario(), table)


@pytest.mark.parametrize("color", ["red", "green"])
def test_default_bags_do_not_override_the_llr_of_other_bags(color):
    table = select_columns(create_table((0.4, 2.2)), "llr", "observation", "report")
    table["observation"] = table["observation"].str.replace("red", color)
    fit = bb.fit(create_scenario(), table)
    assert_same_fit(fit, bb.fit(create_scenario(), table.drop(columns="observation")))
    assert any("only `llr` is used" in note for note in fit.notes)
