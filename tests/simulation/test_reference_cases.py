"""Scenarios whose expected values were computed independently of this package."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.scenarios import run_trials

CASES = json.loads(Path(__file__).with_name("reference_cases.json").read_text("utf-8"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_case(case):
    table = run_trials(case["scenario"])
    for cohort, expected in case["expected"].items():
        for column, tolerance in case["tolerance"].items():
            actual = table.loc[table.cohort == cohort, column]
            np.testing.assert_allclose(actual, expected[column], 0, tolerance, err_msg=column)
