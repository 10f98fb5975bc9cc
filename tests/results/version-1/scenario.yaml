name: version-1
seed: 1
task:
  kind: bookbag
  counterbalance: false
  bags:
    A: {red: 0.7, blue: 0.3}
    B: {red: 0.3, blue: 0.7}
  blocks: 1
  trials: 3
  chips_per_trial: 1
  stimuli: own
population:
- cohort: children
  size: 2
  age: 5.0
  lam: 3.0
  inference: enumerate
  response: sample
  confidence: response_probability
- cohort: adults
  size: 2
  inference: enumerate
  response: sample
  confidence: response_probability
assignment: paired
record: [cohort, alpha, belief]
