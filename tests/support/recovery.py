"""The comparison of a fit's estimates with the values that were simulated."""


def assert_recovered(fit, **true_values):
    estimates = fit.estimates.loc[list(true_values)]
    z_scores = (estimates["estimate"] - list(true_values.values())) / estimates["se"]
    assert (z_scores.abs() < 4).all(), estimates
