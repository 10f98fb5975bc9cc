"""Mills et al. (2023): Table 2 and Figures 1 to 4, on the simulated experiment."""

import pandas as pd
from _mills import TABLE_2
from _output import save_figure, save_table

import boundedbayes as bb

result = bb.run("mills")
analysis = bb.confidence(result)

save_figure(bb.plot_trial(result, agent=0, block=1, trial=2), "mills-figure-1")
plots = analysis.plot
for figure_number, figure in enumerate(
    [plots.ratings(), plots.learning_curves(), plots.regressions()], 2
):
    figure.suptitle("Simulated participants", fontsize=10)
    save_figure(figure, f"mills-figure-{figure_number}")

table = analysis.predictors().rename(columns={"r": "R", "r_squared": "R²"}).drop(columns="n")
table["p"] = table["p"].map("{:.1g}".format)
for level in ("participant", "trial"):
    table[f"R by {level}"] = analysis.predictors(level)["r"]
table.insert(0, "published R", TABLE_2.astype(object).reindex(table.index, fill_value="-"))
caption = "Table 2 on simulated participants, by concept × trial unless stated."
save_table(table.reset_index(), "mills-table-2", caption)

aic_table, wording_correlations, split_half_correlations = (
    analysis.aic(),
    analysis.wordings()["r"],
    analysis.split_half()["r"],
)
joint_model = "correct + response_probability"
rows = [
    (
        "r, confidence and certainty",
        "0.75",
        f"{wording_correlations['confidence and certainty']:.2f}",
    ),
    ("r, confidence and belief", "0.70", f"{wording_correlations['confidence and belief']:.2f}"),
    ("r, certainty and belief", "0.62", f"{wording_correlations['certainty and belief']:.2f}"),
    ("Split-half r, between wordings", "0.73", f"{split_half_correlations['between']:.2f}"),
    ("Split-half r, within a wording", "0.72", f"{split_half_correlations['within']:.2f}"),
    ("R², correct", "0.51", f"{aic_table['r_squared']['correct']:.2f}"),
    ("R², with response probability", "0.55", f"{aic_table['r_squared'][joint_model]:.2f}"),
    ("AIC, correct", "1062", f"{aic_table['aic']['correct']:.0f}"),
    ("AIC, with response probability", "1052", f"{aic_table['aic'][joint_model]:.0f}"),
]
statistics = pd.DataFrame(rows, columns=["statistic", "published", "simulated"])
save_table(statistics, "mills-statistics", "The statistics in the paper's text.")
