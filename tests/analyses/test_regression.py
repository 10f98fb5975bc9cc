import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

import boundedbayes as bb


@pytest.fixture(scope="module")
def study():
    """Simulated participants with individual α and unequal trial counts, in random order."""
    rng = np.random.default_rng(0)
    participant_indices = rng.integers(15, size=400)
    llr, prior = rng.normal(0, 3, 400), rng.normal(0, 2, 400)
    report = (
        rng.uniform(0.2, 1, 15)[participant_indices] * llr + 0.9 * prior + rng.normal(0.2, 0.5, 400)
    )
    return pd.DataFrame(
        {
            "participant": participant_indices,
            "school": np.where(participant_indices < 7, "north", "south"),
            "llr": llr,
            "prior": expit(prior).round(2),
            "report": expit(report).round(2),
        }
    )


def assert_matches_statsmodels(estimate, rows, *, clip=0.01, intercept=False):
    log_odds = logit(rows[["report", "prior"]].clip(clip, 1 - clip))
    design = pd.DataFrame({"alpha": rows["llr"], "beta": log_odds["prior"]})
    model = sm.OLS(log_odds["report"], design.assign(intercept=1) if intercept else design)
    if rows["participant"].nunique() > 1:
        reference = model.fit(cov_type="cluster", cov_kwds={"groups": rows["participant"]})
    else:
        reference = model.fit()
    for name in reference.params.index:
        assert getattr(estimate, name) == pytest.approx(reference.params[name], rel=1e-9)
        assert getattr(estimate, f"{name}_se") == pytest.approx(reference.bse[name], rel=1e-9)
    assert estimate.n == len(rows)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("clip", [0.01, 0.05])
def test_estimates_match_statsmodels_with_and_without_clipped_rows(study, intercept, clip):
    result = bb.regress(study, intercept=intercept, clip=clip)
    assert_matches_statsmodels(result, study, clip=clip, intercept=intercept)
    unclipped_rows = study[
        study["report"].between(clip, 1 - clip) & study["prior"].between(clip, 1 - clip)
    ]
    assert_matches_statsmodels(result.unclipped, unclipped_rows, clip=clip, intercept=intercept)
    assert 0 < result.clipped == len(study) - len(unclipped_rows)
    assert f"touched {result.clipped} of 400 rows" in str(result)


@pytest.mark.parametrize("by", ["school", "participant"])
def test_group_estimates_match_statsmodels(study, by):
    groups = bb.regress(study, by=by.upper(), clip=0.01).groups
    for (label, rows), (name, estimate) in zip(study.groupby(by), groups.iterrows(), strict=True):
        assert name == str(label)
        assert_matches_statsmodels(estimate, rows)


def test_rows_with_missing_key_form_a_group(study):
    school = study["school"].mask(study["participant"] == 3)
    result = bb.regress(
        study.assign(school=school, sign=np.sign(study.llr)), by=["school", "sign"], clip=0.01
    )
    last_group = json.loads(json.dumps(result.to_dict(), allow_nan=False))["groups"][-1]
    assert last_group["group"] == {"school": None, "sign": 1}
    assert_matches_statsmodels(pd.Series(last_group), study.query("participant == 3 and llr > 0"))


def test_griffin_and_tversky_data_identify_only_alpha():
    # Griffin & Tversky (1992), Table 1: a 3/5 coin, heads less tails, and the median judgment.
    head_surplus = np.array([1, 3, 1, 3, 5, 1, 3, 5, 1, 3, 5, 5])
    median = [63, 85, 60, 80, 92.5, 55, 66.9, 77, 54.5, 59.5, 64.5, 60]
    table = {
        "participant": "median",
        "llr": head_surplus * np.log(1.5),
        "prior": 50,
        "report": median,
    }
    result = bb.regress(pd.DataFrame(table))
    assert (result.alpha, result.n) == (pytest.approx(0.6617, abs=5e-5), 12)
    assert result.to_dict()["beta"] is None
    assert "β is held at 1" in str(result)


def test_constant_nonuniform_prior_fixes_beta_at_one():
    llr = np.array([1.0, 2, 3])
    table = {"participant": 1, "llr": llr, "prior": 0.2, "report": expit(0.5 * llr + logit(0.2))}
    assert bb.regress(pd.DataFrame(table)).alpha == pytest.approx(0.5)


def test_infinite_rows_are_counted_and_excluded(study):
    conclusive = study[:2].assign(llr=[np.inf, -np.inf])
    result = bb.regress(pd.concat([study, conclusive]), clip=0)
    unclipped_rows = study.query("0 < report < 1 and 0 < prior < 1")
    assert_matches_statsmodels(result, unclipped_rows, clip=0)
    assert list(result.usage.unused.values()) == [2, 400 - len(unclipped_rows)]


@pytest.mark.parametrize(
    ("column_overrides", "options", "message"),
    [
        ({"llr": 0}, {}, "cannot identify α"),
        ({"llr": 0.4}, {"intercept": True}, "cannot identify α"),
        ({"llr": 1e308}, {}, "over the limit"),
        ({"llr": np.nan}, {}, "400 with no llr"),
        ({}, {"by": "schools"}, "Did you mean 'school'"),
        ({}, {"clip": 1}, "below 0.5"),
    ],
)
def test_invalid_input_is_rejected(study, column_overrides, options, message):
    with pytest.raises(bb.InputError, match=message):
        bb.regress(study.assign(**column_overrides), **options)
