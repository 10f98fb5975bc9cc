"""Enumeration in NumPy, over a given list of truth tables and their prior masses.

Each sequence of stimuli costs one scan per trial, which sums the prior into W[errors, outcome].
An agent's predictive is then Σ_k W[k] · r^k. With its own stimuli, each agent needs its own scan.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.peers.jobs import CONCEPT_MEASURES, ConceptJob, build_trial_table

AGENT_CHUNK_SIZE = 256
HYPOTHESIS_CHUNK_SIZE = 1 << 16


class HypothesisTable:
    def __init__(self, masks: np.ndarray, mass: np.ndarray, type_count: int):
        """In NumPy, one byte per stimulus type and table is faster than bit masks."""
        bits = np.unpackbits(masks.view(np.uint8).T, axis=0, count=type_count, bitorder="little")
        self.outputs, self.mass = np.ascontiguousarray(bits), mass

    def compute_error_histograms(
        self, shown_types: np.ndarray, labels: np.ndarray, test_types: np.ndarray
    ) -> np.ndarray:
        """W after each trial, as (trials, errors, outcomes)."""
        histograms = np.zeros((len(shown_types), (shown_types.size + 1) * 256))
        for start in range(0, len(self.mass), HYPOTHESIS_CHUNK_SIZE):
            outputs = self.outputs[:, start : start + HYPOTHESIS_CHUNK_SIZE]
            mass = self.mass[start : start + HYPOTHESIS_CHUNK_SIZE]
            error_counts = np.zeros(len(mass), np.uint8)
            for trial, histogram in enumerate(histograms):
                error_counts += np.uint8(labels[trial].sum())
                for stimulus_type, label in zip(shown_types[trial], labels[trial], strict=True):
                    (np.subtract if label else np.add)(
                        error_counts, outputs[stimulus_type], out=error_counts
                    )
                outcome = np.zeros_like(error_counts)
                for stimulus_type in test_types[trial, ::-1]:
                    outcome += outcome
                    outcome += outputs[stimulus_type]
                histogram += np.bincount(
                    error_counts * np.uint16(256) + outcome, mass, len(histogram)
                )
        return histograms.reshape(len(shown_types), -1, 256)


def run_job(job: ConceptJob, hypotheses: HypothesisTable):
    out, histogram_cache = job.allocate_output(), {}
    for block, sequences in enumerate(job.sequence_indices):
        for sequence_index, agent_indices in _group_agents_by_sequence(sequences):
            if sequence_index not in histogram_cache:
                histograms = hypotheses.compute_error_histograms(
                    job.shown_types[sequence_index],
                    job.labels[sequence_index],
                    job.test_types[sequence_index],
                )
                histogram_cache[sequence_index] = [_trim_histogram(trial) for trial in histograms]
            for start in range(0, len(agent_indices), AGENT_CHUNK_SIZE):
                rows = agent_indices[start : start + AGENT_CHUNK_SIZE]
                powers = np.exp(
                    np.arange(job.shown_types[0].size + 1)[:, None] * -job.label_log_odds[rows]
                )
                for trial, (outcome_mass, error_mass) in enumerate(histogram_cache[sequence_index]):
                    weights = powers[: len(error_mass)]
                    predictive = outcome_mass @ (weights / (error_mass @ weights))
                    entropy = -np.einsum("oa,oa->a", predictive, np.log(predictive))
                    out[0, block, trial, rows] = entropy
                    out[1, block, trial, rows] = predictive.max(axis=0)
    return build_trial_table(CONCEPT_MEASURES, out)


def _group_agents_by_sequence(sequences: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(sequences, kind="stable")
    for agent_indices in np.split(order, np.flatnonzero(np.diff(sequences[order])) + 1):
        yield sequences[agent_indices[0]], agent_indices


def _trim_histogram(histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W as (outcomes, errors) without zero-mass margins, and the mass at each error count."""
    histograms = histograms[
        : np.flatnonzero(histograms.any(axis=1))[-1] + 1, histograms.any(axis=0)
    ]
    return np.ascontiguousarray(histograms.T), histograms.sum(axis=1)
