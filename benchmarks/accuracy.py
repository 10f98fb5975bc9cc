"""The time to a predictive within 0.01 of the reference, by `enumerate` and by particles."""

import multiprocessing
from collections.abc import Iterator
from functools import partial

import numpy as np

import boundedbayes as bb
from benchmarks.concepts import convert_truth_tables, extract_job
from benchmarks.output import Row, format_duration
from benchmarks.timing import Timer, Timing
from boundedbayes import lot
lazy from boundedbayes.lot.tables import TruthTables

TOLERANCE = 0.01
CONCEPTS = [  # with the number of features in each
    (1, "red"),
    (2, "(or left small)"),
    (3, "(or (and red triangle) left)"),
    (3, "(and (or circle right) (not red))"),
    (4, "(or (and red big) (and circle top))"),
    (4, "(and (or big triangle) (or blue bottom))"),
]
# (particles, moves), tried in order until one is within TOLERANCE.
PARTICLE_SETTINGS = [(1000, 10), (3000, 10), (10_000, 10), (30_000, 30), (100_000, 100)]
REFERENCE_PAIRS = 40_000_000


def make_scenario(concept: str, inference="enumerate") -> dict:
    """One ideal learner. Its stimuli depend on the concept alone."""
    task = {"kind": "concept", "concepts": [concept]}
    return {"seed": 1, "task": task, "population": [{"size": 1, "inference": inference}]}


def compute_predictives(concept: str, inference="enumerate") -> np.ndarray:
    model, predictives = bb.PopulationModel(make_scenario(concept, inference), threads=1), []
    while model.running:
        model.step()
        predictives.append(model.agents[0].predictive())
    return np.array(predictives)


def time_predictives(timer: Timer, concept: str, inference="enumerate") -> Timing:
    compute_predictives(concept, {"particles": 1})  # loads the lazy imports
    return timer.time_once(partial(compute_predictives, concept, inference))


def measure_accuracy(timer: Timer) -> Iterator[Row]:
    grammar, concepts = lot.Grammar(), CONCEPTS[: timer.select_size(len(CONCEPTS), 1)]
    reference = TruthTables(
        grammar, cutoff=1e-30, max_pairs=timer.select_size(REFERENCE_PAIRS, 200_000)
    )
    reference_description = (
        f"{len(reference):,} tables, without {reference.omitted:.1g} of the prior"
    )
    hypotheses = convert_truth_tables(reference)
    del reference
    compute_predictives("everything")  # builds the standard tables
    process_context = multiprocessing.get_context("forkserver")
    process_context.set_forkserver_preload([__name__, "boundedbayes.population.model"])
    for feature_count, concept in concepts:
        job = extract_job(bb.run(make_scenario(concept, {"particles": 1})), 1)
        histograms = hypotheses.compute_error_histograms(
            job.shown_types[0], job.labels[0], job.test_types[0]
        )
        expected = np.exp(-job.label_log_odds * np.arange(histograms.shape[1])) @ histograms
        compute_distance = partial(
            _compute_distance, expected / expected.sum(axis=1, keepdims=True)
        )
        with process_context.Pool(1) as pool:
            cold = pool.apply(time_predictives, (timer, concept))
        warm = time_predictives(timer, concept)
        for particle_count, move_count in PARTICLE_SETTINGS[
            : timer.select_size(len(PARTICLE_SETTINGS), 2)
        ]:
            sampled = time_predictives(
                timer, concept, {"particles": particle_count, "moves": move_count}
            )
            if compute_distance(sampled) <= TOLERANCE:
                break
        yield {
            "Features": str(feature_count),
            "Concept": f"`{concept}`",
            "`enumerate`, cold": _format_outcome(cold, compute_distance(cold)),
            "`enumerate`, warm": _format_outcome(warm, compute_distance(warm)),
            "Particles": _format_outcome(sampled, compute_distance(sampled)),
            "Particles × moves": f"{particle_count:,} × {move_count}",
        }
    yield {"Concept": f"The reference: {reference_description}"}


def _compute_distance(expected: np.ndarray, timing: Timing) -> float:
    """The maximum total variation distance over trials."""
    return abs(timing.value - expected).sum(axis=1).max() / 2


def _format_outcome(timing: Timing, total_variation: float) -> str:
    prefix = "" if total_variation <= TOLERANCE else "**not reached** in "
    return f"{prefix}{format_duration(timing.seconds)} ({total_variation:.4f})"
