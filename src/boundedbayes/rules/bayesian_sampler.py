"""The mean response of the Bayesian sampler (Zhu, Sanborn & Chater 2020)."""

from collections.abc import Mapping

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import ParameterSpec, ValueRange
from boundedbayes.rules.base import UpdateRule

SAMPLE_SIZE = ParameterSpec(
    "sample_size",
    lower=0,
    description="N, the number of samples from the posterior behind a response.",
    symbol="N",
    typical_range=ValueRange(2, 40, is_geometric=True),
    starting_values=(6, 0.5, 2, 20, 100),
)
PRIOR_COUNT = ParameterSpec(
    "prior_count",
    lower=1e-6,
    default=1.0,
    description="b, the pseudo-count that is added to each hypothesis's samples.",
    symbol="b",
    typical_range=(0.3, 1),
)


class BayesianSampler(UpdateRule):
    """The belief p is Bayes's, and the response uses (N·p + b)/(N + K·b) for K hypotheses."""

    kind = "bayesian_sampler"
    parameters = (SAMPLE_SIZE, PRIOR_COUNT)
    is_replaceable = True
    # Only N/b is identified, and in choices it is a lapse rate of K·b/(N + K·b).
    redundant_parameters = (PRIOR_COUNT.name, "lapse")

    def update_beliefs(
        self, log_belief: Floats, log_likelihood: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        return log_belief + log_likelihood

    def compute_response_beliefs(
        self, log_belief: Floats, log_likelihood: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        ratio = parameters[SAMPLE_SIZE.name] / parameters[PRIOR_COUNT.name]
        return np.asarray(np.log1p(ratio[:, None] * np.exp(log_belief)))
