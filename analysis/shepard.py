"""Shepard's six types: simulated error curves beside people's, under three grammars.

Data: Nosofsky, Gluck, Palmeri, McKinley & Glauthier (1994), Memory & Cognition 22, Table 1, as
given in the R package catlearn. For each grammar, λ is fitted to that table by least squares:
first one value for everyone, and then a median and a spread.
"""

from itertools import product
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _output import save_figure, save_table

import boundedbayes as bb

ERRORS_PER_THOUSAND = {
    "I": "211  25   3   0   0   0   0   0   0   0   0   0   0   0   0   0",
    "II": "378 156  83  56  31  27  28  16  16   8   0   2   5   3   2   0",
    "III": "459 286 223 145  81  78  63  33  23  16  19   9   8  13   9  13",
    "IV": "422 295 222 172 148 109  89  63  25  31  19  25   5   0   0   0",
    "V": "472 331 230 139 106  81  67  78  48  45  50  36  31  27  16  14",
    "VI": "498 341 284 245 217 192 192 177 172 128 139 117 103  98 106 106",
}
GRAMMARS = {
    "and, or, not": {},
    "DNF": {"form": "dnf"},
    "with xor": {"operators": ["and", "or", "not", "xor"], "weights": {"feature": 3}},
}
LOG_LAMBDAS = np.linspace(-3, 7.5, 36)  # one agent at each, with its own order of items

human_errors = pd.DataFrame(
    {concept_type: row.split() for concept_type, row in ERRORS_PER_THOUSAND.items()}, range(1, 17)
)
human_errors = human_errors.astype(float) / 1000


class Mixture(NamedTuple):
    rmse: float
    median_lam: float
    spread: float
    curves: np.ndarray


def simulate_error_curves(grammar):
    """The probability of an error, as (agents, blocks of 16 trials, types)."""
    cohort = {"table": {"cost": np.exp(LOG_LAMBDAS).tolist()}, "lam": {"column": "cost"}}
    overrides = {"task.grammar": grammar, "population": [cohort]}
    trials = bb.run(bb.load_scenario("shepard", overrides=overrides)).trials
    trials = trials.sort_values(["agent", "trial", "block"])
    response_probability = trials["response_probability"]
    errors = np.where(trials["correct"], 1 - response_probability, response_probability)
    return errors.reshape(len(LOG_LAMBDAS), 16, 16, 6).mean(axis=2)


def fit_mixture(errors, spreads):
    """The log-normal distribution of λ whose mean curves are closest to the human ones."""
    candidates = []
    for log_median, spread in product(LOG_LAMBDAS[5:-5], spreads):
        weights = np.exp(-0.5 * ((LOG_LAMBDAS - log_median) / max(spread, 1e-9)) ** 2)
        mean_curves = np.average(errors, axis=0, weights=weights)
        rmse = np.sqrt(np.mean((mean_curves - human_errors.to_numpy()) ** 2))
        candidates.append(Mixture(rmse, np.exp(log_median), spread, mean_curves))
    return min(candidates, key=lambda candidate: candidate.rmse)


curves = {"People": human_errors}
rows = [{"learner": "People", "λ": "", "spread": "", "RMSE": "", **human_errors.mean()}]
for name, grammar in GRAMMARS.items():
    errors = simulate_error_curves(grammar)
    for spreads in [0], np.arange(0.3, 2.6, 0.1):
        rmse, lam, spread, mean_curves = fit_mixture(errors, spreads)
        mean_curves = pd.DataFrame(mean_curves, human_errors.index, human_errors.columns)
        fitted = {"λ": f"{lam:.1f}", "spread": f"{spread:.1f}", "RMSE": rmse}
        rows.append({"learner": name, **fitted, **mean_curves.mean()})
    curves[f"Simulated: {name}\nλ = {lam:.1f}, spread {spread:.1f}"] = mean_curves

figure, axes = plt.subplots(1, 4, figsize=(10, 3.3), sharex=True, sharey=True)
for ax, (title, errors) in zip(axes, curves.items(), strict=True):
    for concept_type, marker in zip(human_errors, "os^vDx", strict=True):
        ax.plot(errors[concept_type], marker=marker, markersize=3, label=concept_type)
    ax.set(title=title, xlabel="Block of 16 trials", xticks=[1, 4, 8, 12, 16])
axes[0].set(ylabel="Probability of error")
figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", title="Type")
save_figure(figure, "shepard")
save_table(
    pd.DataFrame(rows),
    "shepard",
    "Mean error over 16 blocks by type: people (Nosofsky et al. 1994), and simulated learners "
    "whose λ and spread were fitted to them. RMSE is over the 96 cells.",
)
