"""What develops between ages 7 and 25 in choices between two causal graphs, and in confidence?

    python analysis/causal_choices.py FILE

FILE holds the data of Nussenbaum et al. (2020), from github.com/hartleylabnyu/causal_interventions,
with a row per choice: participant, age, block (the puzzle), trial (1), llr (for graph A, with links
of strength 0.8; it may be infinite), response (A or B) and confidence (0 to 100).
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _output import save_figure, save_table

import boundedbayes as bb

REFERENCE_AGE = 15
REPLICATE_COUNT = 200
AGE_CURVE = {"log_linear": {"intercept": "free", "slope": "free", "at_age": REFERENCE_AGE}}
VARYING_CURVE = AGE_CURVE | {"spread": "free"}
CHOICE_LEARNER = {"alpha": VARYING_CURVE, "temperature": 1, "lapse": VARYING_CURVE}
JOINT_LEARNER = {"alpha": AGE_CURVE} | dict.fromkeys(
    ["temperature", "lapse", "confidence_bias", "confidence_noise"], VARYING_CURVE
)
EVIDENCE_LEVELS = ["none or weak", "probable", "decisive"]

if len(sys.argv) < 2:
    print(f"Skipped, as no data file was given.\n{__doc__}")
    sys.exit()
data = pd.read_csv(sys.argv[1])


def create_scenario(learner):
    cohort = {"size": 1, "age": REFERENCE_AGE, **learner}
    return {"task": {"kind": "bookbag"}, "population": [cohort]}


def tabulate_estimates(name, fit):
    table = fit.estimates.reset_index()[["parameter", "estimate", "low", "high", "p"]]
    table.insert(0, "responses", name)
    return table.astype(object).where(table.notna(), "")


def summarize_responses(table):
    """Agreement with the evidence, and mean confidence, by strength of evidence and age."""
    keys = [
        pd.cut(data["llr"].abs(), [-1, 1, 100, np.inf], labels=EVIDENCE_LEVELS),
        pd.cut(data["age"], [7, 13, 18, 26], right=False, labels=["7–12", "13–17", "18–25"]),
    ]
    agrees = ((table["response"] == "A") == (data["llr"] > 0)).where(data["llr"].abs() > 1)
    measures = {"Choices that follow the evidence": agrees, "Mean confidence": table["confidence"]}
    return pd.DataFrame(measures, dtype=float).groupby(keys).mean()


learners = {"choices": CHOICE_LEARNER, "with confidence": JOINT_LEARNER}
fits = {name: bb.fit(create_scenario(learner), data) for name, learner in learners.items()}
for fit in fits.values():
    print(fit, fit.check_predictions().to_string(), sep="\n")
print(bb.compare_age_effects(create_scenario(CHOICE_LEARNER), data))
print(fits["with confidence"].test_contrast("alpha.slope - temperature.slope"))
save_table(
    pd.concat(tabulate_estimates(name, fit) for name, fit in fits.items()),
    "causal-choices",
    f"Hierarchical fits to Nussenbaum et al. (2020). Intercepts are at age {REFERENCE_AGE} and "
    "slopes are per year: in points for `confidence_bias`, in log-odds for `lapse`, and otherwise "
    "in the logarithm. `low` and `high` are the 95% interval.",
)

observed = summarize_responses(data)
replicates = fits["with confidence"].simulate_responses(REPLICATE_COUNT, seed=1)
simulated = pd.concat(map(summarize_responses, replicates)).groupby(level=[0, 1])
low, high = simulated.quantile(0.025), simulated.quantile(0.975)
print(observed, low, high, sep="\n")
figure, all_axes = plt.subplots(1, 2, figsize=(8.4, 3.6))
for axes, measure in zip(all_axes, observed, strict=True):
    for level in EVIDENCE_LEVELS[measure != "Mean confidence" :]:
        color, values = f"C{EVIDENCE_LEVELS.index(level)}", observed.loc[level, measure]
        axes.plot(values.index, values, "o-", color=color, label=level)
        bounds = low.loc[level, measure], high.loc[level, measure]
        axes.fill_between(values.index, *bounds, color=color, alpha=0.25, linewidth=0)
    axes.set(xlabel="Age (years)", ylabel=measure)
figure.legend(*axes.get_legend_handles_labels(), title="Evidence", loc="outside right")
figure.suptitle("Observed (points), and the joint model's 95% range (bands)", fontsize="medium")
save_figure(figure, "causal-choices")
