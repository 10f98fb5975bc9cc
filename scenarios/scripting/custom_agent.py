"""A custom agent: λ grows with its cumulative KL, and it stops when that exceeds 0.25 nats."""

import boundedbayes as bb


class TiringLearner(bb.LearnerAgent):
    total_kl = 0.0

    def step(self) -> None:
        self.total_kl += self.kl
        self.lam = 10 * self.total_kl
        if self.total_kl > 0.25:
            self.stop()


scenario = bb.Scenario(
    seed=1,
    task=bb.Bookbag(trials=40),
    population=[bb.Cohort(size=200, agent_class=TiringLearner)],
)
trials = bb.run(scenario).trials
trial_counts = trials.groupby("agent").trial.max()
print(trial_counts.describe().round(1))
