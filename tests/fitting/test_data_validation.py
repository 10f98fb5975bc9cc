"""Data-entry errors are rejected or counted before anything is estimated."""

import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from support.command import run_command

CURVE = {"intercept": {"free": 0.5}, "slope": {"free": -0.1}, "at_age": 8}
COHORT = {
    "size": 40,
    "age": {"uniform": [4, 12]},
    "covariates": {"span": {"normal": [0, 1]}},
    "lam": {"log_linear": CURVE | {"covariates": {"span": {"free": 0.2}}}},
    "report_noise": 0.3,
}
TASK = {"kind": "bookbag", "blocks": 2, "trials": 5}
SCENARIO = {"seed": 1, "task": TASK, "population": [COHORT]}
COLUMNS = ["agent", "block", "trial", "llr", "report"]
CONCEPT_SCENARIO = {
    "seed": 1,
    "task": {
        "kind": "concept",
        "protocol": "feedback",
        "features": {"size": ["big", "small"], "colour": ["black", "white"]},
        "concepts": ["big", "(and small white)"],
        "group_size": 2,
        "trials": 8,
    },
    "population": [{"size": 30, "lam": {"free": 2}}],
}


@pytest.fixture(scope="module")
def table():
    result = bb.run(SCENARIO)
    trials = result.trials[COLUMNS].merge(result.agents[["agent", "age", "span"]])
    return trials.sort_values(["agent", "block", "trial"], ignore_index=True)


def replace_values(table, column, value_by_agent):
    return table.assign(**{column: table["agent"].map(value_by_agent).fillna(table[column])})


@pytest.mark.parametrize(
    ("column", "value_by_agent", "message"),
    [
        ("age", {3: 999}, "not a possible age"),
        ("age", {3: 150}, "not a possible age"),
        ("age", {3: -99}, "below 0"),
        ("age", {3: 99}, "--keep-outliers"),
        ("age", {3: 99, 4: 99, 9: 99}, "--keep-outliers"),
        ("age", {3: 55}, "--keep-outliers"),
        ("age", {3: 72, 5: 110}, "--keep-outliers"),
        ("span", {3: -99, 7: 999}, "--keep-outliers"),
        ("span", {3: 125}, "--keep-outliers"),
        ("span", {3: np.inf}, "finite numbers"),
        ("llr", {3: 999}, "implausible"),
        ("llr", {3: -99, 4: -99, 5: 999}, "implausible"),
    ],
)
def test_implausible_values_are_rejected_with_their_line(
    table, tmp_path, column, value_by_agent, message
):
    replace_values(table, column, value_by_agent).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(bb.InputError, match=f"a.csv, line 32: {column} is .*{message}"):
        bb.fit(SCENARIO, path)


@pytest.mark.parametrize(
    "age_by_agent",
    [{0: 31, 1: 44}, {0: 22, 1: 25, 2: 60}, dict(enumerate(np.linspace(5, 99, 40))), {0: 16}],
    ids=["two adults", "control group", "lifespan", "adolescent"],
)
def test_wide_age_distributions_are_accepted(table, age_by_agent):
    assert bb.fit(SCENARIO, replace_values(table, "age", age_by_agent)).n == len(table)


def test_keep_outliers_accepts_an_extreme_age(table):
    fit = bb.fit(SCENARIO, replace_values(table, "age", {3: 99}), keep_outliers=True)
    assert fit.rows["age"].max() == 99


def test_a_participant_has_consistent_ages(table):
    is_second_block = (table["agent"] == 3) & (table["block"] == 2)
    assert bb.fit(SCENARIO, table.assign(age=table["age"] + is_second_block)).n == len(table)
    with pytest.raises(bb.InputError, match=r"row 36: age is .* participant 3 has age .* row 31"):
        bb.fit(SCENARIO, table.assign(age=table["age"] + 2 * is_second_block))
    waves = table.assign(wave=table["block"], age=table["age"] - is_second_block)
    with pytest.raises(bb.InputError, match=r"row 36: .*cannot decrease between waves"):
        bb.fit(SCENARIO, waves)
    labeled_waves = table.assign(
        wave=table["block"].map({1: "pre", 2: "post"}), age=table["age"] + 2 * table["block"]
    )
    assert bb.fit(SCENARIO, labeled_waves).n == len(table)


@pytest.mark.parametrize("column", ["cohort", "condition", "block_type"])
def test_names_that_differ_only_in_case_are_distinct(column):
    lams = {"ab": {"lam": {"free": 0.2}}, "AB": {"lam": {"free": 4}}}
    cohort = {"size": 40, "report_noise": 0.1}
    sections = {
        "cohort": {"population": [cohort | {"cohort": name} | lam for name, lam in lams.items()]},
        "condition": {"conditions": {name: {"set": lam} for name, lam in lams.items()}},
        "block_type": {"task": TASK | {"blocks": [{"name": n, "set": x} for n, x in lams.items()]}},
    }
    scenario = SCENARIO | {"population": [cohort]} | sections[column]
    trials = bb.run(scenario).trials
    estimates = bb.fit(scenario, trials).estimates["estimate"]
    assert sorted(estimates) == pytest.approx([0.2, 4], rel=0.15)
    labels = trials[column].astype(str).replace("ab", "Ab")
    with pytest.raises(bb.InputError, match="could be 'ab' or 'AB'"):
        bb.fit(scenario, trials.assign(**{column: labels}))


def test_covariates_that_share_a_header_are_rejected(table):
    curve = CURVE | {"covariates": {"span": "free", "Span": "free"}}
    cohort = COHORT | {"covariates": {"span": 0, "Span": 0}, "lam": {"log_linear": curve}}
    with pytest.raises(bb.InputError, match="'span' and 'Span'"):
        bb.fit(SCENARIO | {"population": [cohort]}, table)


def test_a_misspelled_block_type_is_rejected(table):
    blocks = [{"name": "control"}, {"name": "load", "set": {"lam": "free"}}]
    labels = table["block"].map({1: "control", 2: "load"}).mask(table.index // 5 == 1, "laod")
    with pytest.raises(bb.InputError, match="row 6: the scenario has no block_type 'laod'"):
        bb.fit(SCENARIO | {"task": TASK | {"blocks": blocks}}, table.assign(block_type=labels))


@pytest.mark.parametrize("reader_columns", [[], ["report"], ["llr", "report", "trial"]])
def test_one_error_lists_every_missing_column(table, reader_columns):
    scenario = SCENARIO | {
        "task": TASK | {"blocks": [{"name": "load", "set": {"lam": 3}}, {}]},
        "population": [COHORT | {"cohort": name} for name in "xy"],
        "conditions": {"fast": {"set": {"forgetting": 0.1}}, "slow": {}},
    }
    with pytest.raises(bb.InputError) as error:
        bb.fit(scenario, table.drop(columns=["age", "span", *reader_columns]))
    for name in ["age", "span", "cohort", "condition", "block_type", *reader_columns]:
        assert f"no {name!r}" in str(error.value)


def test_filtered_rows_are_counted_and_a_stored_fit_predicts(table, tmp_path):
    ratings = table.assign(task="urn", report=1 + (table["report"] * 6).round())
    other_rows = ratings.head(7).assign(task="survey", report=55)
    pd.concat([other_rows, ratings]).to_csv(path := tmp_path / "a.csv", index=False)
    fit = bb.fit(SCENARIO, path, where={"task": "urn"}, scale=(1, 7), out=tmp_path / "fit")
    assert fit.usage == "Used 400 of 407 rows. Not used: 7 filtered out by `where`."
    pd.testing.assert_frame_equal(bb.load(tmp_path / "fit").predict(path), fit.predict(path))
    (scenario_path := tmp_path / "a.yaml").write_text(bb.load_scenario(SCENARIO).to_yaml())
    options = ["--where", "task=urn", "--scale", "1:7", "--out", tmp_path / "comparison"]
    assert fit.usage in run_command("fit", scenario_path, path, "--compare", *options).stdout


@pytest.mark.parametrize("has_counts", [False, True])
@pytest.mark.parametrize("absent_trials", [[1, 2, 3], [4]])
def test_concept_rows_after_absent_trials_are_excluded(absent_trials, has_counts):
    judgments = bb.run(CONCEPT_SCENARIO).judgments()
    is_affected = judgments["participant"] < 10
    if has_counts:
        judgments["block"] += 10 * judgments.pop("participant")
        judgments = judgments.assign(yes=judgments["response"], no=1 - judgments.pop("response"))
    is_later = is_affected & (judgments["trial"] > absent_trials[-1])
    is_present = ~(is_affected & judgments["trial"].isin(absent_trials))
    fit = bb.fit(CONCEPT_SCENARIO, judgments[is_present])
    expected = bb.fit(CONCEPT_SCENARIO, judgments[is_present & ~is_later])
    assert f"{is_later.sum()} after an absent trial" in fit.usage
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-4)
    assert list(fit.predict(judgments[is_present])["p_yes"].isna()) == list(is_later[is_present])


def test_filtered_concept_rows_are_counted():
    fit = bb.fit(CONCEPT_SCENARIO, bb.run(CONCEPT_SCENARIO).judgments(), where={"block": 1})
    assert fit.usage == "Used 480 of 960 rows. Not used: 480 filtered out by `where`."


def test_trial_numbers_may_continue_across_named_blocks():
    judgments = bb.run(CONCEPT_SCENARIO).judgments()
    judgments["trial"] += 8 * (judgments["block"] - 1)
    judgments["block"] = judgments["block"].map({1: "size", 2: "both"})
    assert bb.fit(CONCEPT_SCENARIO, judgments).n == len(judgments)
