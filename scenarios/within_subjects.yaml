# Everyone receives weak and strong evidence, in a counterbalanced order. Under a fixed budget, α is
# lower for the strong evidence.
description: Weak and strong evidence within subjects, for people listed in a table
seed: 1

task:
  kind: bookbag
  trials: 8
  counterbalance: true
  blocks:
    - name: weak
      repeat: 2
      bags: {A: {red: 60, blue: 40}, B: {red: 40, blue: 60}}
    - name: strong
      repeat: 2
      bags: {A: {red: 90, blue: 10}, B: {red: 10, blue: 90}}

population:
  - cohort: children
    table:            # synthetic participants; for real ones, write `table: people.csv`
      age: [4.5, 5, 5.5, 6, 6.5, 7, 7.5, 8, 8.5, 9, 9.5, 10]
      span: [2, 3, 2, 4, 3, 4, 3, 5, 4, 5, 6, 5]
    budget:
      log_linear: {intercept: -5.5, slope: 0.15, at_age: 7, covariates: {span: 0.2}}
