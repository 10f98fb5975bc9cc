"""The analyses that `record.py` records and `test_fit_estimates.py` repeats.

Each case simulates its data from a seed, analyses them, and returns tables by name.
"""

import pandas as pd
from release.cases import PARTICLES, build_scenario, build_small_concept, run_scenario

import boundedbayes as bb

TASK = {
    "kind": "bookbag",
    "trials": 6,
    "blocks": [{"prior": {"A": prior, "B": 1 - prior}} for prior in (0.5, 0.75, 0.25)],
}
REPORT_COLUMNS = ["agent", "block", "trial", "llr", "prior", "report"]


def build_study(size, task=TASK, **settings):
    return build_scenario(task, [{"size": size, **settings}], name="study")


POOLED_STUDY = build_study(12, lam={"free": 1.5}, report_noise={"free": 0.3})
AGE_CURVE_STUDY = build_study(
    20,
    age={"uniform": [4, 12]},
    lam={
        "log_linear": {"intercept": {"free": 0.5}, "slope": {"free": -0.15}, "at_age": 8},
        "spread": {"free": 0.5},
    },
    report_noise={"free": 0.3},
)
PARTICIPANT_STUDY = build_study(4, lam={"free": 1}, report_noise={"free": 0.2})


def select_attributes(source, names):
    return pd.DataFrame([{name: getattr(source, name) for name in names}])


def select_released_columns(estimates):
    return estimates.drop(columns="status", errors="ignore")


def get_fit_tables(fit):
    names = ["level", "log_likelihood", "aic", "bic", "n", "parameters", "people", "no_lam_fits"]
    tables = {
        "estimates": select_released_columns(fit.estimates),
        "attributes": select_attributes(fit, names),
    }
    if fit.level != "pooled":
        tables |= {"participants": fit.participants, "curves": fit.curves}
    return tables


def fit_simulation(study, **options):
    return get_fit_tables(bb.fit(study, run_scenario(study), **options))


def fit_rounded_reports():
    study = build_study(12, lam={"free": 2}, report_noise={"free": 0.3})
    reports = run_scenario(study).trials[REPORT_COLUMNS].round({"report": 2, "prior": 2})
    return get_fit_tables(bb.fit(study, reports))


def fit_censored_reports():
    study = build_study(12, lam={"free": 0.3}, report_noise={"free": 0.4})
    reports = run_scenario(study).trials[REPORT_COLUMNS]
    for name in ("report", "prior"):
        reports[name] = reports[name].clip(0.05, 0.95)
    return get_fit_tables(bb.fit(study, reports, ends=0.05))


def fit_choices():
    study = build_study(
        80, TASK | {"trials": 15}, lam={"free": 0.5}, forgetting=0, lapse={"free": 0.2}
    )
    choices = run_scenario(study).trials[["agent", "block", "trial", "llr", "prior", "response"]]
    choices["prior"] = choices["prior"].where(choices["trial"] == 1)
    return get_fit_tables(bb.fit(study, choices))


def compare_models(models=("bayes", "lam", "exponents", "slider")):
    data = run_scenario(POOLED_STUDY)
    return bb.compare(POOLED_STUDY, data, models=list(models), level="pooled", folds=2)


def get_comparison_tables(comparison):
    winners = {by: [comparison.best(by)] for by in ("aic", "bic", "held_out")}
    return {
        "table": comparison.table.drop(columns=["delta_aic_se", "delta_bic_se"], errors="ignore"),
        "estimates": select_released_columns(comparison.estimates),
        "best": pd.DataFrame(winners),
    }


def regress_reports():
    population = [
        {"cohort": "children", "size": 6, "lam": 3, "update_noise": 0.3},
        {"cohort": "adults", "size": 6, "lam": 0.2, "update_noise": 0.3},
    ]
    result = run_scenario(build_scenario(TASK, population))
    grouped = bb.regress(result, by="cohort")
    clipped = bb.regress(result.trials[REPORT_COLUMNS], intercept=True, clip=0.05)
    names = ["alpha", "alpha_se", "beta", "beta_se", "intercept", "intercept_se"]
    names += ["n", "people", "clipped"]
    pooled = bb.meta_analysis(grouped.groups["alpha"], grouped.groups["alpha_se"])
    return {
        "grouped": select_attributes(grouped, names),
        "groups": grouped.groups,
        "clipped": select_attributes(clipped, names),
        "meta_analysis": select_attributes(pooled, ["mean", "se", "i_squared"]),
    }


def analyse_confidence():
    scenario = build_scenario(
        build_small_concept(),
        [{"size": 12, "confidence_noise": 10, **PARTICLES}],
        name="ratings",
        conditions=["confidence", "certainty"],
        assignment="split",
    )
    return bb.confidence(run_scenario(scenario), threads=1)


def get_confidence_tables(analysis):
    tables = {
        "trials": analysis.trials,
        "learning": analysis.learning(),
        "wordings": analysis.wordings(),
        "split_half": analysis.split_half(),
    }
    for level in ("concept", "participant", "trial"):
        tables[f"predictors_{level}"] = analysis.predictors(level)
        tables[f"aic_{level}"] = analysis.aic(level)
    return tables


def fit_concepts(protocol):
    task = build_small_concept(protocol=protocol, blocks=3, trials=6)
    return fit_simulation(build_study(40, task, lam={"free": 2}, lapse={"free": 0.15}))


ITERATIVE_CASES = {
    "reports_pooled": lambda: fit_simulation(POOLED_STUDY),
    "reports_age_curve": lambda: fit_simulation(AGE_CURVE_STUDY),
    "reports_per_participant": lambda: fit_simulation(PARTICIPANT_STUDY, level="participant"),
    "reports_budget": lambda: fit_simulation(
        build_study(12, budget={"free": 0.02}, report_noise={"free": 0.3})
    ),
    "reports_exponents": lambda: fit_simulation(
        build_study(12, alpha={"free": 0.6}, beta={"free": 0.85}, update_noise={"free": 0.3})
    ),
    "reports_forgetting_and_both_noises": lambda: fit_simulation(
        build_study(
            20,
            lam={"free": 1},
            forgetting={"free": 0.2},
            update_noise={"free": 0.3},
            report_noise={"free": 0.3},
        )
    ),
    "reports_rounded": fit_rounded_reports,
    "reports_censored": fit_censored_reports,
    "choices_with_lapse": fit_choices,
    "concept_feedback": lambda: fit_concepts("feedback"),
    "concept_predict": lambda: fit_concepts("predict"),
    "comparison": lambda: get_comparison_tables(compare_models()),
    "comparison_with_budget": lambda: get_comparison_tables(compare_models(["lam", "budget"])),
}
CLOSED_FORM_CASES = {
    "regression": regress_reports,
    "confidence": lambda: get_confidence_tables(analyse_confidence()),
}
