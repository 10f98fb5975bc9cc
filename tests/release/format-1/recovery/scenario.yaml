name: study
seed: 7
task:
  kind: bookbag
  counterbalance: false
  bags:
    A: {red: 0.7, blue: 0.3}
    B: {red: 0.3, blue: 0.7}
  blocks:
  - repeat: 1
    prior: {A: 0.5, B: 0.5}
  - repeat: 1
    prior: {A: 0.75, B: 0.25}
  - repeat: 1
    prior: {A: 0.25, B: 0.75}
  trials: 6
  chips_per_trial: 1
  stimuli: own
population:
- cohort: agents
  size: 6
  lam: {free: 1.5}
  report_noise: {free: 0.3}
  inference: enumerate
  response: sample
  confidence: response_probability
assignment: paired
