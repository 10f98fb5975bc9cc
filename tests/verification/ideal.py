"""An ideal learner, in a world that matches its assumptions, is right as often as it says."""

import boundedbayes as bb
from boundedbayes import lot
from verification.inference import random_grammar
from verification.significance import calibration

FEATURES = {"size": ["big", "small"], "colour": ["red", "green", "blue"]}


def bookbag_calibration(rng, size):
    for number in range(3 * size):
        names, colours = "ABCDE"[: [2, 3, 5][number % 3]], ["red", "green", "blue"]

        def counts(keys):
            return {key: int(rng.integers(1, 10)) for key in keys}

        bags = {name: counts(colours[: rng.integers(2, 4)]) for name in names}
        task = {"kind": "bookbag", "bags": bags, "prior": counts(names), "trials": 4}
        task["chips_per_trial"] = int(rng.integers(1, 4))
        yield from _by_trial(rng, f"bags {number}", task, 30_000)


def concept_calibration(rng, size):
    agents, concepts = 3000, 3000
    for number in range(size):
        grammar, noise = random_grammar(rng), rng.uniform(0.05, 0.25)
        prior = lot.Grammar(lot.Domain(FEATURES), **grammar)
        drawn = prior.sample(concepts, seed=int(rng.integers(2**32)))
        task = {"kind": "concept", "features": FEATURES, "grammar": grammar, "group_size": 2}
        task |= {"concepts": list(map(str, drawn)), "blocks": 1, "trials": 3, "stimuli": "own"}
        task |= {"noise": noise, "label_errors": noise}
        # Agents who drew the same concept are alike, which at most multiplies the variance by this.
        inflation = 1 + agents / concepts
        yield from _by_trial(rng, f"grammar {number}", task, agents, inflation=inflation)


def _by_trial(rng, name, task, agents, **options):
    scenario = {"task": task, "population": [{"size": agents}]}
    for trial, rows in bb.run(scenario, seed=int(rng.integers(2**32))).trials.groupby("trial"):
        yield f"{name}, trial {trial}", calibration(rows.confidence / 100, rows.correct, **options)
