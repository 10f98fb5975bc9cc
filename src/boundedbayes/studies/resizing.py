"""Change the number of agents of a scenario."""

import numpy as np

from boundedbayes.scenario import Scenario, load_scenario


def count_agents(scenario: Scenario) -> int:
    return sum(cohort.agent_count for cohort in scenario.population)


def resize_population(scenario: Scenario, agent_count: int, *, min_size: int = 1) -> Scenario:
    """`scenario` with `agent_count` agents in the same proportions, at least `min_size` per cohort.

    A cohort that comes from a table takes evenly spaced rows of it, repeated if necessary.
    """
    old_sizes = np.array([cohort.agent_count for cohort in scenario.population])
    exact_sizes = agent_count * old_sizes / old_sizes.sum()
    new_sizes = np.maximum(exact_sizes.astype(int), min_size)
    while new_sizes.sum() < agent_count:
        new_sizes[(new_sizes - exact_sizes).argmin()] += 1
    while new_sizes.sum() > agent_count and new_sizes.max() > min_size:
        new_sizes[np.where(new_sizes > min_size, new_sizes - exact_sizes, -np.inf).argmax()] -= 1

    data = scenario.to_dict()
    for cohort, old_size, new_size in zip(
        data["population"], old_sizes, new_sizes.tolist(), strict=True
    ):
        cohort["size"] = new_size
        if table := cohort.get("table"):
            rows = ((np.arange(new_size) + 0.5) * old_size / new_size).astype(int)
            cohort["table"] = {
                name: [column[row] for row in rows] for name, column in table.items()
            }
    return load_scenario(data)
