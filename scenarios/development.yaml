# Concept learning from age 4 to adulthood. The cost of computation, λ, falls with age, so older
# learners give each example more weight: the likelihood is raised to the power 1/(1+λ).
description: Filter concepts from age 4 to adulthood, with λ falling with age
seed: 1

task:
  kind: concept       # 6 of the 30 bundled filters each, 5 trials per filter

population:
  - cohort: children
    size: 600
    age: {uniform: [4, 12]}
    lam: &curve
      by_age: {4: 12, 7: 5, 12: 1.5, 18: 0.2}   # illustrative; linear between these ages
      spread: 0.3                               # individual differences: the SD of ln λ
  - cohort: adolescents
    size: 200
    age: {uniform: [12, 18]}
    lam: *curve
  - cohort: adults
    size: 200
    age: {uniform: [18, 30]}
    lam: *curve
