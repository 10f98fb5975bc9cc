"""Zhu et al. (2023), Figures 2 and 3: their two meta-analyses, run on simulated studies.

We do not have the studies' own data. Everyone here has λ = 1 (α = 0.5, β = 1) and noisy reports:
round numbers, not a fit. The figures show each method's estimate of those known values.
"""

import matplotlib.pyplot as plt
import pandas as pd
from _output import save_figure, save_table

import boundedbayes as bb

TRUE_VALUES = {"alpha": 0.5, "beta": 1.0}
PUBLISHED = {
    "Figure 2: each report": {"alpha": (0.47, 0.46, 0.48), "beta": (0.90, 0.88, 0.91)},
    "Figure 3: mean reports": {"alpha": (0.33, 0.29, 0.36), "beta": (0.95, 0.90, 1.00)},
}
STUDIES = [
    (majority, participant_count) for majority in (60, 67, 75, 85) for participant_count in (20, 60)
]


def simulate_study(seed, majority, participant_count):
    minority = 100 - majority
    bags = {"A": {"red": majority, "blue": minority}, "B": {"red": minority, "blue": majority}}
    task = {"kind": "bookbag", "bags": bags, "blocks": 4, "trials": 8, "stimuli": "shared"}
    cohort = {"cohort": "adults", "size": participant_count, "lam": 1, "report_noise": 0.3}
    trials = bb.run({"task": task, "population": [cohort]}, seed=seed).trials
    study = f"{majority}:{minority}, {participant_count} people"
    return trials.assign(study=study, participant=study + trials["agent"].astype(str))


reports = pd.concat(simulate_study(seed, *study) for seed, study in enumerate(STUDIES))
measures = ["llr", "report_log_odds", "prior_log_odds"]
means = reports.groupby(["study", "block", "trial"])[measures].mean().reset_index()
samples = [reports, means.assign(participant=means["study"])]

figure, panels = plt.subplots(2, 2, figsize=(8, 5.6), sharex="col", sharey=True)
rows = []
for (method, published), sample, axes in zip(PUBLISHED.items(), samples, panels, strict=True):
    studies = bb.regress(sample, by="study").groups
    for name, symbol, ax in zip(TRUE_VALUES, "αβ", axes, strict=True):
        pooled = bb.meta_analysis(studies[name], studies[f"{name}_se"])
        ax.errorbar(studies[name], studies.index, xerr=studies[f"{name}_se"], fmt="o", ms=4)
        ax.axvline(TRUE_VALUES[name], color="0.6", lw=1, label="truth of the simulation")
        ax.axvline(pooled.mean, color="C0", ls="--", label="weighted mean, simulated")
        published_mean, *_ = published[name]
        ax.axvline(published_mean, color="C1", ls=":", label="weighted mean, published")
        ax.set(title=f"{method}, {symbol} ± SE")
        format_interval = "{:.2f} ({:.2f} to {:.2f})".format
        simulated = format_interval(pooled.mean, *pooled.interval)
        rows.append(
            (method, symbol, TRUE_VALUES[name], simulated, format_interval(*published[name]))
        )
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
save_figure(figure, "zhu-figures-2-3")
save_table(
    pd.DataFrame(rows, columns=["Method", "Weight", "Truth", "Simulated", "Published (people)"]),
    "zhu-figures-2-3",
    "Inverse-variance-weighted means (95% CI) over 8 simulated studies, beside Zhu et al. (2023).",
    digits=2,
)
