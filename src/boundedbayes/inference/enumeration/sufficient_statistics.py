"""The state of enumerating agents within a block: evidence by stimulus type, and no weights."""

from math import inf
from threading import Lock

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._core.errors import InputError
from boundedbayes.inference.concepts.base import Examples
from boundedbayes.inference.enumeration.refinement import HARD_CONSTRAINT_LOG_ODDS
from boundedbayes.lot.label_noise import compute_label_log_odds
from boundedbayes.rules.bound_rule import Tempering

# Evaluation strategies. They are plain integers, because NumPy compares those fastest.
CONSTANT_ALPHA, PER_TRIAL_ALPHA, PER_AGENT = range(3)

# The limits of `PER_TRIAL_ALPHA`: trials in the block, error patterns, and total cost in nats.
MAX_TRIALS = 12
MAX_ERROR_PATTERNS = 2**20
MAX_COST = 600  # `TrialErrorHistogram` uses linear weights, which must not underflow

_allocation_lock = Lock()


class SufficientStatistics:
    """Each agent's tempered log-likelihood ratio that each stimulus type has a positive label.

    With shared stimuli and a constant α, this is a multiple of the net labels (positive minus
    negative) of the agent's sequence, so the agent stores only α: `CONSTANT_ALPHA`. After a budget,
    forgetting or a change of α, it stores log odds for each trial, while the block is short:
    `PER_TRIAL_ALPHA`. Otherwise, or after testimony, it stores an evidence vector for the rest of
    the block: `PER_AGENT`.

    Attributes
    ----------
    alpha : ndarray, shape (agents,)
        The latest α; NaN before the first update.
    strategy : ndarray, shape (agents,)
        `CONSTANT_ALPHA`, `PER_TRIAL_ALPHA` or `PER_AGENT`.
    label_history : ndarray, shape (sequences, trials, stimulus types)
        Each trial's net labels, while the block is within the limits of `PER_TRIAL_ALPHA`.
    is_updated : ndarray of bool, shape (agents,)
        Whether the agent has been updated on the current trial.
    soft_log_odds, hard_log_odds : float
        The log odds of a label, in nats. At noise 0 they are all in `hard_log_odds`, which α and
        forgetting do not scale; otherwise they are all in `soft_log_odds`.
    """

    def __init__(
        self, type_count: int, noise: float, agent_count: int, has_shared_stimuli: bool
    ) -> None:
        self.soft_log_odds = compute_label_log_odds(noise) if noise else 0.0
        self.hard_log_odds = 0.0 if noise else HARD_CONSTRAINT_LOG_ODDS
        self.alpha = np.full(agent_count, np.nan)
        self.is_updated = np.zeros(agent_count, bool)
        self.strategy = np.full(
            agent_count, CONSTANT_ALPHA if has_shared_stimuli else PER_AGENT, np.int8
        )
        self.label_history = np.zeros((1, 0, type_count), np.int32)
        self._type_count = type_count
        self._examples = Examples(
            np.zeros(agent_count, np.int32), np.zeros((1, 0), np.int32), np.zeros((1, 0), bool)
        )
        # Net labels as (sequences, stimulus types): before the current trial, and on it.
        self._previous_labels = self._current_labels = np.zeros((1, type_count), np.int32)
        self._label_count = 0
        # `PER_AGENT`: soft evidence before the current trial, as (agents, stimulus types).
        self._agent_evidence = np.zeros((0 if has_shared_stimuli else agent_count, type_count))
        # `PER_TRIAL_ALPHA`: the log odds of earlier trials, as (trials, agents).
        self._trial_log_odds = np.zeros((0, agent_count))
        self._error_pattern_count = 1 if has_shared_stimuli and noise else inf

    @property
    def sequence_indices(self) -> Ints:
        return self._examples.sequence

    @property
    def item_count(self) -> int:
        """The number of examples on the current trial."""
        return int(self._examples.stimulus_types.shape[1])

    @property
    def _trial_count(self) -> int:
        return int(self.label_history.shape[1])

    def begin_trial(self, examples: Examples) -> None:
        """Add the last trial to the stored evidence, and make `examples` current."""
        item_count = examples.stimulus_types.shape[1]
        if self._examples.stimulus_types.size:
            # An agent that skipped an update has less evidence than its sequence.
            self._switch_to_per_agent(np.flatnonzero(~self.is_updated))
        self._error_pattern_count *= item_count + 1 if self._trial_count < MAX_TRIALS else inf
        if self._error_pattern_count > MAX_ERROR_PATTERNS:
            self._switch_to_per_agent(np.flatnonzero(self.strategy == PER_TRIAL_ALPHA))
        elif len(self._trial_log_odds):
            log_odds = np.nan_to_num(self.alpha) * self.soft_log_odds
            self._trial_log_odds[self._trial_count - 1] = log_odds
        updated_agents = np.flatnonzero((self.strategy == PER_AGENT) & self.is_updated)
        for agents in self._split_into_batches(updated_agents):
            trial_evidence = self._compute_current_soft_evidence(agents)
            self._agent_evidence[agents] += self.alpha[agents, None] * trial_evidence

        parent_sequences = np.arange(len(examples.stimulus_types))
        if examples.sequence is not self.sequence_indices:
            parent_sequences.fill(0)
            parent_sequences[examples.sequence] = self.sequence_indices
        self._previous_labels = (self._previous_labels + self._current_labels)[parent_sequences]
        net_labels = _sum_by_type(
            examples.stimulus_types, 2.0 * examples.labels - 1, self._type_count
        )
        self._current_labels = net_labels.astype(np.int32)
        if self._error_pattern_count <= MAX_ERROR_PATTERNS:
            self.label_history = np.concatenate(
                [self.label_history[parent_sequences], self._current_labels[:, None]], axis=1
            )
        self._label_count += item_count
        self._examples = examples
        self.is_updated.fill(False)

    def prepare_update(self, agents: Array, tempering: Tempering) -> None:
        """Move each agent to a strategy that can represent `tempering`, and apply forgetting."""
        if self.hard_log_odds:
            self._validate_consistency(np.unique(self.sequence_indices[agents]))
        previous_alpha = self.alpha[agents]
        has_history = ~np.isnan(previous_alpha)
        has_varying_alpha = tempering.is_budgeted | has_history & (
            previous_alpha != tempering.alpha_or_budget
        )
        if tempering.forgetting is not None:
            has_varying_alpha |= has_history & (tempering.forgetting > 0)
        if self._examples.testimony_llr is not None:
            self._switch_to_per_agent(agents[self._examples.testimony_llr[agents].any(axis=1)])
        if self._error_pattern_count <= MAX_ERROR_PATTERNS:
            self._switch_to_per_trial_alpha(agents[has_varying_alpha])
        else:
            self._switch_to_per_agent(agents[has_varying_alpha])

        is_per_trial = self.strategy[agents] == PER_TRIAL_ALPHA
        if is_per_trial.any():
            per_trial_agents = agents[is_per_trial]
            if tempering.forgetting is not None:
                retention = 1 - tempering.forgetting[is_per_trial]
                self._trial_log_odds[: self._trial_count - 1, per_trial_agents] *= retention
            max_alpha = 1.0 if tempering.is_budgeted else tempering.alpha_or_budget[is_per_trial]
            max_log_odds = self.compute_trial_log_odds(per_trial_agents, max_alpha).max(axis=1)
            self._switch_to_per_agent(per_trial_agents[max_log_odds * self._label_count > MAX_COST])
        if tempering.forgetting is not None:
            needs_decay = (self.strategy[agents] == PER_AGENT) & ~is_per_trial
            self._agent_evidence[agents[needs_decay]] *= 1 - tempering.forgetting[needs_decay, None]

    def compute_constant_log_odds(self, agents: Array) -> Floats:
        """The tempered log odds of every label, for `CONSTANT_ALPHA` agents."""
        log_odds = self.alpha[agents] * self.soft_log_odds + self.hard_log_odds
        # Larger values change no result. Before the first update (NaN), any value is valid.
        return np.asarray(np.fmin(log_odds, HARD_CONSTRAINT_LOG_ODDS))

    def compute_trial_log_odds(self, agents: Array, alpha: Floats | float) -> Floats:
        """Log odds as (agents, trials), for `PER_TRIAL_ALPHA` agents with `alpha` on this trial."""
        log_odds = np.empty((len(agents), self._trial_count))
        log_odds[:, :-1] = self._trial_log_odds[: self._trial_count - 1, agents].T
        log_odds[:, -1] = alpha * self.soft_log_odds
        return log_odds

    def compute_min_cost(self, sequence_index: int, trial_log_odds: Floats) -> Floats:
        """The cost that every hypothesis incurs on stimulus types with contradictory labels."""
        labels = self.label_history[sequence_index]
        labels = labels[:, (labels > 0).any(axis=0) & (labels < 0).any(axis=0)]
        evidence = trial_log_odds[:, None] * labels.T
        return np.asarray((abs(evidence).sum(axis=2) - abs(evidence.sum(axis=2))).sum(axis=1) / 2)

    def compute_label_triple(self, sequence_index: int, is_updated: bool) -> Array:
        """Net labels as (3, stimulus types): previous, current (0 unless `is_updated`), and sum."""
        previous = self._previous_labels[sequence_index]
        current = self._current_labels[sequence_index] * is_updated
        return np.array([previous, current, previous + current])

    def compute_evidence_triples(self, agents: Array, alpha: Floats | None) -> Floats:
        """Evidence as (agents, 3, stimulus types): previous, current, and updated with `alpha`.

        If `alpha` is None, the current trial is excluded.
        """
        triples = np.zeros((len(agents), 3, self._type_count))
        previous, current, updated = triples.swapaxes(0, 1)
        previous[:] = updated[:] = self._compute_previous_soft_evidence(agents)
        if alpha is not None:
            current[:] = self._compute_current_soft_evidence(agents)
            updated += alpha[:, None] * current
        if self.hard_log_odds:
            sequences = self.sequence_indices[agents]
            previous_labels = self._previous_labels[sequences]
            current_labels = self._current_labels[sequences] * (alpha is not None)
            triples += self.hard_log_odds * np.stack(
                [previous_labels, current_labels, previous_labels + current_labels], axis=1
            )
        return triples

    def compute_total_evidence(self, agents: Array) -> Floats:
        """The evidence from all updates so far, as (agents, stimulus types)."""
        triples = self.compute_evidence_triples(agents, np.nan_to_num(self.alpha[agents]))
        previous, _, updated = triples.swapaxes(0, 1)
        is_updated = self.is_updated[agents, None]
        selected = np.where(is_updated, updated, previous)
        return np.asarray(selected)

    def _validate_consistency(self, sequences: Array) -> None:
        net_labels = self._previous_labels[sequences] + self._current_labels[sequences]
        if (abs(net_labels).sum(axis=1) < self._label_count).any():
            raise InputError(
                "The same item has both passed and failed, which eliminates every concept. "
                "Set `noise` above 0 to allow for wrong labels."
            )

    def _switch_to_per_trial_alpha(self, agents: Array) -> None:
        agents = agents[self.strategy[agents] == CONSTANT_ALPHA]
        if agents.size:
            with _allocation_lock:
                if not len(self._trial_log_odds):
                    self._trial_log_odds = np.zeros((MAX_TRIALS, len(self.strategy)))
            log_odds = np.nan_to_num(self.alpha[agents]) * self.soft_log_odds
            self._trial_log_odds[: self._trial_count - 1, agents] = log_odds
            self.strategy[agents] = PER_TRIAL_ALPHA

    def _switch_to_per_agent(self, agents: Array) -> None:
        agents = agents[self.strategy[agents] != PER_AGENT]
        if agents.size:
            with _allocation_lock:
                if not len(self._agent_evidence):
                    self._agent_evidence = np.zeros((len(self.strategy), self._type_count))
            for batch in self._split_into_batches(agents):
                self._agent_evidence[batch] = self._compute_previous_soft_evidence(batch)
            self.strategy[agents] = PER_AGENT

    def _split_into_batches(self, agents: Array) -> list[Array]:
        return np.array_split(agents, 1 + agents.size * self._type_count // 2**18)

    def _compute_previous_soft_evidence(self, agents: Array) -> Floats:
        """The soft evidence before the current trial, as (agents, stimulus types)."""
        sequences, strategy = self.sequence_indices[agents], self.strategy[agents]
        is_per_agent = strategy == PER_AGENT
        if is_per_agent.all():
            return np.asarray(self._agent_evidence[agents])
        log_odds = np.nan_to_num(self.alpha[agents, None]) * self.soft_log_odds
        evidence = log_odds * self._previous_labels[sequences]
        evidence[is_per_agent] = self._agent_evidence[agents[is_per_agent]]
        if (is_per_trial := strategy == PER_TRIAL_ALPHA).any():
            evidence[is_per_trial] = sum(
                self._trial_log_odds[trial, agents[is_per_trial], None]
                * self.label_history[sequences[is_per_trial], trial]
                for trial in range(self._trial_count - 1)
            )
        return np.asarray(evidence)

    def _compute_current_soft_evidence(self, agents: Array) -> Floats:
        """The current trial's evidence that α scales, as (agents, stimulus types)."""
        testimony_types, testimony_llr = (
            self._examples.testimony_types,
            self._examples.testimony_llr,
        )
        sequences = self.sequence_indices[agents]
        evidence = self.soft_log_odds * self._current_labels[sequences].astype(np.float64)
        if testimony_types is not None and testimony_llr is not None:
            evidence += _sum_by_type(
                testimony_types[sequences], testimony_llr[agents], self._type_count
            )
        return evidence


def _sum_by_type(stimulus_types: Ints, values: Floats, type_count: int) -> Floats:
    """Sum each row of `values` by `stimulus_types`, into shape (rows, `type_count`)."""
    row_count = len(stimulus_types)
    flat_indices = stimulus_types + type_count * np.arange(row_count)[:, None]
    sums = np.bincount(flat_indices.ravel(), values.ravel(), row_count * type_count)
    return sums.reshape(-1, type_count).astype(float, copy=False)
