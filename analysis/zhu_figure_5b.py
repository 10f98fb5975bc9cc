"""Zhu et al. (2023), Figure 5B: as λ falls over 8 age groups, updating approaches Bayes's rule."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _output import save_figure, save_table

import boundedbayes as bb

lams = np.linspace(1, 0.1, 8).tolist()
population = [
    {"cohort": f"group {group_number}", "size": 1, "lam": lam}
    for group_number, lam in enumerate(lams, 1)
]
population.append({"cohort": "Bayes", "size": 1})

table = pd.DataFrame({"Age group": range(1, 9), "λ": lams})
figure, ax = plt.subplots()
for bits in (0.8, 1.6):
    bags = {"A": {"red": 2**bits, "blue": 1}, "B": {"red": 1, "blue": 2**bits}}
    task = {"kind": "bookbag", "bags": bags, "script": [["red"]]}
    trials = bb.run({"task": task, "population": population}, seed=1).trials
    *beliefs, bayes_belief = trials.sort_values("agent")["belief"]
    table[f"{bits} bits"] = np.array(beliefs) / bayes_belief
    ax.plot("Age group", f"{bits} bits", "o-", data=table)

ax.axhline(1, color="0.6", lw=1)
ax.set_xticks(table["Age group"], [f"{lam:.2f}" for lam in lams])
ax.set(xlabel="λ, from preschoolers to adults", ylabel="Posterior ÷ Bayes's posterior")
ax.legend(title="Information gain", loc="lower right")
save_figure(figure, "zhu-figure-5b")
save_table(table, "zhu-figure-5b", "The learner's posterior divided by Bayes's, from a flat prior.")
