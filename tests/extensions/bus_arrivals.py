"""A task as a user would write it: one file, which imports only public names."""

import numpy as np

import boundedbayes as bb


class BusArrivals(bb.ObservationTask):
    """Which rate produces the number of buses that arrive in each hour?"""

    rates: tuple[float, ...] = (2.0, 3.0, 4.5)

    def list_hypotheses(self):
        return [f"rate {rate:g}" for rate in self.rates]

    def compute_log_likelihood(self, observation):
        rates = np.array(self.rates)
        return observation * np.log(rates) - rates

    def sample_observation(self, truth, rng):
        return int(rng.poisson(self.rates[truth]))
