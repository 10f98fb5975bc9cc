"""Mills et al. (2023): which bounded learner comes closest to the human pattern of Table 2?

Every learner does the `mills` experiment on the same seeds. Its distance is the root mean square
difference between its eight correlations and the published ones, averaged over seeds. To qualify,
it must also learn more slowly than the ideal. The finalists are rerun on validation seeds, because
the minimum over many learners is biased downward.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _mills import TABLE_2
from _output import save_figure, save_table

import boundedbayes as bb

SEARCH_SEEDS, VALIDATION_SEEDS, FINALIST_COUNT = range(1, 5), range(101, 109), 3
MIN_LAG = 0.1  # Bayes itself lags by 0.05, since it allows for wrong labels and the ideal does not


def make_particle_settings(particle_count, moves=10):
    return {"inference": {"particles": particle_count, "moves": moves}}


def make_rater_settings(noise=0, trust=0.7, particle_count=None):
    return {
        "rater": {
            "noise": noise,
            "trust": trust,
            **(make_particle_settings(particle_count) if particle_count else {}),
        }
    }


LEARNERS = {
    "Bayes": {},
    **{f"λ {lam}": {"lam": lam} for lam in (1, 3, 9)},
    **{f"budget {budget}": {"budget": budget} for budget in (0.5, 1, 2)},
    **{
        f"particles {particle_count}": make_particle_settings(particle_count)
        for particle_count in (1, 5, 20, 100)
    },
    "particles 20, moves 100": make_particle_settings(20, 100),
    **{f"samples {sample_count}": {"samples": sample_count} for sample_count in (1, 3, 10)},
    **{f"forgetting {rate}": {"forgetting": rate} for rate in (0.2, 0.5, 0.8)},
    **{f"ignores {name}": {"ignores": name} for name in ("colour", "shape", "size", "position")},
    "rater": make_rater_settings(),
    "rater (noise 0.1, particles 100)": make_rater_settings(0.1, particle_count=100),
    "particles 20 + λ 1": make_particle_settings(20) | {"lam": 1},
    "particles 20 + λ 3": make_particle_settings(20) | {"lam": 3},
    "particles 100 + λ 1": make_particle_settings(100) | {"lam": 1},
    "particles 100 + λ 3": make_particle_settings(100) | {"lam": 3},
    "particles 20 + forgetting 0.5": make_particle_settings(20) | {"forgetting": 0.5},
    "particles 100 + forgetting 0.5": make_particle_settings(100) | {"forgetting": 0.5},
    "ignores position + λ 3": {"ignores": "position", "lam": 3},
    "ignores position + rater": {"ignores": "position"} | make_rater_settings(),
    "λ 3 + rater": {"lam": 3} | make_rater_settings(),
    "particles 1 + rater": make_particle_settings(1) | make_rater_settings(),
    "particles 20 + rater": make_particle_settings(20) | make_rater_settings(),
    "particles 20 + rater (trust 0.9)": make_particle_settings(20) | make_rater_settings(trust=0.9),
    "particles 20 + rater (noise 0.1, particles 20)": make_particle_settings(20)
    | make_rater_settings(0.1, particle_count=20),
    "particles 20 + rater (noise 0.1, particles 100)": make_particle_settings(20)
    | make_rater_settings(0.1, particle_count=100),
    # A second round, around the best of those above.
    **{f"budget {budget}": {"budget": budget} for budget in (0.75, 1.5)},
    "budget 1 + particles 20": {"budget": 1} | make_particle_settings(20),
    "budget 1 + particles 100": {"budget": 1} | make_particle_settings(100),
    "budget 1 + samples 3": {"budget": 1, "samples": 3},
    "budget 1 + forgetting 0.2": {"budget": 1, "forgetting": 0.2},
    "budget 1 + ignores size": {"budget": 1, "ignores": "size"},
    "budget 1 + rater": {"budget": 1} | make_rater_settings(),
}


def run_experiment(name, seed):
    # The wordings and stacked blocks of `mills` have no bearing on Table 2.
    cohort = {"size": 150, "confidence_noise": 10, **LEARNERS[name]}
    result = bb.run({"task": {"kind": "concept"}, "population": [cohort]}, seed=seed)
    analysis = bb.confidence(result)
    correlations, curves = analysis.predictors()["r"], analysis.learning()
    return {
        "learner": name,
        "distance": np.sqrt(((correlations[TABLE_2.index] - TABLE_2) ** 2).mean(skipna=False)),
        "lag": (curves["ideal_correct"] - curves["correct"]).mean(),
        **correlations,
        **{f"trial {trial}": value for trial, value in curves["correct"].items()},
        **{f"ideal {trial}": value for trial, value in curves["ideal_correct"].items()},
    }


def compare_learners(names, seeds):
    """Means over seeds, closest first, and their standard errors."""
    runs = pd.DataFrame(run_experiment(name, seed) for seed in seeds for name in names)
    means = runs.groupby("learner").mean().sort_values("distance")
    standard_errors = runs.groupby("learner").sem().loc[means.index]
    return means.assign(slower=means["lag"] - 2 * standard_errors["lag"] > MIN_LAG), standard_errors


def save_comparison(means, standard_errors, name, caption):
    table = means[["distance", *TABLE_2.index, "log_ratio", "lag", "trial 5"]].copy()
    table.insert(1, "SE", standard_errors["distance"])
    table["slower"] = means["slower"].map({True: "yes", False: "no"})
    published_row = TABLE_2.astype(object).reindex(table.columns, fill_value="-").rename("People")
    table = pd.concat([published_row.to_frame().T, table]).rename_axis("learner")
    caption += (
        " Predictor columns hold R. `lag` is the ideal's proportion correct less the learner's, and"
        f" `trial 5` the learner's on the last trial. `slower` needs a lag 2 SE above {MIN_LAG}."
    )
    save_table(table.reset_index(), name, caption, digits=2)


search, search_errors = compare_learners(LEARNERS, SEARCH_SEEDS)
finalists = search.index[search["slower"]][:FINALIST_COUNT]
validation, validation_errors = compare_learners(finalists, VALIDATION_SEEDS)
save_comparison(
    search, search_errors, "mills-search", f"Simulated learners, {len(SEARCH_SEEDS)} seeds."
)
save_comparison(
    validation,
    validation_errors,
    "mills-leaders",
    f"The leaders, {len(VALIDATION_SEEDS)} fresh seeds.",
)

figure, ax = plt.subplots(figsize=(7.5, 9))
for is_slower, label, color in [
    (True, "slower than the ideal", "C0"),
    (False, "not slower", "0.6"),
]:
    is_selected = search["slower"] == is_slower
    x, error = search["distance"][is_selected], search_errors["distance"][is_selected]
    ax.errorbar(x, np.flatnonzero(is_selected), xerr=error, fmt="o", ms=4, color=color, label=label)
y_positions = search.index.get_indexer(validation.index) + 0.3
x, error = validation["distance"], validation_errors["distance"]
ax.errorbar(x, y_positions, xerr=error, fmt="D", ms=4, color="C1", label="on fresh seeds")
ax.set_yticks(range(len(search)), search.index, fontsize=8)
ax.set(xlim=(0, None), ylim=(len(search), -1), title="Simulated learners")
ax.set_xlabel("Distance from Table 2 (RMS difference in R, ±1 SE)")
ax.grid(axis="y", color="0.93")
ax.legend(loc="upper right")
save_figure(figure, "mills-search")

figure, (correlation_ax, accuracy_ax) = plt.subplots(1, 2, figsize=(10, 4.2))
trials, rows = np.arange(1, 6), np.arange(len(TABLE_2))
correlation_ax.plot(TABLE_2, rows, "k|", ms=18, mew=2, label="People (published)")
accuracy_ax.plot(trials, validation.filter(like="ideal").iloc[0], "k--", label="Ideal learner")
for index, name in enumerate(finalists):
    correlations, error = (
        validation.loc[name, TABLE_2.index],
        validation_errors.loc[name, TABLE_2.index],
    )
    style = {"color": f"C{index}", "marker": "osD"[index], "ms": 4}
    correlation_ax.errorbar(
        correlations, rows + 0.2 * (index - 1), xerr=error, linestyle="", **style
    )
    accuracy_ax.plot(trials, validation.filter(like="trial").loc[name], label=name, **style)
correlation_ax.axvline(0, color="0.8", zorder=0)
correlation_ax.set_yticks(rows, TABLE_2.index)
correlation_ax.set(xlabel="R with confidence, ±1 SE", ylim=(len(rows) - 0.5, -0.5))
accuracy_ax.set(xlabel="Trial", ylabel="Proportion correct", ylim=(0, 1.02), xticks=trials)
figure.legend(loc="outside lower center", ncols=3, fontsize=9)
figure.suptitle("The three closest simulated learners, on fresh seeds", fontsize=11)
save_figure(figure, "mills-leaders")
