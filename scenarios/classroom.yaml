# A mixed-age class learns filter concepts. Each child observes four neighbours' responses, and weighs
# them under the same λ as the teacher's examples.
description: A mixed-age classroom, working alone and listening to each other
seed: 1

task: {kind: concept, blocks: 4}

population:
  - cohort: class
    size: 30
    age: {uniform: [5, 11]}
    lam: {by_age: {5: 10, 11: 1}, spread: 0.3}

network: {generator: small_world, degree: 4, rewiring: 0.2}

conditions:
  alone: {set: {trust: 0.5}}    # a response that is correct half of the time is uninformative
  together: {set: {trust: 0.8}}
