"""Zhu et al. (2023), Figure 4B: under a fixed budget, stronger evidence gets less weight."""

import matplotlib.pyplot as plt
import numpy as np
from _output import save_figure, save_table

import boundedbayes as bb

blocks = [
    {"bags": {"A": {"red": ratio, "blue": 1}, "B": {"red": 1, "blue": ratio}}}
    for ratio in np.exp(np.arange(1, 81) / 20).tolist()
]
scenario = {
    "task": {"kind": "bookbag", "blocks": blocks, "script": [["red"]]},
    "population": [
        {"cohort": "budget: 0.1", "size": 1, "budget": 0.1},
        {"cohort": "lam: 0.1", "size": 1, "lam": 0.1},
    ],
}
alpha = bb.run(scenario, seed=1).trials.pivot(index="llr", columns="cohort", values="alpha")

figure, ax = plt.subplots()
ax.plot(alpha["budget: 0.1"], label="budget: 0.1, the rule of Figure 4B")
ax.plot(alpha["lam: 0.1"], "--", label="lam: 0.1, for comparison")
ax.set(xlabel="Information gain, |log likelihood ratio| (nats)", ylabel="Weight on likelihood, α")
ax.set(xlim=(0, 4), ylim=(0, 1.05))
ax.legend(loc="lower left")
save_figure(figure, "zhu-figure-4b")
save_table(alpha.iloc[9::10].reset_index(), "zhu-figure-4b", "α for one update from a flat prior.")
