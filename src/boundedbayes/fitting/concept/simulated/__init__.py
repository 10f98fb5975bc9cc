"""The simulated likelihood of concept responses. See docs/fitting-concepts.md.

`recorded_trials` groups the data by stimulus sequence; `replicates` runs the simulator's learners
and raters on each; `grid` caches and smooths their averages over the parameter values of `axes`;
and `plan` sizes these. `likelihood` scores the responses, with `ratings` for confidence and
`design_effect` for hierarchical fits.
"""
