"""A scenario built in Python, where a parameter can be any function of age."""

import boundedbayes as bb


def compute_lam(age: float) -> float:
    """A U-shaped curve with its minimum at age 30."""
    return 0.3 + ((age - 30) / 20) ** 2


scenario = bb.Scenario(
    name="lifespan",
    seed=1,
    task=bb.Bookbag(trials=10),
    population=[
        bb.Cohort(
            cohort="everyone",
            size=2000,
            age=bb.Parameter(uniform=(5, 85)),
            lam=bb.Parameter(function=compute_lam, spread=0.2),
        )
    ],
)
trials = bb.run(scenario).trials
alpha_by_decade = trials.groupby(trials.age // 10 * 10).alpha.mean()
print(alpha_by_decade.round(2))
