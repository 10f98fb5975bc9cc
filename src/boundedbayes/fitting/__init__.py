"""Maximum-likelihood estimation of a scenario's free parameters, and model comparison."""
