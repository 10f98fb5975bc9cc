"""Response scales, repeated priors and log-odds columns, from the table to the estimate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import boundedbayes as bb
from boundedbayes.data import read_choices, read_ratings, read_reports
from support.saved_studies import create_study, fit_lam, round_to_points, simulate_reports


@pytest.fixture(scope="module")
def study():
    return simulate_reports(lam=1, report_noise=0.5)


@pytest.fixture(scope="module")
def long_study():
    return simulate_reports(trials=20, lam=0.5, report_noise=0.5)


def assert_lam_recovered(data, expected=1, **options):
    estimate = fit_lam(data, **options)
    assert estimate["se"] < 0.15
    assert estimate["estimate"] == pytest.approx(expected, abs=3 * estimate["se"])


def convert_to_ratings(table, point_count):
    return table.assign(report=1 + (table["report"] * (point_count - 1)).round())


@pytest.mark.parametrize("point_count", [3, 4, 5, 7, 9, 11, 13, 21, 31, 101])
@pytest.mark.parametrize(("unit", "decimals"), [(1, 2), (1, 3), (1, 15), (100, 0), (100, 1)])
def test_inferred_points_survive_rounding_and_a_stray(study, point_count, unit, decimals):
    reports = (unit * round_to_points(study["report"], point_count)).round(decimals)
    reports[10] = 0.63 * unit
    data = read_reports(study.assign(report=reports, prior=unit * study["prior"]))
    assert data.scales["report"].point_count == point_count


@pytest.mark.parametrize(
    "encode", [lambda p: p.round(1), lambda p: np.floor(100 * p) / 100, lambda p: p.astype("f4")]
)
def test_seven_points_survive_one_decimal_truncation_and_float32(study, encode):
    data = read_reports(study.assign(report=encode(round_to_points(study["report"], 7))))
    assert data.scales["report"].point_count == 7


@pytest.mark.parametrize("point_count", [3, 4, 7])
@pytest.mark.parametrize("noise", ["report_noise", "update_noise"])
def test_coarse_scale_recovers_lam(point_count, noise):
    table = simulate_reports(size=200, lam=1, **{noise: 0.5})
    assert_lam_recovered(
        table.assign(report=round_to_points(table["report"], point_count).round(2))
    )


def test_stray_is_counted_if_points_are_inferred_and_refused_if_stated(study):
    table = study.assign(report=round_to_points(study["report"], 5).mask(study.index == 9, 0.63))
    assert_lam_recovered(table)
    assert "5-point scale of 0 to 1 (inferred). 1 of its values" in repr(read_reports(table))
    with pytest.raises(bb.InputError, match=r"row 10: report is '0\.63'.*5-point"):
        read_reports(table, scale=(0, 1, 5))


def test_mixture_of_scales_is_refused(study):
    reports = round_to_points(study["report"], 5).where(study["agent"] >= 12, study["report"])
    table = study.assign(report=reports.round(2))
    with pytest.raises(bb.InputError, match=r"5-point scale.*ambiguous"):
        read_reports(table)
    assert read_reports(table, scale=(0, 1, 101)).scales["report"].point_count == 101


@pytest.mark.parametrize("scale", [(1, 7), (1, 7, 7), {"report": (1, 7), "prior": 1}])
def test_stated_rating_scale_leaves_probability_priors_unchanged(study, scale):
    assert_lam_recovered(convert_to_ratings(study, 7), scale=scale)


@pytest.mark.parametrize(
    ("point_count", "scale", "remedy"),
    [(7, None, "1:7"), (7, 7, "1:7"), (51, None, r"1:\d\d"), (95, None, r"1:9\d")],
)
def test_ratings_need_both_ends(study, point_count, scale, remedy):
    table = convert_to_ratings(study, point_count).assign(prior=100 * study["prior"])
    with pytest.raises(bb.InputError, match=f"ambiguous.*--scale {remedy}"):
        read_reports(table, scale=scale)


@pytest.mark.parametrize(
    ("scale", "values", "lower", "upper"),
    [
        ((1, 5), [1, 4, 5], [0, 0.625, 0.875], [0.125, 0.875, 1]),
        ((-1, 1, 3), [-1, 0, 1], [0, 0.25, 0.75], [0.25, 0.75, 1]),
        ((0, 1, 2), [0, 1], [0, 0.5], [0.5, 1]),
        ((1, 99), [1, 50, 99], [0, 0.495, 0.985], [0.015, 0.505, 1]),
        ((50, 100, 6), [50, 60, np.nan], [0, 0.55, np.nan], [0.55, 0.65, np.nan]),
        ((0.05, 0.95), [0.05, 0.123, 0.95], [0, 0.123, 0.95], [0.05, 0.123, 1]),
    ],
)
def test_intervals_of_stated_scales(scale, values, lower, upper):
    table = pd.DataFrame({"participant": 1, "llr": 1, "prior": 0.5, "report": values})
    data = read_reports(table, scale=scale)
    intervals = data.scales["report"].compute_intervals(data.frame["report"].to_numpy())
    assert_allclose(intervals, [lower, upper])


@pytest.mark.parametrize("scale", [(7, 1), (1, np.inf), (0, 1, 1), -1, {"reprot": 1}])
def test_invalid_scale_is_refused(study, scale):
    with pytest.raises(bb.InputError, match="--scale"):
        read_reports(study, scale=scale)


@pytest.mark.parametrize(("margin", "decimals"), [(0.01, 2), (0.02, 2), (0.05, 2), (0.05, 15)])
@pytest.mark.parametrize("has_stray", [False, True])
def test_pile_up_at_slider_ends_is_censored(long_study, margin, decimals, has_stray):
    reports = long_study["report"].clip(margin, 1 - margin).round(decimals)
    if has_stray:
        reports[reports.idxmax()] = 1.0
    table = long_study.assign(report=reports)
    scale = read_reports(table).scales["report"]
    assert (scale.lowest, scale.highest) == pytest.approx((margin, 1 - margin))
    assert_lam_recovered(table, 0.5)


def test_stated_slider_is_read_as_percentages(long_study):
    table = long_study.assign(report=(100 * long_study["report"]).round().clip(1, 99))
    assert_lam_recovered(table, 0.5, scale=(1, 99))


@pytest.mark.parametrize("has_blocks", [True, False])
@pytest.mark.parametrize("forgetting", [0, 0.4])
def test_filled_down_prior_equals_prior_on_first_trial(has_blocks, forgetting):
    table = simulate_reports(lam=1, report_noise=0.5, forgetting=forgetting).query("block > 1")
    filled = table.assign(prior=table["prior"].ffill())
    if not has_blocks:
        filled = filled.assign(trial=filled.groupby("agent").cumcount() + 1).drop(columns="block")
    assert_allclose(fit_lam(filled)["estimate"], fit_lam(table)["estimate"], rtol=1e-6)
    assert bb.regress(filled).alpha == pytest.approx(bb.regress(table).alpha)


def test_independent_problems_with_one_prior_are_not_accumulated(study):
    rng, prior = np.random.default_rng(0), study["prior"].ffill()
    log_odds = logit(prior) + study["llr"] / 2
    reports = study.assign(prior=prior, report=expit(rng.normal(log_odds, 0.5)))
    assert_lam_recovered(reports)
    is_first = rng.random(len(study)) < expit(log_odds)
    choices = reports.drop(columns="report").assign(response=np.where(is_first, "A", "B"))
    assert read_choices(choices, bags=["A", "B"]).frame["sequence"].nunique() == len(study)


def test_filled_down_prior_of_choices_equals_prior_on_first_trial():
    trials = bb.run(create_study(lam=0.5)).trials.query("block > 1")
    table = trials[["agent", "block", "trial", "llr", "response"]]
    table = table.assign(prior=trials["prior"].where(trials["trial"] == 1))
    filled = table.assign(prior=table["prior"].ffill())
    unblocked = filled.assign(trial=filled.groupby("agent").cumcount() + 1).drop(columns="block")
    expected = fit_lam(table)["estimate"]
    assert [fit_lam(data)["estimate"] for data in (filled, unblocked)] == pytest.approx(
        [expected] * 2
    )


def test_repeated_prior_is_refused_if_reports_support_neither_layout():
    table = {"participant": 1, "trial": [1, 2], "llr": 1, "prior": 0.5, "report": [0.6, 0.65]}
    with pytest.raises(bb.InputError, match=r"row 2: the prior repeats.*ambiguous"):
        read_reports(pd.DataFrame(table))


@pytest.fixture(scope="module")
def simulated_trials():
    return bb.run(create_study(size=5, trials=20, lam=0, report_noise=0.5)).trials


@pytest.mark.parametrize("name", ["report", "prior", "report_log_odds", "prior_log_odds"])
def test_edited_cell_disagrees_with_its_twin_column(simulated_trials, name):
    edited = simulated_trials[name].mask(simulated_trials.index == 6, 0.123)
    with pytest.raises(bb.InputError, match=r"row 7: .*columns disagree"):
        read_reports(simulated_trials.assign(**{name: edited}))


@pytest.mark.parametrize("edit", [lambda p: p.round(1), lambda p: p.clip(0.001, 0.999)])
def test_coarsened_reports_disagree_with_log_odds(simulated_trials, edit):
    with pytest.raises(bb.InputError, match="columns disagree"):
        read_reports(simulated_trials.assign(report=edit(simulated_trials["report"])))


@pytest.mark.parametrize("float_format", ["%.2f", "%.4f", "%.3g", "%g"])
def test_spreadsheet_rounding_of_all_columns_is_tolerated(simulated_trials, tmp_path, float_format):
    simulated_trials.to_csv(tmp_path / "trials.csv", float_format=float_format)
    expected = bb.regress(simulated_trials).alpha
    assert bb.regress(tmp_path / "trials.csv").alpha == pytest.approx(expected, abs=0.01)


def test_log_odds_computed_from_points_keep_the_scale(study):
    reports = round_to_points(study["report"], 5)
    assert_lam_recovered(study.assign(report=reports, report_log_odds=logit(reports)))


def test_regression_of_exact_bayesians_moves_no_value():
    table = simulate_reports(trials=20, lam=0)
    assert (bb.regress(table).alpha, bb.regress(table).beta) == pytest.approx((1, 1))
    assert bb.regress(table, clip=0.01).alpha < 0.85


@pytest.mark.parametrize("point_count", [3, 5, 7, 101])
def test_regression_on_points_is_near_true_alpha(point_count):
    table = simulate_reports(size=200, trials=20, lam=1, update_noise=0.3)
    result = bb.regress(convert_to_ratings(table, point_count), scale=(1, point_count))
    assert result.alpha == pytest.approx(0.5, rel=0.1)
    assert f"{point_count}-point scale of 1 to {point_count}" in str(result)


@pytest.mark.parametrize(
    ("reader", "names"),
    [
        (read_reports, ["participant", "llr", "report", "trial"]),
        (read_choices, ["participant", "llr", "response", "trial"]),
        (read_ratings, ["participant", "block", "concept", "test", "confidence"]),
    ],
)
def test_all_missing_columns_are_listed_at_once(reader, names):
    with pytest.raises(bb.InputError) as error:
        reader(pd.DataFrame({"Subj_idx": [1], "Stimulus": [2]}))
    assert [name for name in names if f"no '{name}'" not in str(error.value)] == []
