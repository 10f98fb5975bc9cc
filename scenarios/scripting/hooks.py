"""Hooks around each trial: halve λ for the five least confident agents, and record its mean."""

import boundedbayes as bb

mean_lam = []


def reduce_lam_of_least_confident(model: bb.PopulationModel) -> None:
    if model.next_trial != (1, 1):
        for agent in model.agents.sort("confidence", ascending=True).select(at_most=5):
            agent.lam /= 2


def record_mean_lam(model: bb.PopulationModel) -> None:
    mean_lam.append(model.agents.agg("lam", sum) / len(model.agents))


bb.run(
    bb.Scenario(
        seed=1,
        task=bb.Bookbag(trials=10),
        population=[bb.Cohort(size=30, lam=4, confidence="max_probability")],
        hooks=bb.Hooks(before_trial=reduce_lam_of_least_confident, after_trial=record_mean_lam),
    )
)
print("Mean λ after each trial:", *(f"{lam:.2f}" for lam in mean_lam))
