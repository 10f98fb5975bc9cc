"""A custom confidence measure: the probability that two sampled responses agree."""

import numpy as np

import boundedbayes as bb


def compute_self_consistency(predictive: np.ndarray, response: np.ndarray) -> np.ndarray:
    """`predictive` has a row per agent. Return a number from 0 to 1 for each."""
    return (predictive**2).sum(axis=1)


scenario = bb.Scenario(
    seed=1,
    task=bb.Concept(),
    population=[
        bb.Cohort(
            size=100, inference=bb.Particles(particles=50), confidence=compute_self_consistency
        )
    ],
)
trials = bb.run(scenario).trials
print(trials.groupby("trial")[["confidence", "correct"]].mean().round(2))
