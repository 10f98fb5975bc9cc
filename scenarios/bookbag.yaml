# The bookbag-and-poker-chip task of Zhu et al. (2023), with each way of limiting an update.
description: Two bags of chips, learned under each updating rule
seed: 1

task:
  kind: bookbag
  bags:
    A: {red: 0.7, blue: 0.3}
    B: {red: 0.3, blue: 0.7}
  trials: 20          # one chip each

population:
  - cohort: bayesians
    size: 500         # with no rule given, λ = 0
  - cohort: adults
    size: 500
    lam: 1.1          # α = 1/(1+λ) = 0.48, near the mean over the studies that Zhu et al. review
  - cohort: children
    size: 500
    lam: 4
  - cohort: budgeted
    size: 500
    budget: 0.01      # no trial moves the belief by more than 0.01 nats
