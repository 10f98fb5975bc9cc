"""Simulation-based calibration of the posterior (Talts et al. 2018).

If each study's parameters are drawn from the prior, the rank of a true value among its posterior
draws is uniform. A shifted posterior fails the Kolmogorov–Smirnov test, and one of the wrong width
fails the χ² test of the ranks' normal scores.
"""

from collections import defaultdict

import numpy as np
from scipy import special, stats

import boundedbayes as bb
from boundedbayes.fitting.posterior import sampler
from support import two_bags
from support.verification_settings import SEED, SIZE

FALSE_POSITIVE_RATE = 0.001  # of each test function


def compute_ranks(draws, true_values):
    """In (0, 1). `draws` has the shape (chains, draws, *true_values.shape)."""
    draws = np.asarray(draws)
    return ((draws < true_values).sum(axis=(0, 1)) + 0.5) / (len(draws) * draws.shape[1] + 1)


def assert_ranks_are_uniform(ranks_by_name):
    p_values = {}
    for name, ranks in ranks_by_name.items():
        probability = stats.chi2.cdf((special.ndtri(ranks) ** 2).sum(), len(ranks))
        p_values[f"width of {name}"] = 2 * min(probability, 1 - probability)
        p_values[f"ranks of {name}"] = stats.kstest(ranks, "uniform").pvalue
    worst = min(p_values, key=p_values.get)
    print(f"Minimum of {len(p_values)} p-values: {p_values[worst]:.2g}, for the {worst}")
    assert p_values[worst] >= FALSE_POSITIVE_RATE / len(p_values), f"{worst}: {SEED=} {SIZE=}"


def test_separate_posteriors_are_calibrated():
    """Each participant is a study, whose parameters come from the default priors."""
    learner = {
        "lam": {"value": {"free": 1}, "spread": 1.8},
        "lapse": {"value": {"free": special.expit(-2.9)}, "spread": 1.5},
    }
    scenario = two_bags.create_scenario(size=20 * SIZE, seed=SEED, forgetting=0, **learner)
    run = bb.run(scenario)
    choices = two_bags.extract_choices(run.trials)
    fit = bb.fit(scenario, choices, method="posterior", level="participant", first="A")
    draws = fit.draws["posterior"]
    assert_ranks_are_uniform(
        {
            name: compute_ranks(draws[f"participants.{name}"], run.agents[name].to_numpy())
            for name in learner
        }
    )


def test_hierarchical_posterior_is_calibrated(monkeypatch):
    """12 participants × 24 choices, with an age curve and two random effects."""
    monkeypatch.setattr(sampler, "MAX_THINNING", 1)  # a rank needs far fewer draws than R-hat
    priors = {
        "lam.intercept": {"normal": [0, 1]},
        "lam.slope": {"normal": [0, 0.3]},
        "lam.spread": {"gamma": [2, 0.5]},
    }
    rng, ranks = np.random.default_rng([SEED, *b"posterior"]), defaultdict(list)
    for _ in range(10 * SIZE if SIZE > 1 else 3):
        true_values = {
            "lam.intercept": rng.normal(0, 1),
            "lam.slope": rng.normal(0, 0.3),
            "lam.spread": rng.gamma(2, 0.5),
            "lapse": special.expit(rng.normal(-2.9, 1.5)),
            "lapse.spread": abs(rng.normal()),
        }
        *curve, lapse, lapse_spread = true_values.values()
        scenario = two_bags.create_scenario(
            size=12,
            trials=4,
            seed=int(rng.integers(2**31)),
            lam=two_bags.create_age_curve(*curve),
            lapse=two_bags.mark_free(value=lapse, spread=lapse_spread),
            forgetting=0,
            temperature=1,
        )
        run = bb.run(scenario)
        choices = two_bags.extract_choices(run.trials)
        fit = bb.fit(scenario, choices, method="posterior", priors=priors, draws=1000, first="A")
        draws = fit.draws["posterior"]
        for name, value in true_values.items():
            ranks[name].append(compute_ranks(draws[name], value))
        for name in ("lam", "lapse"):
            personal_draws = draws[f"participants.{name}"][..., 0]
            ranks[f"a participant's {name}"].append(
                compute_ranks(personal_draws, run.agents[name].iloc[0])
            )
    assert_ranks_are_uniform(ranks)
