import numpy as np
import pandas as pd
import pytest

from boundedbayes.plotting.aggregation import average_over_agents, bin_ages


@pytest.mark.parametrize(
    ("ages", "labels"),
    [
        ([4, 4, 6.5, 30, np.nan], ["4", "6.5", "30"]),
        ([4.01, 4.02], ["4.01", "4.02"]),
        (np.arange(4, 14, 0.25) + 0.1, ["4", "5–6", "7–8", "9–10", "11–13"]),
        ([*np.arange(4, 12, 0.01), 30], ["4", "5–6", "7", "8–9", "10–11", "30"]),
    ],
)
def test_age_bin_labels_cover_their_ages(ages, labels):
    ages = np.array(ages, float)
    age_bins = bin_ages(ages)
    assert list(age_bins.categories) == labels
    assert (age_bins.isna() == np.isnan(ages)).all()
    for age, label in zip(ages[~age_bins.isna()], age_bins.dropna(), strict=True):
        assert float(label.split("–")[0]) <= age < float(label.split("–")[-1]) + 1


def test_clustered_error_equals_standard_error_of_agent_means():
    rng = np.random.default_rng(0)
    agent_ids, bin_ids = np.repeat(np.arange(30), 8), np.tile([7, 2], 120)
    y = rng.normal(size=30)[agent_ids] + rng.normal(size=240)
    actual = average_over_agents(bin_ids, agent_ids, bin_ids * 1.0, y)
    agent_means = pd.Series(y).groupby([bin_ids, agent_ids]).mean().groupby(level=0)
    np.testing.assert_allclose(actual["y"], agent_means.mean())
    np.testing.assert_allclose(actual["error"], agent_means.sem())
    assert list(actual["x"]) == [2, 7]


def test_error_is_nan_for_single_agent():
    ones = np.ones(3, np.int64)
    assert np.isnan(average_over_agents(ones, ones, ones, np.arange(3.0))["error"]).all()
