"""A simulated study of reports, saved on any scale and in any supported layout."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import boundedbayes as bb

BLOCKS = [{"prior": {"A": prior, "B": 1 - prior}} for prior in (0.5, 0.5, 0.7, 0.3)]
ENCODINGS = ("2 decimals", "3 decimals", "percent", "1 to k", "1 to k, stated")
PRIOR_LAYOUTS = ("first trial", "filled down", "previous report", "trial 0")
FILE_LAYOUTS = ("comma", "semicolon", "utf-16", "workbook", "parquet", "directory", "wide")


class PropertyOutcome(NamedTuple):
    """One fit of a saved study. Either `z_score` or `refusal` is None."""

    description: str
    z_score: float | None
    refusal: str | None


def create_study(size=60, trials=6, seed=1, blocks=BLOCKS, **learner):
    task = {"kind": "bookbag", "trials": trials, "blocks": blocks}
    return {"seed": seed, "task": task, "population": [{"size": size, **learner}]}


def simulate_reports(**settings):
    """Exact reports, with `prior` on each block's first trial only."""
    trials = bb.run(create_study(**settings)).trials
    table = trials[["agent", "block", "trial", "llr", "prior", "report"]]
    return table.assign(prior=table["prior"].where(table["trial"] == 1))


def round_to_points(probabilities, point_count):
    return (probabilities * (point_count - 1)).round() / (point_count - 1)


def fit_lam(data, **options):
    """The row of λ in a fit that frees both kinds of noise."""
    return bb.fit(create_study(lam="free"), data, **options).estimates.loc["lam"]


def encode_probabilities(probabilities, encoding, point_count):
    points = round_to_points(probabilities, point_count)
    if encoding.startswith("1 to k"):
        return (1 + points * (point_count - 1)).round()
    return (100 * points).round() if encoding == "percent" else points.round(int(encoding[0]))


def arrange_priors(table, layout, unit):
    if layout == "trial 0":
        return table.drop(columns="prior")
    priors = unit * table["prior"]
    if layout == "previous report":
        return table.assign(prior=priors.fillna(table.groupby("agent")["report"].shift()))
    return table.assign(prior=priors.ffill() if layout == "filled down" else priors)


def save_table(table, layout, directory):
    """Returns the path, and the `columns` that reading it needs."""
    path, columns = directory / "study.csv", None
    if layout == "workbook":
        table.to_excel(path := directory / "study.xlsx", index=False)
    elif layout == "parquet":
        table.to_parquet(path := directory / "study.parquet")
    elif layout == "directory":
        (path := directory / "study").mkdir()
        for agent, rows in table.groupby("agent"):
            rows.drop(columns="agent").to_csv(path / f"p{agent}.csv", index=False)
    elif layout == "wide":
        wide = table.set_index(["agent", "block", "trial"]).unstack(["block", "trial"])
        wide.columns = [f"urn{block}.{trial}.{name}" for name, block, trial in wide.columns]
        wide.to_csv(path)
        names = table.columns.drop(["agent", "block", "trial"])
        columns = {name: f"urn{{block}}.{{trial}}.{name}" for name in names}
    else:
        options = {
            "comma": {},
            "semicolon": {"sep": ";", "decimal": ",", "encoding": "cp1252"},
            "utf-16": {"sep": "\t", "encoding": "utf-16"},
        }
        table.to_csv(path, index=False, **options[layout])
    return path, columns


def fit_random_study(seed, directory):
    """Simulate, save and fit a study whose λ, noise, scale and layout are drawn from `seed`."""
    rng = np.random.default_rng(seed)
    lam = float(rng.choice([0.3, 1, 2]))
    noise_name = str(rng.choice(["report_noise", "update_noise"]))
    point_count = int(rng.integers(3, rng.choice([12, 102])))
    encoding, prior_layout, file_layout = (
        str(rng.choice(options)) for options in (ENCODINGS, PRIOR_LAYOUTS, FILE_LAYOUTS)
    )
    is_rating = encoding.startswith("1 to k")
    if is_rating and prior_layout == "previous report":
        prior_layout = "first trial"  # a starting prior of 0.3 is not a point of the scale
    blocks = BLOCKS[:2] * 2 if prior_layout == "trial 0" else BLOCKS
    table = simulate_reports(size=30, seed=seed, blocks=blocks, lam=lam, **{noise_name: 0.5})
    if prior_layout == "trial 0":
        baseline = table[table["trial"] == 1].assign(trial=0, llr=np.nan)
        noise = rng.normal(0, 0.5 * (noise_name == "report_noise"), len(baseline))
        baseline["report"] = 1 / (1 + np.exp(-noise))
        table = pd.concat([baseline, table], ignore_index=True)
    table["report"] = encode_probabilities(table["report"], encoding, point_count)
    table = arrange_priors(table, prior_layout, 100 if encoding == "percent" else 1)
    path, columns = save_table(table.sample(frac=1, random_state=rng), file_layout, directory)
    scale = (1, point_count) if encoding.endswith("stated") else None
    description = (
        f"seed {seed}: λ={lam}, {noise_name}, {point_count} points, {encoding}, {prior_layout}, "
        f"{file_layout}"
    )
    try:
        estimate = fit_lam(path, columns=columns, scale=scale)
    except bb.InputError as error:
        return PropertyOutcome(description, None, str(error))
    return PropertyOutcome(description, (estimate["estimate"] - lam) / estimate["se"], None)
