import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import entropy

import boundedbayes as bb
from support import twin
from support.scenarios import assert_frequency, make_bookbag_scenario, run_trials

LOG_RATIO = np.log(7 / 3)
RULES = [
    {},
    {"lam": 2.5},
    {"budget": 0.02},
    {"alpha": 1.7, "beta": 0.8},
    {"alpha": 0.0},
    {"beta": 0.0},
    {"lam": 0.5, "forgetting": 0.3},
    {"budget": 0.05, "forgetting": 0.2},
    {"beta": 1.2, "forgetting": 1.0},
]


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize(("bag_count", "color_count"), [(2, 2), (5, 3), (101, 2)])
def test_beliefs_match_reference_implementation(rule, bag_count, color_count):
    rng = np.random.default_rng([bag_count, color_count])
    proportions, prior = (
        rng.dirichlet(np.ones(color_count), bag_count),
        rng.dirichlet(np.ones(bag_count)),
    )
    proportions[-1] = np.eye(color_count)[0]  # the other colours eliminate this bag
    names = [f"c{color}" for color in range(color_count)]
    task = {
        "bags": {
            f"b{bag_index}": dict(zip(names, row, strict=True))
            for bag_index, row in enumerate(proportions)
        },
        "prior": {f"b{bag_index}": weight for bag_index, weight in enumerate(prior)},
        "trials": 8,
        "chips_per_trial": 3,
    }
    result = bb.run(make_bookbag_scenario(task, size=6, **rule))
    for agent, rows in result.trials.groupby("agent"):
        counts = result.stimuli.loc[result.stimuli.agent == agent, names].to_numpy()
        with np.errstate(divide="ignore"):
            log_likelihoods = [
                np.log((proportions**trial_counts).prod(axis=1)) for trial_counts in counts
            ]
        alpha, kl, belief = map(
            np.array, zip(*twin.simulate_learner(prior, log_likelihoods, **rule), strict=True)
        )
        second_largest, largest = np.sort(belief)[:, -2:].T
        response_probability = belief[np.arange(8), rows.response.cat.codes]
        expected = {
            "alpha": alpha,
            "kl": kl,
            "belief": belief[:, 0],
            "bayes_belief": [
                update.belief[0] for update in twin.simulate_learner(prior, log_likelihoods)
            ],
            "max_probability": largest,
            "difference": largest - second_largest,
            "ratio": largest / np.maximum(second_largest, largest / 1e6),
            "entropy": entropy(belief, axis=1),
            "response_probability": response_probability,
            "confidence": 100 * response_probability,
            "avg_response_probability": response_probability.cumsum() / np.arange(1, 9),
            "avg_correct": (rows.truth == rows.response).cumsum() / np.arange(1, 9),
        }
        for column, values in expected.items():
            np.testing.assert_allclose(rows[column], values, 1e-8, 1e-10, err_msg=column)


@pytest.mark.parametrize("rule", [{"lam": 0}, {"lam": 1e9}, {"budget": 0.01}, {"beta": 1.5}])
def test_ten_thousand_trials_stay_finite(rule):
    result = bb.run(make_bookbag_scenario({"trials": 10_000}, size=3, **rule))
    table = result.trials.drop(columns="age")
    assert np.isfinite(table.select_dtypes("number")).all(axis=None)
    if "lam" in rule:
        expected = table.groupby("agent").llr.sum() / (1 + rule["lam"])
        np.testing.assert_allclose(table.report_log_odds.tail(3), expected, rtol=1e-9)


def test_saturated_belief_is_reversible():
    script = [["red"] * 1000] * 2 + [["blue"] * 1000] * 2
    assert run_trials(make_bookbag_scenario({"script": script}, size=1)).belief.tolist() == [
        1,
        1,
        1,
        0.5,
    ]


@pytest.mark.parametrize("rule", [{"lam": 0}, {"lam": 1e9}, {"alpha": 0}, {"budget": 0.01}])
def test_a_chip_that_one_bag_cannot_produce_eliminates_it(rule):
    task = {"bags": {"A": {"red": 1}, "B": {"red": 1, "blue": 1}}, "script": ["blue", "red"]}
    table = run_trials(make_bookbag_scenario(task, size=1, **rule))
    assert table.belief.tolist() == [0, 0]
    assert table.llr.tolist() == [-np.inf, pytest.approx(np.log(2))]
    assert table.kl.tolist() == [pytest.approx(np.log(2)), 0]
    assert table.truth.tolist() == ["B", "B"]
    if "budget" in rule:
        assert table.alpha.tolist() == [0, 1]


def test_impossible_evidence_names_the_trial():
    task = {"bags": {"A": {"red": 1}, "B": {"blue": 1}}, "script": ["red", "red", "blue"]}
    with pytest.raises(bb.InputError, match=r"trial 3: The evidence is impossible"):
        bb.run(make_bookbag_scenario(task))


def test_bags_and_chips_are_drawn_with_their_probabilities():
    bags = {"A": {"r": 6, "g": 3, "b": 1}, "B": {"g": 1, "b": 1}}
    task = {"bags": bags, "prior": {"A": 1, "B": 3}, "trials": 1}
    stimuli = bb.run(make_bookbag_scenario(task, size=40_000)).stimuli
    assert_frequency(stimuli.truth == "A", 0.25)
    for bag, color, proportion in [
        ("A", "r", 0.6),
        ("A", "b", 0.1),
        ("B", "r", 0),
        ("B", "g", 0.5),
    ]:
        assert_frequency(stimuli.loc[stimuli.truth == bag, color], proportion)


def test_shared_stimuli_are_the_same_for_every_cohort():
    source = make_bookbag_scenario({"stimuli": "shared", "blocks": 8})
    source["population"].append({"cohort": "other", "size": 3, "lam": 1})
    stimuli = bb.run(source).stimuli
    assert (stimuli.groupby(["block", "trial"])[["truth", "red"]].nunique() == 1).all(axis=None)
    assert stimuli.truth.nunique() == stimuli.red.nunique() == 2


def test_update_noise_accumulates_and_report_noise_does_not():
    table = run_trials(make_bookbag_scenario(size=4000, lam=1, update_noise=0.3, report_noise=0.5))
    belief = logit(table.belief).groupby(table.agent)
    update_error = belief.diff().fillna(belief.transform("first")) - 0.5 * table.llr
    assert update_error.std() == pytest.approx(0.3, rel=0.02)
    report_error = table.report_log_odds - logit(table.belief)
    assert report_error.std() == pytest.approx(0.5, rel=0.02)
    assert abs(np.corrcoef(report_error, update_error)[0, 1]) < 0.02
    np.testing.assert_allclose(table.report, expit(table.report_log_odds))


def test_noise_does_not_count_against_the_budget():
    assert run_trials(make_bookbag_scenario(budget=0.01, update_noise=1)).kl.max() == pytest.approx(
        0.01
    )


def test_the_prior_column_is_the_previous_report():
    table = run_trials(
        make_bookbag_scenario({"prior": {"A": 0.2, "B": 0.8}, "blocks": 2}, report_noise=1)
    )
    previous = table.groupby(["agent", "block"]).report.shift()
    assert (table.prior == previous)[table.trial > 1].all()
    np.testing.assert_allclose(table.prior[table.trial == 1], 0.2)


def test_report_equals_belief_and_gain_scales_log_odds():
    unscaled = run_trials(make_bookbag_scenario(lam=1))
    assert (unscaled.report == unscaled.belief).all()
    scaled = run_trials(make_bookbag_scenario(lam=1, report_gain=0.5))
    np.testing.assert_allclose(scaled.report_log_odds, unscaled.report_log_odds / 2)


def test_recording_one_column_preserves_its_values():
    source = make_bookbag_scenario({"trials": 4}, age=5, budget=0.05, report_noise=0.1, lapse=0.1)
    full_table = run_trials(source)
    for column in full_table.columns:
        partial_table = run_trials(source | {"record": [column]})
        assert set(partial_table.columns) == {"agent", "block", "trial", column}
        assert partial_table[column].equals(full_table[column])
