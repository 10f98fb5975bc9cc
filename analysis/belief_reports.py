"""Which model reproduces real belief reports, and does λ change with age in adults?

    python analysis/belief_reports.py [--beads FILE] [--life-events FILE]

Neither data set comes with boundedbayes. Reshape each into a long table:

- Beads, from github.com/axelwoll/em2-project-appendices: participant, block, trial (0 for the
  report before any bead), ratio (60 or 90), and llr and report for the blue box.
- Life events, from Powell (2022), github.com/derekpowell/bayesian-optimism-cogsci22 (MIT licence):
  participant, age, block (the risk), prior and report on 0–100, and llr, the logit of the true base
  rate less the logit of the person's estimate of it.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _output import save_figure, save_table
from scipy.special import logit

import boundedbayes as bb

REPEATS = ("perseveration", "perseveration_decay")
OUTLIERS = ("outlier_rate", "outlier_scale")
RESPONSE_MODELS = {  # the free parameters beside λ
    "Gaussian": ("update_noise", "report_noise"),
    "+ repeats": ("update_noise", "report_noise", *REPEATS),
    "+ outliers": ("update_noise", "report_noise", *REPEATS, *OUTLIERS),
    "Full": ("update_noise", *REPEATS, *OUTLIERS, "evidence_noise"),
}
PLOTTED_MODELS = ("Gaussian", "Full")
SELECTED_MODEL = "+ decay by person"  # for the life-events data
STATISTICS = {
    "against the evidence": "updates against the evidence",
    "unchanged": "unchanged answers",
    "unchanged, inside the scale": "unchanged answers inside the scale",
}
REPLICATE_COUNT = 20  # for a figure


def create_scenario(response_model, **learner):
    cohort = {"size": 1, "age": 40, **dict.fromkeys(RESPONSE_MODELS[response_model], "free")}
    return {"task": {"kind": "bookbag"}, "population": [cohort | learner]}


def fit_response_models(reports, **learner):
    return {name: bb.fit(create_scenario(name, **learner), reports) for name in RESPONSE_MODELS}


def tabulate_checks(fits):
    """Each fit's BIC and λ, and its replicates' 95% range of each statistic, under the data's."""
    best_bic, rows = min(fit.bic for fit in fits.values()), []
    for name, fit in fits.items():
        checks = (
            100 * fit.check_predictions().loc[[*STATISTICS.values()], ["observed", "low", "high"]]
        )
        ranges = [f"{row.low:.1f}–{row.high:.1f}" for row in checks.itertuples()]
        rows.append(
            [name, f"{fit.bic - best_bic:,.0f}", format_estimate(fit.estimates.iloc[0]), *ranges]
        )
    observed = ["Data", "", "", *(f"{share:.1f}" for share in checks["observed"])]
    return pd.DataFrame(
        [observed, *rows], columns=["model", "ΔBIC", "λ", *(f"% {name}" for name in STATISTICS)]
    )


def format_estimate(row):
    return f"{row['estimate']:.3g} ({row['low']:.3g} to {row['high']:.3g})"


def tabulate_estimates(fits):
    columns = {name: fit.estimates.apply(format_estimate, axis=1) for name, fit in fits.items()}
    return pd.concat(columns, axis=1).fillna("").reset_index(names="parameter")


def compute_updates(reports):
    """Each change in log-odds towards the evidence."""
    log_odds = logit(reports["report"].clip(0.001, 0.999))
    changes = log_odds.groupby([reports["participant"], reports["block"]]).diff()
    return (changes * np.sign(reports["llr"])).dropna()


def plot_updates(ax, reports, fits):
    edges = np.arange(-1.025, 2.5, 0.05)

    def compute_densities(tables):
        updates = pd.concat(map(compute_updates, tables))
        return np.histogram(updates, edges)[0] / (np.diff(edges) * len(updates))

    ax.stairs(compute_densities([reports]), edges, fill=True, color="0.8", label="Data")
    for name in PLOTTED_MODELS:
        replicates = fits[name].simulate_responses(REPLICATE_COUNT, seed=1)
        ax.stairs(compute_densities(replicates), edges, label=name, linewidth=1.5)
    ax.set_xlabel("Change in log-odds towards the evidence")


def analyze_beads(path):
    reports = pd.read_csv(path, dtype={"participant": str})
    subsets = {f"{ratio}:{100 - ratio}": rows for ratio, rows in reports.groupby("ratio")}
    fits = {boxes: fit_response_models(rows, lam="free") for boxes, rows in subsets.items()}
    checks = pd.concat({boxes: tabulate_checks(fits[boxes]) for boxes in fits}, names=["boxes"])
    caption = "Pooled fits to the beads data, with the 95% range of their replicates."
    save_table(checks.reset_index(0), "beads", caption)
    estimates = tabulate_estimates({boxes: fits[boxes]["Full"] for boxes in fits})
    save_table(estimates, "beads_estimates", "The full model of the beads data (95% intervals).")

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4))
    for ax, (boxes, rows) in zip(axes, subsets.items(), strict=True):
        plot_updates(ax, rows, fits[boxes])
        ax.set_title(f"{boxes} boxes")
    axes[0].set_ylabel("Density")
    axes[0].legend()
    save_figure(figure, "beads")
    for boxes, rows in subsets.items():
        print(fits[boxes]["Full"].check_predictions().to_string())
        options = {"models": ["lam", "exponents"], "level": "pooled", "folds": 0}
        print(boxes, bb.compare(create_scenario("Full"), rows, **options), sep="\n")


def plot_unchanged(ax, reports, fits):
    """The share of unchanged answers, from priors inside the scale, by the evidence's strength."""
    is_inside = reports["prior"].between(1, 99)
    strength = reports["llr"].abs()[is_inside]
    octiles = pd.qcut(strength, 8)

    def compute_shares(table):
        return 100 * (table["report"] == table["prior"])[is_inside].groupby(octiles).mean()

    centers = strength.groupby(octiles).median()
    ax.plot(centers, compute_shares(reports), "o", color="0.2", label="Data", zorder=3)
    for name in (*PLOTTED_MODELS, SELECTED_MODEL):
        replicates = fits[name].simulate_responses(REPLICATE_COUNT, seed=1)
        ax.plot(centers, np.mean([*map(compute_shares, replicates)], axis=0), label=name)
    ax.set(xlabel="Strength of the evidence, |llr|", ylabel="Unchanged answers (%)", ylim=(0, None))
    ax.legend()


def fit_decay_models(reports, **learner):
    """The full model with `perseveration_decay` log-linear in the prior's distance from 50."""
    reports = reports.assign(extremity=abs(reports["prior"] - 50) / 50)
    learner["covariates"] = {"extremity": {"uniform": [0, 1]}}
    curve = {"intercept": "free", "slope": 0, "covariates": {"extremity": "free"}}
    decays = {
        "+ decay by prior": {"log_linear": curve},
        SELECTED_MODEL: {"log_linear": curve | {"spreads": {"extremity": 0}}, "spread": "free"},
    }
    return {
        name: bb.fit(create_scenario("Full", perseveration_decay=decay, **learner), reports)
        for name, decay in decays.items()
    }


def analyze_life_events(path):
    reports = pd.read_csv(path)
    # After a single update, report noise cannot be separated from update noise.
    fits = fit_response_models(reports, lam="free", report_noise=0)
    fits |= fit_decay_models(reports, lam="free", report_noise=0)
    caption = "Fits to the life-events data, with the 95% range of their replicates."
    save_table(tabulate_checks(fits), "life_events_checks", caption)
    caption = (
        "The selected model of the life-events data (95% intervals). The terms of "
        "`perseveration_decay` are on the log scale, and extremity is |prior − 50| / 50."
    )
    estimates = tabulate_estimates({"estimate": fits[SELECTED_MODEL]})
    save_table(estimates, "life_events_estimates", caption)
    print(fits[SELECTED_MODEL].check_predictions(1000).to_string())

    curve = {"log_linear": {"intercept": "free", "slope": "free", "at_age": 40}}
    learner = {"lam": curve | {"spread": "free"}, "report_noise": 0}
    age_fits = {
        "Gaussian": bb.fit(create_scenario("Gaussian", **learner), reports),
        "Full": bb.fit(create_scenario("Full", perseveration=curve, **learner), reports),
    }
    print(age_fits["Full"].check_predictions().to_string())
    caption = (
        "Age curves in the life-events data (95% intervals), on the scales of ln λ and "
        "of the log-odds of `perseveration`. Intercepts are at age 40."
    )
    save_table(tabulate_estimates(age_fits), "life_events", caption)

    figure, (unchanged_ax, age_ax) = plt.subplots(1, 2, figsize=(9, 3.4))
    plot_unchanged(unchanged_ax, reports, fits)
    age_fits["Full"].plot.by_age("lam", ax=age_ax)
    save_figure(figure, "life_events")
    print(*age_fits.values(), sep="\n\n")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--beads", metavar="FILE")
parser.add_argument("--life-events", metavar="FILE")
options = parser.parse_args()
for data_name, analyze, path in [
    ("beads", analyze_beads, options.beads),
    ("life_events", analyze_life_events, options.life_events),
]:
    if path:
        analyze(path)
    else:
        print(f"Skipped {data_name}: it needs data. See analysis/belief_reports.py --help.")
