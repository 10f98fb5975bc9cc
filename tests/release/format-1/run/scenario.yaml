name: lesson
seed: 7
task:
  kind: concept
  counterbalance: false
  concepts: [(and red triangle), (or left small), (not circle)]
  order: random
  blocks: 2
  trials: 3
  noise: 0.01
  label_errors: 0.0
  stimuli: shared
  protocol: predict
  features:
    size: [big, small]
    colour: [red, green, blue]
    shape: [circle, square, triangle]
  layout: {rows: 2, columns: 4}
  group_size: 8
  sampling: independent
  grammar:
    operators: [and, or, not]
    form: free
  stacked: false
  stacked_pairs: 500
population:
- cohort: children
  size: 2
  age:
    uniform: [4.0, 8.0]
  lam:
    by_age: {4.0: 3.0, 8.0: 1.0}
  inference: enumerate
  response: sample
  confidence: response_probability
- cohort: adults
  size: 2
  inference: {particles: 12, moves: 4}
  response: sample
  confidence: response_probability
conditions:
  control:
    set: {}
  tired:
    set: {lapse: 0.2}
    task: {trials: 2}
assignment: paired
