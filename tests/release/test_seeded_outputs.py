"""A seed gives the draws of release 0.2.0 exactly, and its floats to rounding."""

import numpy as np
import pytest
from release.cases import SEEDED_CASES
from release.snapshots import assert_floats_close, assert_table_matches, read_snapshot

# docs/enumeration.md: the routes of truncated enumeration agree to "a few thousandths in total
# variation", and `kl` to 0.005 nats. CHANGELOG.md gives about 0.001 between releases.
TOTAL_VARIATION = 0.003
TRUNCATION_TOLERANCES = {
    "max_probability": {"atol": TOTAL_VARIATION},
    "response_probability": {"atol": TOTAL_VARIATION},
    "avg_response_probability": {"atol": TOTAL_VARIATION},
    "difference": {"atol": 2 * TOTAL_VARIATION},
    "confidence": {"atol": 100 * TOTAL_VARIATION},
    "kl": {"atol": 0.005},
    # Moving mass d to one of 256 outputs changes the entropy by about d * ln(256 / d).
    "entropy": {"atol": TOTAL_VARIATION * np.log(256 / TOTAL_VARIATION)},
}


def build_truncated_comparison(has_budget):
    def compare_floats(actual, expected, column_name):
        if column_name == "ratio":
            # p1 / p2 is ill-conditioned for a small p2, so compare p2 / p1.
            np.testing.assert_allclose(1 / actual, 1 / expected, atol=0.02, err_msg=column_name)
        elif column_name == "alpha":
            # Only under a budget is alpha solved from `kl`, and so subject to its error.
            assert_floats_close(actual[~has_budget], expected[~has_budget], column_name)
            np.testing.assert_allclose(actual, expected, rtol=0.01, err_msg=column_name)
        elif column_name in TRUNCATION_TOLERANCES:
            tolerance = TRUNCATION_TOLERANCES[column_name]
            np.testing.assert_allclose(actual, expected, **tolerance, err_msg=column_name)
        else:
            assert_floats_close(actual, expected, column_name)

    return compare_floats


@pytest.mark.parametrize("name", SEEDED_CASES)
def test_seeded_output_matches_release(name):
    case, expected = SEEDED_CASES[name], read_snapshot(f"seeded/{name}")
    tables = case.compute_tables()
    assert list(tables) == list(expected)
    for table_name, table in tables.items():
        compare_floats = assert_floats_close
        if case.is_truncated and table_name == "trials":
            budgets = tables["agents"].reindex(columns=["budget"])["budget"].to_numpy()
            compare_floats = build_truncated_comparison(np.isfinite(budgets)[table["agent"]])
        assert_table_matches(table, expected[table_name], compare_floats)
