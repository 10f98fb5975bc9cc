"""Default priors, and the user's."""

import numpy as np
import pytest
from scipy import special, stats

import boundedbayes as bb
from boundedbayes.fitting.posterior.distributions import parse_prior
from boundedbayes.fitting.posterior.priors import JointPrior
from support import two_bags

SCORES = np.linspace(-4, 4, 17)


def create_prior(replacements=None, **learner):
    scenario = two_bags.create_scenario(
        size=12, **{"lapse": 0, "forgetting": 0, "temperature": 1} | learner
    )
    choices = two_bags.extract_choices(bb.run(scenario).trials)
    likelihood = two_bags.create_likelihood(scenario, choices, first="A")
    return JointPrior(likelihood, replacements or {}), choices


@pytest.mark.parametrize(
    ("specification", "distribution"),
    [
        ({"normal": [0.2, 0.5]}, stats.norm(0.2, 0.5)),
        ({"lognormal": [-1, 2]}, stats.lognorm(2, scale=np.exp(-1))),
        ({"uniform": [-1, 0.6]}, stats.uniform(-1, 1.6)),
        ({"beta": [2, 5]}, stats.beta(2, 5)),
        ({"gamma": [2, 0.3]}, stats.gamma(2, scale=0.3)),
    ],
)
def test_truncated_quantiles_match_scipy(specification, distribution):
    low, high = distribution.cdf([0.1, 0.9])
    expected = distribution.ppf(low + (high - low) * special.ndtr(SCORES))
    prior = parse_prior("lapse", specification, 0.1, 0.9)
    np.testing.assert_allclose(prior.compute_values(SCORES), expected, rtol=1e-8)


def test_half_normal_is_accurate_far_into_its_tail():
    prior = parse_prior("lam.spread", {"normal": [0, 2]}, 0, np.inf)
    assert prior.compute_values(30) == pytest.approx(stats.halfnorm.isf(special.ndtr(-30), 0, 2))


def test_defaults_ignore_the_values_that_the_scenario_simulates():
    for lam, lapse in [(0.2, 0.01), (9, 0.3)]:
        prior, _ = create_prior(lam=two_bags.mark_free(value=lam, spread=1), lapse={"free": lapse})
        assert prior.tabulate_priors()["distribution"].to_dict() == {
            "lam": "lognormal(0, 1.8)",
            "lam.spread": "normal(0, 1), ≥ 0",
            "lapse": "logitnormal(-2.9, 1.5)",
        }


@pytest.mark.parametrize("slope", [{"free": -0.01}, -0.01])
@pytest.mark.parametrize("at_age", [0, 8, 50])
def test_default_intercept_prior_is_at_the_mean_age(at_age, slope):
    curve = {"intercept": {"free": 0}, "slope": slope, "at_age": at_age}
    prior, choices = create_prior(lam={"log_linear": curve})
    scores = np.column_stack([SCORES, SCORES[::-1]])[:, : len(prior.labels)]
    intercepts, *slopes = prior.compute_values(scores).values()
    distance = choices["age"].mean() - at_age
    levels = intercepts + distance * (slopes[0] if slopes else slope)
    np.testing.assert_allclose(levels, 1.8 * SCORES, atol=1e-9)
    if slopes:
        np.testing.assert_allclose(slopes[0] * choices["age"].std(), SCORES[::-1], rtol=0.05)


def test_user_prior_is_of_the_reported_intercept():
    curve = two_bags.mark_free(intercept=0, slope=0)
    prior, _ = create_prior({"lam.intercept": {"normal": [1, 2]}}, lam={"log_linear": curve})
    intercepts, _ = prior.compute_values(np.column_stack([SCORES, SCORES])).values()
    np.testing.assert_allclose(intercepts, 1 + 2 * SCORES, atol=1e-9)
    assert prior.tabulate_priors()["source"].tolist() == ["user", "default"]


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"lamm": {"normal": [0, 1]}}, "not a free parameter.*Did you mean 'lam'"),
        ({"lam": 3}, "Expected one distribution"),
        ({"lam": {"nromal": [0, 1]}}, "Did you mean 'normal'"),
        ({"lam": {"normal": [0, 0]}}, "SD > 0"),
        ({"lam": {"normal": [0, float("inf")]}}, "SD > 0"),
        ({"lam": {"normal": 1}}, r"\[mean, SD\]"),
        ({"lam": {"uniform": [-2, -1]}}, "no probability from 0"),
        ({key: {"gamma": [1, 1]} for key in ["lam", "population.0.lam"]}, "Keep one"),
    ],
)
def test_invalid_prior_is_refused(replacements, message):
    with pytest.raises(bb.InputError, match=message):
        create_prior(replacements, lam={"free": 1})
