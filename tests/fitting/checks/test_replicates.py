"""`Fit.simulate_responses`: the form of replicates, and their agreement with `run`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

import boundedbayes as bb
from support.concept_studies import create_concept_scenario, create_particle_settings
from support.scenarios import make_bookbag_scenario

LAB_EXPORTS = Path(__file__).parents[3] / "docs" / "lab-exports"
TASK = {"blocks": 4, "trials": 6}
THREE_BAGS = {"A": {"red": 8, "blue": 2}, "B": {"red": 5, "blue": 5}, "C": {"red": 2, "blue": 8}}
NO_DEFAULTS = {"lapse": 0, "forgetting": 0, "temperature": 1}
REPORT_COLUMNS = ["agent", "block", "trial", "llr", "prior", "report"]
CHOICE_COLUMNS = ["agent", "block", "trial", "llr", "truth", "response", "correct"]


def simulate_reports(task=TASK, size=30, **learner):
    learner = {"lam": {"free": 1}, "report_noise": {"free": 0.4}} | learner
    scenario = make_bookbag_scenario(task, size=size, **learner)
    return scenario, bb.run(scenario).trials[REPORT_COLUMNS]


def assert_same_estimates(fit, refit):
    errors = (refit.estimates["estimate"] - fit.estimates["estimate"]) / fit.estimates["se"]
    assert errors.notna().any()
    assert not (errors.abs() > 4).any(), refit.estimates


@pytest.mark.parametrize(
    "rule",
    [
        {"lam": {"free": 1}, "forgetting": 0.3},
        {"budget": {"free": 0.05}, "forgetting": 0.2},
        {"alpha": {"free": 0.6}, "beta": 0.8, "forgetting": 0.1, "report_gain": 0.7},
        {"rule": {"kind": "delta", "learning_rate": {"free": 0.3}}},
    ],
)
def test_replicates_without_noise_equal_the_simulated_reports(rule):
    blocks = [{"prior": {"A": prior, "B": 1 - prior}, "trials": 5} for prior in (0.2, 0.5, 0.9)]
    scenario = make_bookbag_scenario({"blocks": blocks}, size=10, report_noise=1e-4, **rule)
    table = bb.run(scenario).trials[REPORT_COLUMNS]
    (replicate,) = bb.fit(scenario, table).simulate_responses(seed=1)
    np.testing.assert_allclose(replicate["report"], table["report"], atol=5e-4)


def test_replicates_keep_the_scale_the_missing_cells_and_the_other_columns(tmp_path):
    scenario, table = simulate_reports()
    table = table.drop(columns="prior").sample(frac=1, random_state=1).reset_index(drop=True)
    table["Rating"] = (1 + 6 * table.pop("report")).round().mask(table.index % 9 == 0)
    table["agent"] = table["agent"].map("{:03}".format)
    table.to_csv(tmp_path / "data.csv", index=False)
    options = {"columns": {"report": "Rating"}, "scale": (1, 7)}
    fit = bb.fit(scenario, tmp_path / "data.csv", **options)
    first, second = fit.simulate_responses(2, seed=1)

    assert set(first["Rating"].dropna()) == set(range(1, 8))
    assert first["Rating"].isna().equals(table["Rating"].isna())
    assert not first["Rating"].equals(second["Rating"])
    other_columns = table.columns.drop("Rating")
    pd.testing.assert_frame_equal(first[other_columns], table[other_columns], check_dtype=False)
    refit = bb.fit(scenario, first, **options)
    assert "The data are simulated." in refit.notes
    assert refit.usage == fit.usage
    assert_same_estimates(fit, refit)


def test_seed_determines_the_replicates():
    fit = bb.fit(*simulate_reports())
    first, same, other = (fit.simulate_responses(seed=seed)[0] for seed in (1, 1, 2))
    assert first.equals(same)
    assert not first.equals(other)
    assert not fit.simulate_responses()[0].equals(fit.simulate_responses()[0])


def test_prior_that_repeats_the_previous_report_follows_the_replicate():
    scenario, _ = simulate_reports()
    fit = bb.fit(scenario, bb.run(scenario))
    (replicate,) = fit.simulate_responses(seed=1)
    blocks, is_later = replicate.groupby(["agent", "block"]), replicate["trial"] > 1
    np.testing.assert_allclose(replicate["prior"][is_later], blocks["report"].shift()[is_later])
    np.testing.assert_allclose(expit(replicate["report_log_odds"]), replicate["report"])
    np.testing.assert_allclose(expit(replicate["prior_log_odds"]), replicate["prior"])
    assert_same_estimates(fit, bb.fit(scenario, replicate))


def test_starting_prior_on_every_row_is_unchanged():
    scenario, table = simulate_reports()
    table = table.assign(prior=0.5, report=table["report"].round(1))
    (replicate,) = bb.fit(scenario, table).simulate_responses(seed=1)
    assert (replicate["prior"] == 0.5).all()


def test_belief_resumes_from_the_report_after_unknown_evidence():
    scenario, table = simulate_reports(update_noise={"free": 0.3}, report_noise=0, size=100)
    table = table.drop(columns="prior").assign(llr=table["llr"].mask(table["trial"] == 3))
    fit = bb.fit(scenario, table)
    (replicate,) = fit.simulate_responses(seed=1)
    is_unused = table["trial"] == 3
    np.testing.assert_allclose(replicate["report"][is_unused], table["report"][is_unused])
    changes = logit(replicate["report"]).groupby([table["agent"], table["block"]]).diff()
    residuals = (changes - table["llr"] / (1 + fit.estimates["estimate"]["lam"]))[
        table["trial"] == 4
    ]
    noise = fit.estimates["estimate"]["update_noise"]
    assert stats.kstest(residuals / noise, "norm").pvalue > 0.001


def test_effects_are_drawn_for_the_participants_or_from_the_population():
    scenario, table = simulate_reports(lam={"value": {"free": 1}, "spread": {"free": 1}}, size=60)
    fit = bb.fit(scenario, table)
    correlations = {
        effects: np.corrcoef(
            np.log(fit.participants["lam"]), np.log(bb.fit(scenario, replicate).participants["lam"])
        )[0, 1]
        for effects in ("participants", "population")
        for replicate in fit.simulate_responses(seed=1, effects=effects)
    }
    assert correlations["participants"] > 0.7
    assert abs(correlations["population"]) < 0.4


def test_per_participant_replicates_use_each_participants_estimates():
    scenario, table = simulate_reports(lam={"value": {"free": 1}, "spread": 1}, report_noise=0.01)
    (replicate,) = bb.fit(scenario, table, level="participant").simulate_responses(seed=1)
    np.testing.assert_allclose(replicate["report"], table["report"], atol=0.03)


def test_choices_keep_their_labels_and_their_correctness():
    scenario = make_bookbag_scenario(TASK, size=60, lam={"free": 1}, **NO_DEFAULTS)
    table = bb.run(scenario).trials[CHOICE_COLUMNS]
    labels = {"A": "Left", "B": "Right"}
    table = table.assign(**{c: table[c].astype(str).map(labels) for c in ("response", "truth")})
    fit = bb.fit(scenario, table, first="left")
    (replicate,) = fit.simulate_responses(seed=1)
    assert set(replicate["response"]) == {"Left", "Right"}
    assert replicate["correct"].equals(replicate["response"] == replicate["truth"])
    assert_same_estimates(fit, bb.fit(scenario, replicate, first="left"))


def test_choices_keep_the_labels_of_their_own_block():
    bags = [
        dict(zip(names, [THREE_BAGS["A"], THREE_BAGS["C"]], strict=True)) for names in ("AB", "CD")
    ]
    task = {"blocks": [{"bags": each, "trials": 5} for each in bags]}
    scenario = make_bookbag_scenario(task, size=40, lam={"free": 1}, **NO_DEFAULTS)
    result = bb.run(scenario)
    table = result.stimuli[["agent", "block", "trial", "red", "blue"]].join(
        result.trials["response"]
    )
    (replicate,) = bb.fit(scenario, table).simulate_responses(seed=1)
    assert replicate.groupby("block")["response"].unique().map(set).tolist() == [
        set("AB"),
        set("CD"),
    ]


RATED = {"confidence_bias": {"free": -10}, "confidence_noise": {"free": 10}}
CHOOSER = {"lam": {"free": 1}, **NO_DEFAULTS}
CONCEPT_LEARNER = {"lam": {"free": 1}, "lapse": 0.05, "forgetting": 0}
SCENARIOS = {
    "perseveration": make_bookbag_scenario(TASK, **CHOOSER, perseveration={"free": 0.4}),
    "three bags": make_bookbag_scenario(
        TASK | {"bags": THREE_BAGS}, **CHOOSER, perseveration={"free": 0.3}
    ),
    "confidence": make_bookbag_scenario(TASK, **CHOOSER, **RATED),
    "running mean": make_bookbag_scenario(
        TASK, **CHOOSER, **RATED, confidence="avg_response_probability"
    ),
    "report mixture": make_bookbag_scenario(
        TASK,
        lam={"free": 1},
        update_noise={"free": 0.2},
        perseveration={"free": 0.3},
        outlier_rate=0.1,
        evidence_noise=0.3,
    ),
    "three reports": make_bookbag_scenario(
        TASK | {"bags": THREE_BAGS},
        top={"record": ["report_A", "report_B", "report_C"]},
        lam={"free": 1},
        report_noise={"free": 0.4},
        perseveration={"free": 0.2},
    ),
    "feedback": create_concept_scenario("feedback", size=30, **CONCEPT_LEARNER),
    "particles": create_concept_scenario(
        size=20, inference=create_particle_settings(5), **CONCEPT_LEARNER
    ),
    "rater": create_concept_scenario(size=20, rater={"noise": 0.1}, **CONCEPT_LEARNER, **RATED),
    "predict": create_concept_scenario("predict", size=30, **CONCEPT_LEARNER),
}
CHOICE_SCENARIOS = {"perseveration"}


@pytest.mark.parametrize("name", SCENARIOS)
def test_replicates_pass_the_checks_and_can_be_fitted_again(name):
    scenario = SCENARIOS[name]
    options = {"columns": {"response": "response"}} if name in CHOICE_SCENARIOS else {}
    fit = bb.fit(scenario, bb.run(scenario), **options)
    checks = fit.check_predictions()
    assert not checks["failed"].any(), checks
    assert not fit.alerts
    (replicate,) = fit.simulate_responses(seed=1)
    refit = bb.fit(scenario, replicate, **options)
    assert refit.log_likelihood != fit.log_likelihood
    assert_same_estimates(fit, refit)


@pytest.mark.parametrize("names", ["AC", "ABC"])
def test_reports_of_each_hypothesis_are_integers_that_sum_to_100(names):
    columns = [f"report_{name}" for name in names]
    task = TASK | {"bags": {name: THREE_BAGS[name] for name in names}}
    scenario = make_bookbag_scenario(
        task, top={"record": columns}, lam={"free": 1}, report_noise={"free": 0.4}
    )
    result = bb.run(scenario)
    totals = (100 * result.trials[columns].cumsum(axis="columns")).round()
    reports = totals.diff(axis="columns").fillna(totals)
    table = result.stimuli[["agent", "block", "trial", "red", "blue"]].join(reports)
    fit = bb.fit(scenario, table)
    (replicate,) = fit.simulate_responses(seed=1)
    assert (replicate[columns] % 1 == 0).all(axis=None)
    assert (replicate[columns].sum(axis="columns") == 100).all()
    assert (replicate[columns] != table[columns]).mean(axis=None) > 0.5
    assert_same_estimates(fit, bb.fit(scenario, replicate))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "jspsych",
            {
                "where": {"trial_type": "html-slider-response"},
                "columns": {"trial": "trial_index", "report": "response", "observation": "chips"},
            },
        ),
        (
            "otree.csv",
            {
                "columns": {
                    "report": "urns.{trial}.player.guess",
                    "observation": "urns.{trial}.player.chip",
                }
            },
        ),
    ],
)
def test_replicates_of_lab_exports_are_read_with_the_same_options(name, options):
    fit = bb.fit(LAB_EXPORTS / "urns.yaml", LAB_EXPORTS / name, **options)
    refit = bb.fit(LAB_EXPORTS / "urns.yaml", fit.simulate_responses(seed=1)[0], **options)
    assert refit.n == fit.n
    assert refit.log_likelihood != fit.log_likelihood
    assert_same_estimates(fit, refit)


def test_predictions_that_list_a_bit_per_item_keep_that_format():
    scenario = SCENARIOS["predict"]
    (table,) = bb.fit(scenario, bb.run(scenario)).simulate_responses(seed=1)
    bit_lists = table.assign(response=[" ".join(f"{mask:03b}"[::-1]) for mask in table["response"]])
    masks, lists = (bb.fit(scenario, t).simulate_responses(seed=2)[0] for t in (table, bit_lists))
    assert [int(bits[::-2], 2) for bits in lists["response"]] == masks["response"].tolist()


def test_counts_keep_their_totals():
    task = {"stimuli": "shared", "concepts": ["(and big red)"], "trials": 12}
    scenario = create_concept_scenario("feedback", task=task, **CONCEPT_LEARNER)
    (items,) = bb.fit(scenario, bb.run(scenario)).simulate_responses(seed=1)
    keys = ["block", "trial", "slot", "size", "colour", "shape", "label"]
    counts = items.groupby(keys, observed=True)["response"].agg(yes="sum", no="size").reset_index()
    counts["no"] -= counts["yes"]
    fit = bb.fit(scenario, counts)
    (replicate,) = fit.simulate_responses(seed=2)
    assert (replicate["yes"] + replicate["no"] == 60).all()
    assert (replicate["yes"] != counts["yes"]).mean() > 0.5
    assert_same_estimates(fit, bb.fit(scenario, replicate))
    assert set(fit.check_predictions()["measure"]) == {"accuracy"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 0}, "at least 1"),
        ({"count": 10**12}, "Lower `count`"),
        ({"effects": "x"}, "effects"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(bb.InputError, match=message):
        bb.fit(*simulate_reports(size=5)).simulate_responses(**arguments)
