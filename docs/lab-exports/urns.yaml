# The task of the synthetic exports in this directory.
task:
  kind: bookbag
  bags:
    A: {red: 0.7, blue: 0.3}
    B: {red: 0.3, blue: 0.7}
  trials: 6

population:
  - size: 8
    lam: free
    report_noise: free
