# The whole experiment of Mills et al. (2023), with simulated participants.
# For its analyses: boundedbayes run mills --out mills, then boundedbayes confidence mills
description: Mills et al.'s experiment, with three wordings and stacked filters
seed: 1

task:
  kind: concept       # 6 of the 30 bundled filters each, 5 trials per filter
  stacked: true       # after every two filters, 3 predictions on the two in series

# Three wordings of the rating question. The paper found no effect, so they change nothing here.
# To give one an effect, write: certainty: {set: {confidence_bias: -10}}
conditions: [confidence, certainty, belief]
assignment: split     # 50 participants each

population:
  - cohort: participants
    size: 150
    inference: {particles: 20, moves: 10}   # a few programs, as the paper proposes
    confidence_noise: 10                    # points on the 0–100 slider
