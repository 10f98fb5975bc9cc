"""A limitation: at a fixed likelihood ratio, α varies with sample size in people, not the model.

Data: Griffin & Tversky (1992), Cognitive Psychology 24, Table 1. A coin is biased 3/5 towards heads
or towards tails, with equal prior; people see a whole sample and judge P(heads bias).
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _output import save_figure, save_table

import boundedbayes as bb

table = pd.DataFrame(
    {
        "heads": [2, 3, 3, 4, 5, 5, 6, 7, 9, 10, 11, 19],
        "tails": [1, 0, 2, 1, 0, 4, 3, 2, 8, 7, 6, 14],
        "median %": [63, 85, 60, 80, 92.5, 55, 66.9, 77, 54.5, 59.5, 64.5, 60],
    }
)
head_excess, sample_size = table["heads"] - table["tails"], table["heads"] + table["tails"]
reports = pd.DataFrame(
    {
        "participant": "median",
        "llr": head_excess * np.log(3 / 2),
        "prior": 50,
        "report": table["median %"],
    }
)
alpha = bb.regress(reports).alpha
table["α, people"] = np.log(reports["report"] / (100 - reports["report"])) / reports["llr"]

task = {
    "kind": "bookbag",
    "bags": {"heads bias": {"heads": 3, "tails": 2}, "tails bias": {"heads": 2, "tails": 3}},
    "blocks": [
        {"script": [["heads"] * heads + ["tails"] * tails]}
        for heads, tails in zip(table["heads"], table["tails"], strict=True)
    ],
}
for column, rule in {"α, lam": {"lam": 1 / alpha - 1}, "α, budget": {"budget": 0.1}}.items():
    scenario = {"task": task, "population": [{"cohort": "model", "size": 1, **rule}]}
    table[column] = bb.run(scenario, seed=1).trials["alpha"]

figure, axes = plt.subplots(1, 3, figsize=(8, 3.3), sharex=True, sharey=True)
for ax, (difference, rows) in zip(
    axes, table.assign(size=sample_size).groupby(head_excess), strict=True
):
    ax.plot("size", "α, people", "o-", data=rows, label="people (median)")
    ax.plot("size", "α, lam", "--", data=rows, label=f"lam, fitted (α = {alpha:.2f})")
    ax.plot("size", "α, budget", ":", color="0.2", data=rows, label="budget: 0.1")
    ax.set(title=f"Heads − tails = {difference}", xlabel="Sample size", xscale="log")
    ax.set_xticks([3, 5, 9, 17, 33], ["3", "5", "9", "17", "33"])
    ax.minorticks_off()
axes[0].set(ylabel="Weight on likelihood, α", ylim=(0, 1.5))
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
save_figure(figure, "griffin-tversky")
save_table(
    table.astype({"median %": str}),
    "griffin-tversky",
    f"Griffin & Tversky (1992), Table 1, and the α of each judgment. Overall, α = {alpha:.4f}.",
)
