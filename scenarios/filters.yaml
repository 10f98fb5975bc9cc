# The design of Mills et al. (2023), run on learners that search with 20 sampled programs.
description: Mills et al.'s filter task, with 150 bounded particle learners
seed: 1

task:
  kind: concept       # 6 of the 30 bundled filters each, 5 trials per filter

population:
  - cohort: participants
    size: 150
    inference: {particles: 20, moves: 10}   # moves per particle per trial
