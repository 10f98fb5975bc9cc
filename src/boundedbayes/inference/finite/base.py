"""What the finite belief states share: their evidence, their model and their columns."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes._core.errors import InputError
from boundedbayes._kernels.finite.multinomial import MultinomialDraws
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.config.parameter_spec import declare_noise_parameter
from boundedbayes.inference.base import BeliefState, TrialContext

UPDATE_NOISE = declare_noise_parameter(
    "update_noise", "Two bags: the SD of noise on the log-odds that is carried forward.", 0.5
)
BELIEF_COLUMN = ColumnSpec("belief")
LOG_ODDS_COLUMN = ColumnSpec("log_odds", is_recordable=False)
LLR_COLUMN = ColumnSpec("llr")
# Hypotheses × agents in one call: enough to hide Python's overhead, in a few milliseconds.
_ELEMENTS_PER_CHUNK = 1 << 21


class FiniteEvidence(NamedTuple):
    """One trial's evidence for a chunk of agents: counted observations, and any other."""

    counts: Floats | MultinomialDraws  # (categories, agents)
    log_likelihood: Floats | None = None  # (hypotheses, agents)


@dataclass(frozen=True, eq=False)
class FiniteModel:
    """Named hypotheses with their prior and likelihoods."""

    names: Sequence[str]
    prior: Floats  # sums to 1
    category_log_likelihoods: Floats  # (categories, hypotheses), up to a constant per category

    @cached_property
    def log_prior(self) -> Floats:
        """Shifted so that the largest is 0."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.prior / self.prior.max()))

    def compute_log_likelihood(self, evidence: FiniteEvidence) -> Floats:
        """As (agents, hypotheses), shifted so that each agent's largest is 0."""
        counts = np.asarray(evidence.counts)
        total = np.zeros((len(self.names), counts.shape[1]))
        if evidence.log_likelihood is not None:
            total += evidence.log_likelihood
        for count, terms in zip(counts, self.category_log_likelihoods[..., None], strict=True):
            total += count * (terms if terms.min() > -np.inf else np.where(count > 0, terms, 0.0))
        largest = total.max(axis=0)
        if largest.min() == -np.inf:
            raise create_impossible_evidence_error()
        total -= largest
        return total.T


class FiniteBeliefState(BeliefState[FiniteEvidence]):
    """A belief over the hypotheses of a `FiniteModel`. Choosing a hypothesis is the response."""

    supports_trial_ranges = True

    def __init__(self, model: FiniteModel, agent_count: int) -> None:
        self.model, self.agent_count = model, agent_count
        row_count = 12 + len(model.names) + len(model.category_log_likelihoods)
        self.chunk_size = max(_ELEMENTS_PER_CHUNK // row_count, 64)

    @abstractmethod
    def get_log_odds(self, agent_count: int) -> Floats:
        """With two hypotheses: the log-odds that the first agents carry forward."""

    @abstractmethod
    def set_log_odds(self, log_odds: Floats, *, is_prior: bool) -> None:
        """With two hypotheses: set the first agents' beliefs, and their priors if `is_prior`."""

    def compute_beliefs(self, rows: slice) -> Floats:
        """The probability of each hypothesis that is carried forward, as (agents, hypotheses)."""
        return self.compute_predictive(rows)

    def compute_report_beliefs(self, rows: slice) -> Floats:
        """The probabilities behind a report, which do not depend on any earlier choice."""
        return self.compute_predictive(rows)

    def list_top_hypotheses(self, agent: int, count: int) -> list[tuple[str, float]]:
        belief = self.compute_beliefs(slice(agent, agent + 1))[0]
        ranked = np.argsort(-belief, kind="stable")[:count].tolist()
        return [(self.model.names[index], float(belief[index])) for index in ranked]

    def _advance_in_network_order(self, context: TrialContext, evidence: FiniteEvidence) -> None:
        """Advance each run of independent agents, with its neighbours' responses as evidence."""
        network, counts = context.neighbor_evidence, np.asarray(evidence.counts)
        assert network is not None
        for run, run_context in context.split_by_dependence():
            log_likelihood = network.compute_log_likelihood(
                run.start, run.stop - run.start, len(self.model.names)
            )
            if evidence.log_likelihood is not None:
                log_likelihood += evidence.log_likelihood[:, run]
            self.advance_trial(run_context, FiniteEvidence(counts[:, run], log_likelihood))


def create_impossible_evidence_error() -> InputError:
    return InputError(
        "The evidence is impossible: it rules out every bag or hypothesis that was left. "
        "Check the evidence against the bags and the prior."
    )
