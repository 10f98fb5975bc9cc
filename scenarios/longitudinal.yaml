# The cohort study with the same children tested once a year. Each child keeps their own
# deviation from the curve, so the fit sees change within a child as well as differences between
# children.
#
# {free: 0.4} simulates as 0.4, and is estimated by a fit.
description: Children of 4 to 9 are tested three times, a year apart
seed: 1

task:
  kind: bookbag
  bags:
    A: {red: 0.7, blue: 0.3}
    B: {red: 0.3, blue: 0.7}
  trials: 5
  blocks:             # unequal priors distinguish λ from a compressed report scale
    - {prior: {A: 0.5, B: 0.5}, repeat: 2}
    - {prior: {A: 0.75, B: 0.25}}
    - {prior: {A: 0.25, B: 0.75}}

waves:
  years: [0, 1, 2]
  attrition: 0.15     # the probability of dropping out before each later wave

population:
  - cohort: children
    size: 40
    age: {uniform: [4, 9]}        # at the first wave
    lam:
      log_linear:     # ln λ = intercept + slope·(age − 8)
        intercept: {free: 0.4}
        slope: {free: -0.1}
        at_age: 8
      spread: {free: 0.5}         # the SD of ln λ among children of one age
    report_noise: {free: 0.5}     # the SD of a report's log-odds around the belief
