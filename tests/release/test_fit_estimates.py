"""Fits, comparisons and regressions of seeded data give the estimates of release 0.2.0."""

import numpy as np
import pytest
from release.fit_cases import CLOSED_FORM_CASES, ITERATIVE_CASES
from release.snapshots import assert_table_matches, read_snapshot

# The optimiser stops once its step is below 0.01 standard errors, or 0.1 under a budget, whose
# likelihood is not differentiable. Two searches may end on opposite sides of the maximum, so their
# estimates agree to twice that distance.
SMOOTH_DISTANCE = 0.02
NONSMOOTH_DISTANCE = 0.2
NONSMOOTH_CASES = {"reports_budget", "comparison_with_budget"}
# Unlike the release's, a hierarchical fit's intervals include the sandwich estimate, and personal
# intervals the uncertainty of the population. tests/fitting checks both against other references.
REVISED_COLUMNS = {"reports_age_curve": {"se", "low", "high", "p", "lam_low", "lam_high"}}


def build_convergence_comparison(snapshot, distance, revised_columns):
    """Compare floats of two fits whose estimates are up to `distance` standard errors apart."""
    log_likelihood_tolerance = distance**2 / 2
    # For standard errors, which are finite differences at the estimate, and other derived values.
    relative_tolerance = distance / 2
    columns = {column["name"]: column["values"] for column in snapshot["columns"]}

    def compare_floats(actual, expected, column_name):
        if column_name in revised_columns:
            np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
            return
        if column_name in ("log_likelihood", "aic", "bic", "delta_aic", "delta_bic"):
            factor = {"log_likelihood": 1, "aic": 2, "bic": 2}.get(column_name, 4)
            rtol, atol = 0, factor * log_likelihood_tolerance
        elif column_name in ("held_out", "delta_held_out", "delta_se"):
            # Held-out scores are not at their maximum, so their error is of first order.
            rtol, atol = 0, 5 * distance
        elif column_name in ("estimate", "low", "high") and "se" in columns:
            # An estimate at a bound has no standard error. Interval ends add the error of `se`.
            standard_errors = np.array(columns["se"], float)
            factor = 1 if column_name == "estimate" else 2
            rtol = np.where(np.isnan(standard_errors), relative_tolerance, 0)
            atol = factor * distance * np.nan_to_num(standard_errors) + 1e-9
        elif column_name == "p":
            rtol, atol = 0.1, 1e-4
        else:
            rtol, atol = relative_tolerance, 1e-6
        is_close = np.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
        assert is_close.all(), f"{column_name}: {actual[~is_close]} != {expected[~is_close]}"

    return compare_floats


@pytest.mark.parametrize("name", ITERATIVE_CASES)
def test_fit_matches_release_at_convergence(name):
    tables, expected = ITERATIVE_CASES[name](), read_snapshot(f"fits/{name}")
    assert list(tables) == list(expected)
    distance = NONSMOOTH_DISTANCE if name in NONSMOOTH_CASES else SMOOTH_DISTANCE
    for table_name, snapshot in expected.items():
        compare_floats = build_convergence_comparison(
            snapshot, distance, REVISED_COLUMNS.get(name, ())
        )
        assert_table_matches(tables[table_name], snapshot, compare_floats)


@pytest.mark.parametrize("name", CLOSED_FORM_CASES)
def test_closed_form_analysis_matches_release_to_rounding(name):
    tables, expected = CLOSED_FORM_CASES[name](), read_snapshot(f"fits/{name}")
    assert list(tables) == list(expected)
    for table_name, snapshot in expected.items():
        assert_table_matches(tables[table_name], snapshot)
