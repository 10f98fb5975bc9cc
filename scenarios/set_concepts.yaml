# Boolean concepts in the design of Piantadosi, Tenenbaum & Goodman (2016): say which items of a set
# belong to the concept, see the answers, and go on for 25 sets.
#
# It runs as it is, and it fits data: boundedbayes fit set_concepts FILE --out DIR --predict OTHER
# Each {free: x} simulates as x, and a fit starts there. The values are rounded from a fit to their
# data, on which analysis/set_concepts.py chose this learner by cross-validation over concepts.
description: Concepts over 3 shapes, 3 colours and 3 sizes, judged set by set with feedback
seed: 1

task:
  kind: concept
  protocol: feedback
  features:
    shape: [circle, rectangle, triangle]
    color: [blue, green, yellow]
    size: [small, medium, large]
  grammar:
    form: dnf           # an or of ands
    weights:            # relative to `feature` and to `shape`, which stay at 1
      and: {free: 0.9}
      or: {free: 0.7}
      not: {free: 0.45}
      color: {free: 1.05}
      size: {free: 0.8}
      everything: 0.05
      nothing: 0.05
  # The rest of the task is for simulation alone. A fit takes its sets and labels from the data.
  group_size: 3
  trials: 25
  concepts:             # each agent learns 6
    - green
    - (not triangle)
    - (and large yellow)
    - (or rectangle small)
    - (and green (not medium))
    - (or (not yellow) triangle)
    - (and medium (or green rectangle))
    - (or (and yellow triangle) (and green large))

population:
  - cohort: adults
    size: 100
    lam: {value: {free: 1.1}, spread: {free: 2.7}}   # people differ widely; a few barely learn
    lapse: {free: 0.01}
