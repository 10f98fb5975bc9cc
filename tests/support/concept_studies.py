"""Concept studies in a small domain, in which a simulated likelihood is quick."""

from scipy import stats

import boundedbayes as bb

SMALL_TASK = {
    "kind": "concept",
    "features": {"size": ["big", "small"], "colour": ["red", "blue"], "shape": ["ball", "cube"]},
    "concepts": ["(and big red)", "(or blue cube)", "small", "(and ball (or red small))"],
    "group_size": 3,
    "trials": 4,
    "noise": 0.05,
}


def create_concept_scenario(protocol="predict", *, size=60, seed=1, task=None, **learner):
    return {
        "seed": seed,
        "task": SMALL_TASK | {"protocol": protocol} | (task or {}),
        "population": [{"size": size, **learner}],
    }


def create_particle_settings(count):
    return {"particles": count, "moves": 2}


def assert_parameters_recovered(scenario, max_relative_error=0.5):
    """Fit a run of `scenario`. Each true value must be within the estimate's 99.9% interval."""
    fit = bb.fit(scenario, bb.run(scenario))
    estimates = fit.estimates
    true_values = estimates["key"].map(bb.load_scenario(scenario).free).astype(float)
    errors = abs(estimates["estimate"] - true_values) / estimates["se"]
    assert (errors < stats.norm.isf(0.0005)).all(), estimates
    assert (estimates["se"] < max_relative_error * abs(true_values)).all(), estimates
    return fit
