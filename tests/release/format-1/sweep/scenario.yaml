name: bookbag
description: Two bags of chips, learned under each updating rule
seed: 1
task:
  kind: bookbag
  counterbalance: false
  bags:
    A: {red: 0.7, blue: 0.3}
    B: {red: 0.3, blue: 0.7}
  blocks: 1
  trials: 20
  chips_per_trial: 1
  stimuli: own
population:
- cohort: bayesians
  size: 1
  inference: enumerate
  response: sample
  confidence: response_probability
- cohort: adults
  size: 1
  lam: 1.1
  inference: enumerate
  response: sample
  confidence: response_probability
- cohort: children
  size: 1
  lam: 4.0
  inference: enumerate
  response: sample
  confidence: response_probability
- cohort: budgeted
  size: 1
  budget: 0.01
  inference: enumerate
  response: sample
  confidence: response_probability
assignment: paired
