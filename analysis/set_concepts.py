"""Which learner predicts people's judgments of concepts that it was not fitted to?

    python analysis/set_concepts.py FILE [CANDIDATE ...]

FILE holds the Boolean concepts of Piantadosi, Tenenbaum & Goodman (2016), Psychological Review 123,
from github.com/piantado/Fleet, as counts: block (the concept), trial, shape, color, size, label,
yes and no. All candidates take several minutes; give their numbers to print only some.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _output import save_figure, save_table

import boundedbayes as bb

FOLD_COUNT = 3
POOLED_LEARNER = {"lam": "free", "lapse": "free", "lapse_yes": "free"}
FORGETTING = {"forgetting": "free"}
VARYING_LEARNER = {"lam": {"value": "free", "spread": "free"}, "lapse": "free"}
FREE_WEIGHTS = dict.fromkeys(["and", "or", "not", "color", "size"], "free")
DNF = {"form": "dnf"}
SIX_OPERATORS = {
    "operators": ["and", "or", "not", "xor", "implies", "iff"],
    "weights": {"feature": 9},
}
RARE_CONSTANTS = {"everything": 0.05, "nothing": 0.05}
WEIGHTED_DNF = DNF | {"weights": FREE_WEIGHTS | RARE_CONSTANTS}
WEIGHTED_SIX_OPERATORS = SIX_OPERATORS | {
    "weights": SIX_OPERATORS["weights"]
    | dict.fromkeys([*SIX_OPERATORS["operators"], "color", "size"], "free")
}
CANDIDATES = {
    "and, or, not": ({}, POOLED_LEARNER),
    "and, or, not; forgetting": ({}, POOLED_LEARNER | FORGETTING),
    "and, or, not; spread": ({}, VARYING_LEARNER),
    "and, or, not; weights": ({"weights": FREE_WEIGHTS}, POOLED_LEARNER),
    "six operators": (SIX_OPERATORS, POOLED_LEARNER),
    "six operators; spread": (SIX_OPERATORS, VARYING_LEARNER),
    "DNF": (DNF, POOLED_LEARNER),
    "DNF; spread": (DNF, VARYING_LEARNER),
    "DNF; spread, forgetting": (DNF, VARYING_LEARNER | FORGETTING),
    "DNF; weights": (WEIGHTED_DNF, POOLED_LEARNER),
    "DNF; weights, spread": (WEIGHTED_DNF, VARYING_LEARNER),
    "six operators; weights, spread": (WEIGHTED_SIX_OPERATORS, VARYING_LEARNER),
}

if len(sys.argv) < 2:
    print(f"Skipped, as no data file was given.\n{__doc__}")
    sys.exit()
data = pd.read_csv(sys.argv[1])
observed = data["yes"] / (data["yes"] + data["no"])
fold = pd.factorize(data["block"], sort=True)[0] % FOLD_COUNT


def compute_r_squared(p_yes):
    return 1 - np.mean((p_yes - observed) ** 2) / np.var(observed)


def cross_validate(grammar, learner):
    """Each row's p_yes from a fit to the other folds' concepts, and those fits."""
    overrides = {"task.grammar": grammar, "population": [{"size": 1, **learner}]}
    scenario = bb.load_scenario("set_concepts", overrides=overrides)
    p_yes, fits = np.empty(len(data)), []
    for fold_index in range(FOLD_COUNT):
        fits.append(bb.fit(scenario, data[fold != fold_index]))
        p_yes[fold == fold_index] = fits[-1].predict(data[fold == fold_index])["p_yes"]
        scenario = fits[-1].scenario  # only the initial values of the next fit
    return p_yes, fits


selected_numbers = [int(candidate_number) for candidate_number in sys.argv[2:]]
rows, predictions = [], {}
for candidate_number, (name, candidate) in enumerate(CANDIDATES.items(), 1):
    if selected_numbers and candidate_number not in selected_numbers:
        continue
    row = {
        "": candidate_number,
        "candidate": name,
        "free": "",
        "R²": "",
        "log-likelihood": "",
        "note": "",
    }
    try:
        p_yes, fits = cross_validate(*candidate)
    except bb.InputError as error:
        row["note"] = f"refused: {str(error).split(':')[0]}"
    else:
        predictions[name] = p_yes
        log_likelihood = data["yes"] @ np.log(p_yes) + data["no"] @ np.log1p(-p_yes)
        row |= {
            "free": fits[0].parameters,
            "R²": compute_r_squared(p_yes),
            "log-likelihood": f"{log_likelihood:,.0f}",
        }
        if any("weights are at a bound" in text for fit in fits for text in fit.warnings):
            row["note"] = "grammar at its size limit"
    rows.append(row)
    print(*row.values(), sep="  ", flush=True)
if selected_numbers:
    sys.exit()

save_table(
    pd.DataFrame(rows),
    "set-concepts",
    f"Predictions for held-out concepts ({FOLD_COUNT} folds) of Piantadosi et al. (2016).",
)
best_candidate = max(predictions, key=lambda name: compute_r_squared(predictions[name]))
figure, axes = plt.subplots(1, 2, figsize=(7.4, 3.8), sharex=True, sharey=True)
for ax, name in zip(axes, [next(iter(predictions)), best_candidate], strict=True):
    ax.scatter(predictions[name], observed, s=5, alpha=0.3, linewidths=0)
    ax.axline((0, 0), slope=1, color="0.4", linewidth=0.8)
    ax.set(
        title=f"{name}\nR² = {compute_r_squared(predictions[name]):.3f}", xlabel="Held-out p_yes"
    )
axes[0].set(ylabel="Proportion of people saying yes")
save_figure(figure, "set-concepts")
