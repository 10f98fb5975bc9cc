# Two ways for the labels to become unreliable midway through a block, and a control condition.
description: Labels turn unreliable, or the concept changes, on trial 5
seed: 1

task:
  kind: concept
  concepts: ["(and red big)", "(or left small)", "(not circle)"]
  blocks: 1
  trials: 8
  noise: 0.1          # learners allow for one wrong label in ten

population:
  - {cohort: children, size: 300, lam: 1, forgetting: 0.2}

conditions: [control, unreliable, switch]

events:
  - {trial: 5, condition: unreliable, label_errors: 0.25}
  - {trial: 5, condition: switch, concept: triangle}
