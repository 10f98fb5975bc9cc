"""Posterior sampling, as a client of `MarginalLikelihood`. See docs/posterior.md.

`priors` maps standard normal *scores* to the free parameters; `density` adds the likelihood, whose
random effects `importance` integrates; `initialization` finds the mode; `sampler` runs the chains
with the `proposals` until `convergence` passes; and `result.PosteriorFit` presents the `tables`.
"""
