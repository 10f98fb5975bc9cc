"""A task from functions, with no class to write."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from boundedbayes.config.base import Names
from boundedbayes.config.limits import MAX_HYPOTHESES
from boundedbayes.tasks.finite import Weight
from boundedbayes.tasks.observation import ArrayAsList, Observations, ObservationTask


class CustomTask(ObservationTask):
    """Python only: any finite hypotheses, from a prior and a log-likelihood."""

    likelihood_name = "log_likelihood"
    sampler_name = "sample"
    listing_name = "observations"

    kind: Literal["custom"] = "custom"
    """Selects this task."""
    hypotheses: Annotated[Names, Field(min_length=2, max_length=MAX_HYPOTHESES), ArrayAsList]
    """Their names."""
    prior: Annotated[tuple[Weight, ...], ArrayAsList] | None = None
    """A weight per hypothesis. Uniform by default."""
    log_likelihood: Callable[[Any], Any]
    """Gives ln P(observation | hypothesis) for all hypotheses; -inf rules one out."""
    observations: Observations | None = None
    """All that can be observed. Each trial draws one by its likelihood under the truth."""
    sample: Callable[[int, np.random.Generator], Any] | None = None
    """In place of `observations`: draws one from the true hypothesis's index and a generator."""

    def list_hypotheses(self) -> Sequence[str]:
        return self.hypotheses

    def compute_log_likelihood(self, observation: Any) -> Any:
        return self.log_likelihood(observation)

    def get_prior(self) -> Sequence[float] | None:
        return self.prior or None

    def list_observations(self) -> Sequence[Any] | None:
        return self.observations

    def sample_observation(self, truth: int, rng: np.random.Generator) -> Any:
        assert self.sample is not None
        return self.sample(truth, rng)

    def _can_sample(self) -> bool:
        return self.sample is not None
