"""The product's particle algorithm in Numba, for the default grammar and up to 56 labels a block.

Programs are prefix arrays of opcodes that evaluate to one machine word. A move draws its threshold
first, allocates nothing and calls no exp or log.
"""

import numpy as np

from benchmarks.peers.jobs import CONCEPT_MEASURES, ConceptJob, build_trial_table
from benchmarks.peers.numba_tools import (
    generate_bits,
    jit,
    jit_inline,
    jit_without_refcounts,
    popcount,
)

EVERYTHING, NOT, AND, OR, VALUE = 1, 2, 3, 4, 8
MAX_NODES = 1232
TEST_SHIFT = np.uint64(56)  # the test group is a word's top byte


def run_job(
    job: ConceptJob,
    opcode_table: np.ndarray,
    feature_matrix: np.ndarray,
    particle_count: int,
    move_count: int,
):
    """`opcode_table` repeats each opcode in proportion to its probability.

    `feature_matrix` has shape (feature values, stimulus types).
    """
    sequence_count, trial_count, _ = job.shown_types.shape
    bits = np.uint64(1) << np.arange(64, dtype=np.uint64)
    shown_bits = bits[: 8 * trial_count].reshape(trial_count, 8)
    leaves = np.zeros((sequence_count, trial_count, VALUE + len(feature_matrix)), np.uint64)
    values = (feature_matrix[:, job.shown_types] * shown_bits).sum(-1).cumsum(-1) | (
        feature_matrix[:, job.test_types] * bits[56:]
    ).sum(-1)
    leaves[..., EVERYTHING], leaves[..., VALUE:] = ~np.uint64(0), np.moveaxis(values, 0, -1)
    labels, trial_masks, out = (
        (job.labels * shown_bits).sum(axis=(1, 2)),
        shown_bits.sum(axis=1),
        job.allocate_output(),
    )
    _run_particle_filters(
        job.label_log_odds,
        job.sequence_indices,
        leaves,
        labels,
        trial_masks,
        opcode_table,
        particle_count,
        move_count,
        *out,
    )
    return build_trial_table(CONCEPT_MEASURES, out)


@jit_inline
def _to_bounded_integer(bits, limit):
    return np.int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))


@jit_inline
def _to_uniform(bits):
    return (np.int64(bits & np.uint64(0xFFFFFFFF)) + 0.5) / 2.0**32


@jit_inline
def _get_arity(opcode):
    return (0x22100 >> (4 * min(opcode, 7))) & 3


@jit_inline
def _sample_subtree(nodes, size, opcode_table, counter):
    """Append a subtree from the grammar. Return the new size and the generator's counter."""
    open_slots = 1
    while open_slots and size <= MAX_NODES:
        counter += 1
        nodes[size] = opcode = opcode_table[
            _to_bounded_integer(generate_bits(counter), len(opcode_table))
        ]
        size, open_slots = size + 1, open_slots + _get_arity(opcode) - 1
    return size, counter


@jit_inline
def _evaluate_program(nodes, size, leaves, stack):
    depth, top = 0, np.uint64(0)
    for position in range(size - 1, -1, -1):
        opcode = nodes[position]
        if opcode == NOT:
            top = ~top
        elif AND <= opcode <= OR:
            depth -= 1
            top = top & stack[depth] if opcode == AND else top | stack[depth]
        else:
            stack[depth], depth, top = top, depth + 1, leaves[opcode]
    return top


@jit_without_refcounts
def _apply_moves(
    nodes,
    size,
    move_count,
    leaves,
    labels,
    observed_mask,
    likelihood_ratios,
    opcode_table,
    counter,
    proposal,
    stack,
):
    """Move one particle. `likelihood_ratios[64 + k]` is the ratio for k more errors."""
    mask = _evaluate_program(nodes, size, leaves, stack)
    error_count = np.int64(popcount((mask ^ labels) & observed_mask))
    for _ in range(move_count):
        counter += 1
        bits = generate_bits(counter)
        start = end = _to_bounded_integer(bits, size)
        open_slots = 1
        while open_slots:
            open_slots, end = open_slots + _get_arity(nodes[end]) - 1, end + 1
        subtree_end, counter = _sample_subtree(proposal, start, opcode_table, counter)
        new_size = subtree_end + size - end
        threshold = _to_uniform(bits) * new_size
        if new_size > MAX_NODES or threshold >= size * likelihood_ratios[64 - error_count]:
            continue
        for k in range(start):
            proposal[k] = nodes[k]
        for k in range(size - end):
            proposal[subtree_end + k] = nodes[end + k]
        new_mask = _evaluate_program(proposal, new_size, leaves, stack)
        new_error_count = np.int64(popcount((new_mask ^ labels) & observed_mask))
        if threshold < size * likelihood_ratios[64 + new_error_count - error_count]:
            for k in range(start, new_size):
                nodes[k] = proposal[k]
            size, mask, error_count = new_size, new_mask, new_error_count
    return size, mask, counter


@jit
def _run_particle_filters(
    label_log_odds,
    sequence_indices,
    leaves,
    labels,
    trial_masks,
    opcode_table,
    particle_count,
    move_count,
    entropy,
    max_probability,
):
    nodes, next_nodes = (
        np.empty((particle_count, MAX_NODES + 1), np.uint8),
        np.empty((particle_count, MAX_NODES + 1), np.uint8),
    )
    sizes, next_sizes = np.empty(particle_count, np.int64), np.empty(particle_count, np.int64)
    proposal, stack = np.empty(MAX_NODES + 1, np.uint8), np.empty(MAX_NODES + 1, np.uint64)
    cumulative_weights, likelihood_ratios, outcome_counts, counter = (
        np.empty(particle_count),
        np.empty(129),
        np.zeros(256, np.int64),
        0,
    )
    outcomes = np.empty(particle_count, np.int64)
    for agent in range(len(label_log_odds)):
        for k in range(129):
            likelihood_ratios[k] = np.exp((64 - k) * label_log_odds[agent])
        for block in range(len(sequence_indices)):
            sequence_index, observed_mask = sequence_indices[block, agent], np.uint64(0)
            for particle in range(particle_count):
                sizes[particle] = MAX_NODES + 1
                while sizes[particle] > MAX_NODES:
                    sizes[particle], counter = _sample_subtree(
                        nodes[particle], 0, opcode_table, counter
                    )
            for trial in range(len(trial_masks)):
                trial_leaves, total = leaves[sequence_index, trial], 0.0
                observed_mask |= trial_masks[trial]
                for particle in range(particle_count):
                    error_mask = (
                        _evaluate_program(nodes[particle], sizes[particle], trial_leaves, stack)
                        ^ labels[sequence_index]
                    )
                    total += likelihood_ratios[
                        64 + np.int64(popcount(error_mask & trial_masks[trial]))
                    ]
                    cumulative_weights[particle] = total
                counter += 1
                offset, parent = _to_uniform(generate_bits(counter)), 0
                for particle in range(particle_count):
                    while (
                        parent < particle_count - 1
                        and cumulative_weights[parent] * particle_count
                        < (particle + offset) * total
                    ):
                        parent += 1
                    for k in range(sizes[parent]):
                        next_nodes[particle, k] = nodes[parent, k]
                    next_sizes[particle], mask, counter = _apply_moves(
                        next_nodes[particle],
                        sizes[parent],
                        move_count,
                        trial_leaves,
                        labels[sequence_index],
                        observed_mask,
                        likelihood_ratios,
                        opcode_table,
                        counter,
                        proposal,
                        stack,
                    )
                    outcomes[particle] = mask >> TEST_SHIFT
                    outcome_counts[outcomes[particle]] += 1
                nodes, next_nodes, sizes, next_sizes = next_nodes, nodes, next_sizes, sizes
                trial_entropy = max_frequency = 0.0
                for outcome in outcomes:
                    frequency = outcome_counts[outcome] / particle_count
                    if frequency > 0:
                        trial_entropy, max_frequency = (
                            trial_entropy - frequency * np.log(frequency),
                            max(max_frequency, frequency),
                        )
                        outcome_counts[outcome] = 0
                entropy[block, trial, agent], max_probability[block, trial, agent] = (
                    trial_entropy,
                    max_frequency,
                )
