"""The beads task: agents draw until they are 95% confident. A higher λ takes more draws."""

import boundedbayes as bb

cohorts = [
    bb.Cohort(cohort=f"λ = {lam}", size=1000, lam=lam, response="best", stop_at=95)
    for lam in (0, 1, 3)
]
trials = bb.run(bb.Scenario(seed=1, task=bb.Bookbag(trials=200), population=cohorts)).trials
decisions = trials.groupby("agent").tail(1)
outcome = decisions.groupby("cohort").agg(draws=("trial", "mean"), accuracy=("correct", "mean"))
print(outcome.round(2))
