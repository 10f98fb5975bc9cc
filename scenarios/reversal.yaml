# The bag is swapped without warning. Learners who forget recover; those who remember do not.
description: The true bag changes unannounced on trial 21
seed: 1

task: {kind: bookbag, trials: 40}

population:
  - {cohort: remembers, size: 500, lam: 0.5}
  - {cohort: forgets, size: 500, lam: 0.5, forgetting: 0.15}

events:
  - {trial: 21, bag: other}
