# A planned study of children's belief reports, for `recover`, `power` and `fit`.
# `{free: x}` is simulated as x and estimated when data are fitted. The values are illustrative.
description: A bookbag study of children, to plan with `recover` and `power` and then to fit
seed: 1

task:
  kind: bookbag       # 70:30 bags
  trials: 6           # a chip, and then a report on a slider
  blocks:             # unequal priors distinguish λ from a compressed report scale
    - {prior: {A: 0.5, B: 0.5}, repeat: 2}
    - {prior: {A: 0.75, B: 0.25}}
    - {prior: {A: 0.25, B: 0.75}}

population:
  - cohort: children
    size: 60
    age: {uniform: [4, 12]}
    lam:
      # λ is 1.6 at age 8, and falls by about 10% a year.
      log_linear: {intercept: {free: 0.5}, slope: {free: -0.1}, at_age: 8}
      spread: {free: 0.5}         # the SD of ln λ among children of one age
    report_noise: {free: 0.5}     # the SD of a report's log-odds
