"""Scenario builders and assertions shared by the tests."""

import boundedbayes as bb

TWO_BAGS = {"A": {"red": 0.7, "blue": 0.3}, "B": {"red": 0.3, "blue": 0.7}}


def make_scenario(kind, task=None, *, size=50, seed=1, top=None, **learner):
    """A one-cohort scenario. `learner` holds cohort settings, and `top` other top-level keys."""
    population = [{"cohort": "all", "size": size, **learner}]
    return {"seed": seed, "task": {"kind": kind, **(task or {})}, "population": population} | (
        top or {}
    )


def make_bookbag_scenario(task=None, **settings):
    return make_scenario("bookbag", task, **settings)


def make_concept_scenario(task=None, **settings):
    return make_scenario("concept", task, **settings)


def run_trials(source, **options):
    return bb.run(source, **options).trials


def assert_frequency(outcomes, probability, max_standard_errors=4.5):
    """Assert that `outcomes` are consistent with independent Bernoulli(`probability`) draws."""
    standard_error = (probability * (1 - probability) / len(outcomes)) ** 0.5
    assert abs(outcomes.mean() - probability) <= max_standard_errors * standard_error, (
        outcomes.mean(),
        probability,
    )
