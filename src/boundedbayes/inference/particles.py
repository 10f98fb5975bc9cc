"""Concept learning by sequential Monte Carlo, after Mills et al. (2023)."""

from collections.abc import Mapping

import numpy as np

from boundedbayes._core.array_types import Floats, Ints, Keys, Masks
from boundedbayes._core.errors import InputError
from boundedbayes._core.random_streams import derive_stream, draw_uniform_rows
from boundedbayes._kernels.common.tempering import compute_tempered_update
from boundedbayes._kernels.particles.particle_sets import ParticleSets
from boundedbayes._kernels.particles.sparse_accumulator import accumulate_evidence
from boundedbayes.config.limits import MAX_MOVES, MAX_PARTICLES
from boundedbayes.inference.concepts.base import ConceptBeliefState, Examples
from boundedbayes.lot import Grammar, Program
from boundedbayes.lot.label_noise import compute_label_log_odds, validate_label_noise
from boundedbayes.rules.bound_rule import Tempering

# The finite substitute for a label's log-odds at noise 0. It dominates any testimony or ratio of
# program sizes, so a move is accepted if it makes fewer errors and rejected if it makes more.
_NOISELESS_LOG_ODDS = 2.0**24
_MERGE_THRESHOLD = 1024  # above this particle count, equal likelihoods are merged to solve for α
_NODES_PER_CHUNK = 4_000_000
_MAX_CHUNK_SIZE = 2048


class ParticleBeliefState(ConceptBeliefState):
    """A `ConceptBeliefState` in which each agent has `particles` equally weighted programs.

    A trial weights them by the tempered likelihood, resamples, and applies Metropolis–Hastings
    moves that target ``prior · Π_s L_s^α_s``.

    Parameters
    ----------
    grammar
        The prior over programs.
    noise
        The probability that the learner assigns to each label being wrong.
    keys
        Each agent's random key.
    particles
        The number of programs per agent.
    moves
        The number of moves per particle per trial.
    """

    def __init__(
        self, grammar: Grammar, noise: float, keys: Keys, particles: int, moves: int
    ) -> None:
        if not 1 <= particles <= MAX_PARTICLES:
            raise InputError(f"`particles` must be from 1 to {MAX_PARTICLES:,}, not {particles}.")
        if not 0 <= moves <= MAX_MOVES:
            raise InputError(f"`moves` must be from 0 to {MAX_MOVES:,}, not {moves}.")
        validate_label_noise(noise)
        self.grammar, self.noise = grammar, noise
        self._particle_count, self._move_count = particles, moves
        nodes_per_agent = particles * (moves + 2) * grammar.expected_size
        self.chunk_size = int(np.clip(_NODES_PER_CHUNK / nodes_per_agent, 1, _MAX_CHUNK_SIZE))
        self._label_log_odds = min(compute_label_log_odds(noise), _NOISELESS_LOG_ODDS)
        self._particle_sets = ParticleSets(
            grammar.sampler, grammar.domain.value_matrix.T, keys, particles
        )
        self._domain_size = grammar.domain.stimulus_type_count
        self._agent_count = agent_count = len(keys)

        # A sparse vector per agent: the distinct stimulus types observed in this block, and the
        # term that each adds to Σ α·ln L of a program that is true for it.
        self._type_counts = np.zeros(agent_count, np.int32)
        self._stimulus_types = np.zeros((agent_count, 1), np.int32)
        self._evidence = np.zeros((agent_count, 1))
        self._positive_label_counts = np.zeros(agent_count, np.int64)  # updated only at noise 0
        # Counters are per agent, so that threads never write to the same element.
        self._update_counts = np.zeros(agent_count, np.int64)
        self._accepted_move_counts = np.zeros(agent_count, np.int64)
        self._inconsistent_trial_counts = np.zeros(agent_count, np.int64)
        self.begin_block(1)

    def begin_block(self, block: int) -> None:
        self._block = block
        self._particle_sets.clear_particles()
        self._type_counts[:] = self._evidence[:] = self._positive_label_counts[:] = 0

    def prepare_trial(self, trial: int, examples: Examples, test: Ints) -> None:
        self._trial, self._examples, self._test_types = trial, examples, test
        max_type_count = int(self._type_counts.max()) + examples.stimulus_types.shape[1]
        if examples.testimony_types is not None:
            max_type_count += examples.testimony_types.shape[1]
        extra_columns = min(max_type_count, self._domain_size) - self._stimulus_types.shape[1]
        if extra_columns > 0:
            self._stimulus_types = np.pad(self._stimulus_types, [(0, 0), (0, extra_columns)])
            self._evidence = np.pad(self._evidence, [(0, 0), (0, extra_columns)])

    def update_beliefs(
        self, rows: slice, tempering: Tempering, compute_kl: bool = True
    ) -> tuple[Floats, Floats]:
        first_agent, examples = self._ensure_particles(rows).start, self._examples
        sequence_indices = examples.sequence[rows]
        example_types = _gather_rows(examples.stimulus_types, sequence_indices)
        label_signs = 2.0 * examples.labels.take(sequence_indices, axis=0) - 1.0
        # The number of positive labels minus each particle's error count.
        label_scores = self._particle_sets.compute_scores(first_agent, example_types, label_signs)
        prior_log_weights = self._decay_evidence(rows, first_agent, tempering.forgetting)
        if self.noise:
            log_likelihood = self._label_log_odds * label_scores
        else:
            log_likelihood = self._compute_noiseless_log_likelihood(
                rows, first_agent, label_signs, label_scores
            )

        testimony = None
        if examples.testimony_types is not None and examples.testimony_llr is not None:
            testimony = (
                _gather_rows(examples.testimony_types, sequence_indices),
                np.ascontiguousarray(examples.testimony_llr[rows], float),
            )
            log_likelihood += self._particle_sets.compute_scores(first_agent, *testimony)

        alpha, kl = _compute_alpha_and_kl(prior_log_weights, log_likelihood, tempering)
        exponent = alpha[:, None]
        log_weights = np.multiply(
            exponent, log_likelihood, out=log_likelihood, where=log_likelihood > -np.inf
        )
        log_weights += prior_log_weights

        tempered_log_odds = self._label_log_odds * (exponent if self.noise else 1.0)
        self._add_evidence(rows, example_types, label_signs * tempered_log_odds)
        if testimony is not None:
            testimony_types, testimony_log_odds = testimony
            self._add_evidence(rows, testimony_types, exponent * testimony_log_odds)
        self._accepted_move_counts[rows] += self._particle_sets.resample_and_move(
            first_agent,
            log_weights,
            self._stimulus_types[rows],
            self._evidence[rows],
            self._type_counts[rows],
            self._move_count,
            derive_stream("moves", self._block, self._trial),
        )
        self._update_counts[rows] += 1
        return alpha, kl

    def compute_predictive(self, rows: slice) -> Floats:
        first_agent = self._ensure_particles(rows).start
        test_types = _gather_rows(self._test_types, self._examples.sequence[rows])
        return self._particle_sets.compute_predictive(first_agent, test_types)

    def list_top_hypotheses(self, agent: int, count: int) -> list[tuple[str, float]]:
        tables = self._compute_truth_tables(slice(agent, agent + 1))[0]
        opcodes, offsets = self._particle_sets.get_programs(agent)
        sizes = np.diff(offsets)
        # Group the particles by truth table, with the shortest program first in each group.
        order = np.lexsort([sizes, *tables.T])
        group_starts = np.flatnonzero(np.r_[True, np.diff(tables[order], axis=0).any(axis=1)])
        shortest_particles = order[group_starts]
        group_sizes = np.diff(np.r_[group_starts, self._particle_count])
        hypotheses = []
        for group in np.lexsort([sizes[shortest_particles], -group_sizes])[:count]:
            particle = shortest_particles[group]
            program = Program(
                opcodes[offsets[particle] : offsets[particle + 1]], self.grammar.domain
            )
            hypotheses.append((str(program), int(group_sizes[group]) / self._particle_count))
        return hypotheses

    def sample_truth_tables(self, rows: slice, keys: Keys, stream: int, count: int) -> Masks:
        tables = self._compute_truth_tables(rows)
        uniform_draws = draw_uniform_rows(keys, stream, count)
        particle_indices = (uniform_draws * self._particle_count).astype(np.intp)
        return np.take_along_axis(tables, particle_indices[..., None], axis=1)

    def get_diagnostics(self) -> Mapping[str, float]:
        return {
            "moves": int(self._update_counts.sum()) * self._particle_count * self._move_count,
            "accepted_moves": int(self._accepted_move_counts.sum()),
            "inconsistent_trials": int(self._inconsistent_trial_counts.sum()),
            "max_size_cap": self.grammar.size_cap.nodes,
            "max_mass_beyond_size_cap": self.grammar.size_cap.mass_dropped,
        }

    def _ensure_particles(self, rows: slice) -> range:
        """Sample the prior for the agents in `rows` that have no particles; return all indices.

        Sampling is deferred to first use so that it runs in the worker threads.
        """
        agents = range(self._agent_count)[rows]
        stream = derive_stream("particles", self._block)
        self._particle_sets.sample_prior(agents.start, len(agents), stream)
        return agents

    def _compute_truth_tables(self, rows: slice) -> Masks:
        agents = self._ensure_particles(rows)
        all_types = np.arange(self._domain_size, dtype=np.int32)
        return self._particle_sets.compute_masks(agents.start, np.tile(all_types, (len(agents), 1)))

    def _add_evidence(self, rows: slice, stimulus_types: Ints, log_odds: Floats) -> None:
        accumulate_evidence(
            self._stimulus_types[rows],
            self._evidence[rows],
            self._type_counts[rows],
            stimulus_types,
            log_odds,
            self._domain_size,
        )

    def _score_past_evidence(self, rows: slice, first_agent: int) -> Floats:
        return self._particle_sets.compute_scores(
            first_agent, self._stimulus_types[rows], self._evidence[rows]
        )

    def _decay_evidence(self, rows: slice, first_agent: int, forgetting: Floats | None) -> Floats:
        """Apply `forgetting`, and return the log importance weights for the decayed target."""
        evidence = self._evidence[rows]
        if forgetting is None or not forgetting.any():
            return np.broadcast_to(0.0, (len(evidence), self._particle_count))
        if not self.noise:
            raise InputError("`forgetting` has no effect at `noise: 0`. Set `noise` above 0.")
        log_weights = -forgetting[:, None] * self._score_past_evidence(rows, first_agent)
        evidence *= 1 - forgetting[:, None]
        return log_weights

    def _compute_noiseless_log_likelihood(
        self, rows: slice, first_agent: int, label_signs: Floats, label_scores: Floats
    ) -> Floats:
        """Return 0 for the particles with the fewest errors in the block, and -inf for the rest."""
        past_scores = np.rint(self._score_past_evidence(rows, first_agent) / _NOISELESS_LOG_ODDS)
        self._positive_label_counts[rows] += (label_signs > 0).sum(axis=1)
        error_counts = self._positive_label_counts[rows, None] - label_scores - past_scores
        min_error_counts = error_counts.min(axis=1)
        self._inconsistent_trial_counts[rows] += min_error_counts > 0
        has_min_errors = error_counts == min_error_counts[:, None]
        return np.asarray(np.where(has_min_errors, 0.0, -np.inf))


def _gather_rows(stimulus_types: Ints, sequence_indices: Ints) -> Ints:
    return np.ascontiguousarray(stimulus_types.take(sequence_indices, axis=0), np.int32)


def _compute_alpha_and_kl(
    prior_log_weights: Floats, log_likelihood: Floats, tempering: Tempering
) -> tuple[Floats, Floats]:
    agent_count, particle_count = log_likelihood.shape
    if particle_count <= _MERGE_THRESHOLD:
        alpha, kl, _ = compute_tempered_update(
            prior_log_weights, log_likelihood, tempering.alpha_or_budget, tempering.is_budgeted
        )
        return alpha, kl
    # `compute_tempered_update` allocates 64 lanes of agents, which wastes memory on a few large
    # particle sets. Merging particles of equal likelihood changes neither α nor KL.
    alpha, kl = np.empty((2, agent_count))
    for agent, log_weights in enumerate(prior_log_weights):
        distinct_values = np.unique(log_likelihood[agent])
        bins = np.searchsorted(distinct_values, log_likelihood[agent])
        bin_maxima = np.full(len(distinct_values), -np.inf)
        np.maximum.at(bin_maxima, bins, log_weights)
        bin_sums = np.bincount(bins, np.exp(log_weights - bin_maxima[bins]))
        bin_log_weights = bin_maxima + np.log(bin_sums)
        agent_row = slice(agent, agent + 1)
        alpha[agent_row], kl[agent_row], _ = compute_tempered_update(
            bin_log_weights[None],
            distinct_values[None],
            tempering.alpha_or_budget[agent_row],
            tempering.is_budgeted,
        )
    return alpha, kl
