# A between-subjects manipulation. Every agent runs once in each condition, on the same chips, so
# the two arms are identical until the load begins.
description: Cognitive load multiplies λ from trial 10
seed: 1

task: {kind: bookbag, trials: 20}

population:
  - cohort: adults
    size: 500
    lam: {value: 1, spread: 0.3}

conditions: [control, load]

events:
  - {trial: 10, condition: load, multiply: {lam: 8}}
