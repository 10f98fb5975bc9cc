"""Generators of extreme and corrupt scenarios, and assertions on their outcomes."""

import numpy as np
import pandas as pd

import boundedbayes as bb
from boundedbayes.config import serialization, yaml_parser
from boundedbayes.responses.measures import MEASURES
from boundedbayes.scenario import bundled

TINY, HUGE = 1e-300, 1e299
UNBOUNDED_VALUES, BOUNDED_VALUES = [0, 5e-324, TINY, 1e-9, 1, 1e9, HUGE], [0, TINY, 0.5, 1, 30, 1e6]
PROBABILITIES = [0, TINY, 0.5, 1 - 1e-16, 1]
EXTREME_VALUES = {
    "lam": UNBOUNDED_VALUES,
    "budget": UNBOUNDED_VALUES,
    "alpha": BOUNDED_VALUES,
    "beta": BOUNDED_VALUES,
    "forgetting": PROBABILITIES,
    "update_noise": BOUNDED_VALUES,
    "report_noise": BOUNDED_VALUES,
    "report_gain": [1e-6, 1, 1e6],
    "samples": [1, 1.5, 300],
    "lapse": PROBABILITIES,
    "lapse_yes": PROBABILITIES,
    "confidence_bias": [-100, 0, 100],
    "confidence_noise": BOUNDED_VALUES,
    "stop_at": [0, 60, 100],
    "trust": [1e-6, 0.5, 1 - 1e-6],
}
INVALID_VALUES = [
    *[None, True, -1, 0, 1, 2, 1.5, 10**30, 10**400, TINY, HUGE, float("nan"), float("inf")],
    *["", " ", "free", "*", "\0", "\ud800", "a\nb", "$\\x{$", "_a", "λ" * 300, "(not red)", "A"],
    *[[], {}, [None], [[]], [1, 2], ["a", "a"], {"a": 1}, {1: 2}, {None: None}, {"free": 1}],
]
NULLABLE_COLUMNS = {"age"}
UNBOUNDED_COLUMNS = {"llr", "report_log_odds", "prior_log_odds"}


def sample_settings(rng, options, probability=0.25):
    """Include each key of `options` with `probability`, with one of its values at random."""
    return {
        key: rng.choice(values) for key, values in options.items() if rng.random() < probability
    }


def sample_parameter_form(rng, values):
    low, high = sorted([rng.choice(values), rng.choice(values)])
    width = rng.choice([TINY, 1, 1e3, HUGE])
    coefficients = {
        "intercept": rng.choice([-HUGE, 0, HUGE]),
        "slope": rng.choice([-HUGE, 0.1, HUGE]),
    }
    forms = [
        {"value": low, "spread": width},
        {"uniform": [low, high]},
        {"choice": [low, high]},
        {"by_age": {0: low, rng.choice([TINY, 8, HUGE]): high}},
        {"log_linear": coefficients | {"at_age": rng.choice([0, HUGE])}},
        {rng.choice(["normal", "lognormal", "gamma", "beta"]): [high, width]},
    ]
    return rng.choice(forms) if rng.random() < 0.3 else rng.choice(values)


def sample_parameters(rng, names, probability=0.2):
    return {
        name: sample_parameter_form(rng, EXTREME_VALUES[name])
        for name in names
        if rng.random() < probability
    }


def sample_bookbag_task(rng):
    names, colors = "ABC"[: rng.choice([2, 2, 3])], ["red", "blue", "grey"][: rng.randint(1, 3)]
    weights = [0, 5e-324, TINY, 1, 1, 3, 1e100]

    def sample_counts(keys):
        return {key: rng.choice(weights) for key in keys} | {rng.choice(keys): rng.choice([1, 7])}

    task = {"kind": "bookbag", "bags": {name: sample_counts(colors) for name in names}}
    task |= sample_settings(
        rng, {"prior": [sample_counts(names)], "truth": names, "chips_per_trial": [2, 10_000]}
    )
    if rng.random() < 0.2:
        task["script"] = [rng.choices(colors, k=rng.randint(0, 3)) for _ in range(3)]
    else:
        task["trials"] = rng.choice([1, 3, 70])
    noise_parameters = ["update_noise", "report_noise", "report_gain"] if len(names) == 2 else []
    return task, [["lam"], ["budget"], ["alpha", "beta"]], noise_parameters


def sample_concept_task(rng):
    features = rng.choice(
        [
            {"colour": ["red"]},
            {"colour": ["red", "blue"]},
            {"colour": ["red", "blue", "grey"], "size": ["big", "small"]},
        ]
    )
    concepts = rng.sample(["red", "everything", "nothing", "(not red)"], rng.randint(1, 2))
    task = {"kind": "concept", "features": features, "concepts": concepts}
    task["trials"] = rng.choice([1, 3])
    weights = sample_settings(
        rng, {"feature": [2, HUGE], "not": [0, TINY], "red": [0, TINY, HUGE], "nothing": [0, HUGE]}
    )
    grammar = sample_settings(rng, {"form": ["dnf"], "operators": [[], ["xor"], ["not"]]}, 0.15)
    options = {
        "noise": [0, 5e-324, TINY, 0.5 - 1e-16],
        "label_errors": PROBABILITIES,
        "protocol": ["feedback"],
        "group_size": [1, 12],
        "examples_per_trial": [1, 500],
        "sampling": ["shuffled"],
        "grammar": [grammar | {"weights": weights}],
    }
    task |= sample_settings(rng, options)
    if rng.random() < 0.1:
        task |= {"stacked": True, "blocks": 2, "stacked_pairs": rng.choice([1, 30])}
    return task, [["lam"], ["budget"], ["alpha"]], ["lapse_yes"] if "protocol" in task else []


def sample_extreme_scenario(rng):
    """A small scenario with numbers at the ends of their ranges. Most are valid."""
    task, rules, task_parameters = rng.choice([sample_bookbag_task, sample_concept_task])(rng)
    task = sample_settings(rng, {"blocks": [2], "stimuli": ["own", "shared"]}, 0.5) | task
    rule, common_parameters = rng.choice(rules), ["forgetting", "samples", "lapse", "stop_at"]
    names = [*task_parameters, *common_parameters, "confidence_bias", "confidence_noise"]
    cohort = {
        "size": rng.choice([1, 2, 3, 65]),
        "age": sample_parameter_form(rng, [0, TINY, 8, 200]),
    }
    cohort |= sample_parameters(rng, rule, 0.8) | sample_parameters(rng, names)
    cohort |= sample_settings(rng, {"response": ["best"], "confidence": MEASURES})
    if task["kind"] == "concept":
        particle_settings = [{"particles": p, "moves": m} for p in (1, 2, 1100) for m in (0, 3)]
        rater_settings = [
            {"noise": 0, "trust": 1 - 1e-16},
            {"noise": 0.49, "inference": particle_settings[1]},
        ]
        cohort |= sample_settings(rng, {"inference": particle_settings}, 0.5) | sample_settings(
            rng, {"rater": rater_settings}, 0.1
        )
    event_parameter = rng.choice([*rule, *common_parameters])
    events = [
        {"set": sample_parameters(rng, [event_parameter], 1)},
        {"multiply": {event_parameter: rng.choice(UNBOUNDED_VALUES)}},
        {"bag": "other"} if task["kind"] == "bookbag" else {"concept": "(not red)"},
    ]
    networks = [{"generator": "complete"}, {"generator": "line", "degree": 1}, {"edges": []}]
    design = {
        "events": [[rng.choice(events) | {"trial": rng.choice([1, 2]), "fraction": 0.7}]],
        "conditions": [["a", "b", "c"], {"a": {}, "b": {"set": sample_parameters(rng, rule, 1)}}],
        "waves": [{"years": [0, 200], "attrition": rng.choice(PROBABILITIES)}],
        "network": [rng.choice(networks) | sample_settings(rng, {"update": ["sequential"]}, 0.5)],
    }
    scenario = sample_settings(rng, design, 0.2)
    if "conditions" in scenario:
        scenario |= sample_settings(rng, {"assignment": ["split"]}, 0.5)
    if "network" in scenario:
        cohort |= sample_parameters(rng, ["trust"], 0.7)
    return {"seed": rng.choice([0, 1, 2**70]), "task": task, "population": [cohort]} | scenario


def sample_bundled_scenario(rng):
    """A bundled scenario as plain data, with few agents."""
    path = rng.choice(list(bundled().values()))
    data = yaml_parser.parse_yaml(path.read_bytes(), path.name)
    for cohort in data["population"]:
        cohort["size"] = 5
    return data


def sample_invalid_overrides(rng, data):
    """Invalid values for one or two keys of `data`, at any depth, in the form of `--set`."""
    key_paths = [location for location, _ in serialization.iterate_leaves(data)]
    selected_paths = [rng.choice(key_paths) for _ in range(rng.randint(1, 2))]
    keys = [
        [*key_path[: rng.randint(2, 6)], *rng.choice([(), (), (), ["0"]])]
        for key_path in selected_paths
    ]
    return {".".join(map(str, key)): rng.choice(INVALID_VALUES) for key in keys}


def sample_corrupt_yaml(rng):
    content = bytearray(rng.choice(list(bundled().values())).read_bytes())
    tokens = b"[ ] { } : , - ? # &a *a <<: ! !!set !!binary !!int !!float !!timestamp !!bool | > "
    tokens += b"' \" % --- ~ .nan .inf 0x 0o 1e999 2001-13-45 _ \xff \x00 \xef\xbb\xbf"
    for _ in range(rng.randint(1, 3)):
        value_offsets = [i + 2 for i, byte in enumerate(content) if byte == ord(":")]
        start = rng.choice([rng.randrange(len(content)), rng.choice(value_offsets or [0])])
        token = rng.choice([*tokens.split(), b"\n", b"\t", b""]) + rng.choice([b"", b" "])
        content[start : start + rng.choice([0, 0, 1, 8])] = token
    return bytes(content)


def assert_valid_result(result):
    trials = result.trials
    for name in trials.columns.difference(NULLABLE_COLUMNS):
        assert trials[name].notna().all(), f"{name} has a missing value"
        if trials[name].dtype.kind == "f" and name not in UNBOUNDED_COLUMNS:
            assert np.isfinite(trials[name]).all(), f"{name} is infinite"
    upper_bounds = dict.fromkeys(["belief", "report", "max_probability", "response_probability"], 1)
    for name, upper_bound in (
        upper_bounds | {"confidence": 100, "kl": np.inf, "entropy": np.inf}
    ).items():
        assert name not in trials or trials[name].between(0, upper_bound + 1e-9).all(), (
            f"{name} is outside [0, {upper_bound}]"
        )
    assert not np.isinf(result.agents.select_dtypes("number")).any(axis=None), "infinite parameter"


def run_if_valid(source, *, overrides=None, output_directory=None, max_rows=20_000):
    """Load `source` and run it if it has at most `max_rows` rows. Only `InputError` is tolerated.

    With `output_directory`, also save the result and its report, and reload it.
    Return whether the scenario ran.
    """
    try:
        scenario = bb.load_scenario(source, overrides=overrides)
        if bb.check(scenario).rows > max_rows:
            return False
        result = bb.run(scenario, threads=1)
    except bb.InputError:
        return False
    assert_valid_result(result)
    result.summary()
    if output_directory is not None:
        result.save(output_directory, overwrite=True)
        pd.testing.assert_frame_equal(bb.load(output_directory).trials, result.trials)
        assert (
            bb.load_scenario(output_directory / "scenario.yaml").to_yaml()
            == result.scenario.to_yaml()
        )
    return True
