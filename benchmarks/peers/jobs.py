"""The inputs of a peer, and the table that it returns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

MEASURES = ("belief", "entropy", "max_probability")
CONCEPT_MEASURES = ("entropy", "max_probability")
SPREAD = 0.5  # the SD of ln λ, or of ln budget, between agents
MEDIANS = {"lam": 1.0, "budget": 0.02}
TRUST = 0.6
NEWTON_TOLERANCE = 1e-6  # on √KL before the last step, which leaves about the product's 1e-12


@dataclass(frozen=True)
class BookbagJob:
    """Agents draw red or blue chips from their own bags, with a uniform prior.

    A peer makes its own random draws, except for the `fixed_*` arrays that verify its output.
    """

    bag_count: int
    rule: Literal["lam", "budget"]
    agent_count: int
    trial_count: int = 20
    seed: int = 1
    edges: np.ndarray | None = None  # pairs of neighbors, who then share one true bag
    is_sequential: bool = False
    fixed_parameters: np.ndarray | None = None  # each agent's λ or budget
    fixed_is_red: np.ndarray | None = None  # (trials, agents)
    fixed_responses: np.ndarray | None = None  # (trials, agents), as bag indices

    @property
    def red_proportions(self) -> np.ndarray:
        if self.bag_count == 2:
            return np.array([0.7, 0.3])
        return np.arange(self.bag_count, 0, -1) / (self.bag_count + 1)

    @property
    def log_likelihood(self) -> np.ndarray:
        """Shape (2, bags): blue, then red."""
        return np.log([1 - self.red_proportions, self.red_proportions])

    def sample_population(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each agent's α or budget, and its probability of drawing red."""
        parameters = self.fixed_parameters
        if parameters is None:
            parameters = MEDIANS[self.rule] * np.exp(SPREAD * rng.standard_normal(self.agent_count))
        true_bags = rng.integers(self.bag_count, size=self.agent_count if self.edges is None else 1)
        red_probabilities = np.resize(self.red_proportions[true_bags], self.agent_count)
        return 1 / (1 + parameters) if self.rule == "lam" else parameters, red_probabilities


@dataclass(frozen=True)
class ConceptJob:
    """Agents learn concepts from precomputed groups of eight items, so sampling is not timed."""

    label_log_odds: np.ndarray  # (agents,): α · ln((1 − noise) / noise), per error
    sequence_indices: np.ndarray  # (blocks, agents): into the first axis of the arrays below
    shown_types: np.ndarray  # (sequences, trials, 8) stimulus types
    labels: np.ndarray  # their labels
    test_types: np.ndarray  # the stimulus types to predict

    def allocate_output(self) -> np.ndarray:
        """Return an uninitialized array of shape (measures, blocks, trials, agents)."""
        block_count, agent_count = self.sequence_indices.shape
        return np.empty(
            (len(CONCEPT_MEASURES), block_count, self.shown_types.shape[1], agent_count)
        )


@dataclass(frozen=True)
class PosteriorJob:
    """Choices between two bags, with random effects on λ, forgetting and lapse, in that order."""

    prior_log_odds: np.ndarray  # (participants, blocks)
    llr: np.ndarray  # (trials, participants, blocks)
    is_first_chosen: np.ndarray  # in the shape of `llr`
    median_priors: np.ndarray  # (3, 2): the mean and SD of each median, on its link scale
    spread_scale: float  # of the half-normal prior of each spread
    warm_up_count: int  # per chain
    draw_count: int
    chain_count: int = 4


def build_trial_table(names: tuple[str, ...], measures: np.ndarray) -> pd.DataFrame:
    """The product's table over (measures, [blocks,] trials, agents), which is not copied."""
    trial_count, agent_count = measures.shape[-2:]
    block, trial = np.divmod(
        np.arange(measures[0].size // agent_count, dtype=np.int32), trial_count
    )
    index = {
        "agent": np.tile(np.arange(agent_count, dtype=np.int32), len(trial)),
        "block": np.repeat(block + 1, agent_count),
        "trial": np.repeat(trial + 1, agent_count),
    }
    columns = dict(zip(names, measures.reshape(len(names), -1), strict=True))
    return pd.DataFrame(index | columns, copy=False)
