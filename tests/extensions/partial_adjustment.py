"""An update rule as a user would write it: one file, which imports only public names."""

import numpy as np
from scipy.special import softmax

import boundedbayes as bb


class PartialAdjustment(bb.UpdateRule):
    """Move a fraction of the way from the current belief to the Bayesian posterior."""

    parameters = (bb.ParameterSpec("adjustment", lower=0, upper=1),)

    def update_beliefs(self, log_belief, log_likelihood, parameters):
        adjustment = parameters["adjustment"][:, None]
        posterior = softmax(log_belief + log_likelihood, axis=1)
        return np.log((1 - adjustment) * np.exp(log_belief) + adjustment * posterior)
