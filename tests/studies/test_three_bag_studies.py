"""Simulated studies of reports about three hypotheses."""

import numpy as np
import pytest

import boundedbayes as bb

pytestmark = pytest.mark.usefixtures("inline_executor")

BAGS = {"A": {"red": 8, "blue": 2}, "B": {"red": 5, "blue": 5}, "C": {"red": 2, "blue": 8}}


def create_study(lam):
    cohort = {"size": 12, "age": {"uniform": [4, 12]}, "lam": lam, "report_noise": 0.02}
    return {"seed": 1, "task": {"kind": "bookbag", "bags": BAGS}, "population": [cohort]}


def test_recovery_fits_the_reports():
    rows = bb.recover(create_study("free"), studies=3, models=False).estimates
    np.testing.assert_allclose(rows["estimate"], rows["true"], rtol=0.02)


def test_power_fits_the_reports():
    curve = {"intercept": {"free": 0}, "slope": {"free": -0.02}, "at_age": 8}
    power = bb.power(create_study({"log_linear": curve}), studies=2, null=False)
    assert (power.summary()["power"] == 1).all()
