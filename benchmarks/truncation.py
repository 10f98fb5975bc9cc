"""The error of `enumerate` against a much finer enumeration. Needs 1.5 GB and 1 to 2 minutes."""

from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Bools
from boundedbayes._core.errors import InputError
from boundedbayes.inference.concepts.base import Examples
from boundedbayes.inference.enumeration.belief_state import EnumeratedBeliefState
from boundedbayes.inference.enumeration.refinement import UPDATED_ONLY, summarize_posterior
from boundedbayes.lot import FILTERS, Grammar
from boundedbayes.lot.tables import TruthTables
from boundedbayes.rules.bound_rule import Tempering

TRIAL_COUNT = 5


class Case(NamedTuple):
    name: str
    block_count: int
    feature_counts: tuple[int, ...] = (1, 2, 3, 4)  # cycled over blocks
    error_rate: float = 0.0
    noise: float = 0.01
    change_trial: int | None = None  # the index of the first trial of a second concept


class BlockResult(NamedTuple):
    distances: list[float]  # each trial's total variation from the reference predictive
    refined_update_count: float


CASES = [
    Case("1–4 features", 200),
    Case("4 features", 200, feature_counts=(4,)),
    Case("6 features", 100, feature_counts=(6,)),
    Case("20% wrong labels, `noise` 0.2", 100, error_rate=0.2, noise=0.2),
    Case("10% wrong labels", 40, error_rate=0.1),
    Case("20% wrong labels", 40, error_rate=0.2),
    Case("A new concept on trial 3", 40, change_trial=2),
]
rng = np.random.default_rng(1)


def sample_formula(feature_count: int) -> Bools:
    if feature_count == 1:
        return rng.choice(FILTERS.value_matrix) ^ (rng.random() < 0.25)
    left_count = int(rng.integers(1, feature_count))
    operator = np.logical_and if rng.random() < 0.5 else np.logical_or
    return operator(sample_formula(left_count), sample_formula(feature_count - left_count))


def sample_concept(feature_count: int) -> Bools:
    """The truth table of a random formula that is true of 15% to 85% of the stimulus types."""
    while True:
        truth = sample_formula(feature_count)
        if 0.15 < truth.mean() < 0.85:
            return truth


def run_block(reference: TruthTables, case: Case, feature_count: int) -> BlockResult:
    belief = EnumeratedBeliefState(reference.grammar, case.noise, 1)
    truth = sample_concept(feature_count)
    stimuli = FILTERS.kinds(rng.integers(len(FILTERS.items), size=(TRIAL_COUNT + 1, 1, 8)))
    evidence, label_log_odds = np.zeros(FILTERS.stimulus_type_count), np.log(1 / case.noise - 1)
    distances = []
    for trial in range(TRIAL_COUNT):
        if trial == case.change_trial:
            truth = sample_concept(feature_count)
        example_types, test_types = stimuli[trial], stimuli[trial + 1]
        labels = truth[example_types] ^ (rng.random(example_types.shape) < case.error_rate)
        belief.prepare_trial(
            trial, Examples(np.zeros(1, np.int32), example_types, labels), test_types
        )
        belief.update_beliefs(slice(1), Tempering(np.ones(1), False, None))

        np.add.at(evidence, example_types, np.where(labels, label_log_odds, -label_log_odds))
        hypotheses = reference.prune_hypotheses(
            evidence * UPDATED_ONLY, test_types[0], min_weight=1e-8
        )
        reference.add_pairs(hypotheses, cutoff_ratio=1e-3)
        expected = summarize_posterior(hypotheses).predictive
        distances.append(abs(expected - belief.compute_predictive(slice(1))).sum() / 2)
    return BlockResult(distances, belief.get_diagnostics()["refined_updates"])


def main() -> None:
    reference = TruthTables(Grammar(), cutoff=1e-12, max_pairs=1e8)
    print("| Case | Blocks | Refused | Trials refined | Median | 95th percentile | Worst |")
    print("|---" * 7 + "|")
    for case in CASES:
        results = []
        for block in range(case.block_count):
            feature_count = case.feature_counts[block % len(case.feature_counts)]
            try:
                results.append(run_block(reference, case, feature_count))
            except InputError:
                continue
        percentiles = np.percentile([result.distances for result in results], [50, 95, 100])
        distance_columns = " | ".join(f"{distance:.4f}" for distance in percentiles)
        refined_share = np.mean([result.refined_update_count for result in results]) / TRIAL_COUNT
        print(
            f"| {case.name} | {case.block_count} | {case.block_count - len(results)} "
            f"| {refined_share:.0%} | {distance_columns} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
