"""Scenarios and data for two-bag fits, and their log-likelihood under the package."""

import numpy as np

import boundedbayes as bb
from boundedbayes.fitting.fit import prepare_dataset
from boundedbayes.fitting.marginal_likelihood import MarginalLikelihood

UNEQUAL_PRIOR_BLOCKS = [{"prior": {"A": p, "B": 1 - p}, "repeat": 2} for p in (0.5, 0.75, 0.25)]


def create_scenario(*, blocks=UNEQUAL_PRIOR_BLOCKS, trials=8, size=60, seed=1, **learner):
    cohort = {"size": size, "age": {"uniform": [4, 12]}, **learner}
    task = {"kind": "bookbag", "blocks": blocks, "trials": trials}
    return {"seed": seed, "task": task, "population": [cohort]}


def mark_free(**values):
    return {name: {"free": value} for name, value in values.items()}


def create_age_curve(intercept, slope, spread):
    curve = mark_free(intercept=intercept, slope=slope) | {"at_age": 8}
    return {"log_linear": curve, "spread": {"free": spread}}


def extract_choices(trials):
    table = trials[["agent", "age", "block", "trial", "llr", "response"]]
    return table.assign(prior=trials["prior"].where(trials["trial"] == 1))


def round_to_percent(trials):
    table = trials[["agent", "age", "block", "trial", "llr"]]
    return table.assign(**{name: (100 * trials[name]).round() for name in ("report", "prior")})


def create_likelihood(scenario, data, **options):
    return MarginalLikelihood(*prepare_dataset(bb.load_scenario(scenario), data, options))


def encode_specified_values(likelihood):
    """The coordinates of the values that the scenario specifies, as (1, free parameters)."""
    values, transforms = likelihood.specified_values, likelihood.transforms
    return np.array([[transforms[key].encode(float(values[key])) for key in transforms]], float)


def compute_log_likelihood(scenario, data, **options):
    """Each participant's log-likelihood at the values that the scenario specifies."""
    likelihood = create_likelihood(scenario, data, **options)
    return likelihood.compute_log_likelihood(encode_specified_values(likelihood)[:, None])[:, 0]
