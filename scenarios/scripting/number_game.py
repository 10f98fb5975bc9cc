"""Tenenbaum's (1999) number game as a custom task: which set did 16, 8, 2 and 64 come from?"""

import numpy as np

import boundedbayes as bb

numbers = np.arange(1, 101)
rules = {"odd": numbers % 2 == 1, "squares": np.isin(numbers, numbers**2)}
rules |= {f"multiples of {k}": numbers % k == 0 for k in range(2, 11)}
rules |= {f"powers of {k}": np.isin(numbers, k ** np.arange(1, 7)) for k in range(2, 11)}
rules |= {f"ends in {k}": numbers % 10 == k for k in range(1, 10)}
intervals = {
    f"{low} to {high}": (low <= numbers) & (numbers <= high)
    for low in numbers
    for high in numbers[low:]
}
membership = np.array([*rules.values(), *intervals.values()])
log_size = np.log(membership.sum(axis=1))


def compute_log_likelihood(number: int) -> np.ndarray:
    """The size principle: an example is drawn uniformly from the set."""
    return np.where(membership[:, number - 1], -log_size, -np.inf)


task = bb.CustomTask(
    hypotheses=[*rules, *intervals],
    prior=[1 / len(rules)] * len(rules) + [1 / len(intervals)] * len(intervals),
    log_likelihood=compute_log_likelihood,
    script=[16, 8, 2, 64],  # or `observations=numbers`, to draw a set and examples for each agent
    truth="powers of 2",
)
cohorts = [bb.Cohort(cohort=f"λ = {lam}", size=100, lam=lam) for lam in (0, 9)]
model = bb.PopulationModel(bb.Scenario(seed=1, task=task, population=cohorts))
model.run_model()

for agent in (model.agents[0], model.agents[100]):
    generalization = agent.predictive() @ membership
    print(f"{agent.cohort}: P(10 is in the set) = {generalization[9]:.3f}")
    print(agent.hypotheses(3).round(3), end="\n\n")
model.result().plot.learning_curves().savefig("number_game.png")
