# The six ways to split eight items into two sets of four (Shepard, Hovland & Jenkins 1961), in the
# design of Nosofsky et al. (1994): judge one item, see its label, and go on for 16 blocks of 16.
description: Shepard's six category types, learned item by item with feedback
seed: 1

task:
  kind: concept
  protocol: feedback
  features:
    size: [big, small]
    colour: [black, white]
    shape: [square, triangle]
  group_size: 1
  trials: 256
  sampling: shuffled    # every item once in each pass of 8
  stimuli: own
  blocks:               # each is a new problem, begun from the prior
    - {name: I, concept: big}
    - {name: II, concept: (iff big black)}
    - {name: III, concept: (or (and big square) (and black triangle))}
    - {name: IV, concept: (or (and big black) (and square (or big black)))}
    - {name: V, concept: (xor big (and white triangle))}
    - {name: VI, concept: (xor big (xor black square))}

population:
  - cohort: learners
    size: 40
    lam: {value: 2.5, spread: 1.6}   # fitted to their error curves by analysis/shepard.py
