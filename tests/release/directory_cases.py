"""The output directories under format-1, and what is read from each after `bb.load`."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
from release.cases import PARTICLES, build_cohorts, build_concept, build_scenario, run_scenario
from release.fit_cases import (
    AGE_CURVE_STUDY,
    PARTICIPANT_STUDY,
    POOLED_STUDY,
    compare_models,
)
from release.snapshots import RELEASE_DIRECTORY

import boundedbayes as bb

FORMAT_1_DIRECTORY = RELEASE_DIRECTORY / "format-1"
STUDY_OPTIONS = {"jobs": 1, "progress": False}


@dataclass(frozen=True)
class DirectoryCase:
    """`write_directory(path)` saves the output. The getters take the object that is loaded."""

    write_directory: Callable
    class_name: str
    get_tables: Callable
    get_attributes: Callable


def build_prediction_input():
    return pd.DataFrame(
        {
            "participant": ["0", "0", "0", "2", "2", "2"],
            "age": [5.0, 5.0, 5.0, 10.5, 10.5, 10.5],
            "block": 1,
            "trial": [1, 2, 3, 1, 2, 3],
            "prior": [0.5, None, None, 0.55, None, None],
            "llr": [0.85, 0.85, -0.85, -0.4, 1.2, 0.4],
            "report": [0.583, 0.671, 0.604, 0.437, 0.662, 0.719],
        }
    )


def write_run(path):
    scenario = build_scenario(
        build_concept(),
        build_cohorts(
            2,
            children={"age": {"uniform": [4, 8]}, "lam": {"by_age": {4: 3, 8: 1}}},
            adults=PARTICLES,
        ),
        name="lesson",
        conditions={"control": {}, "tired": {"set": {"lapse": 0.2}, "task": {"trials": 2}}},
    )
    run_scenario(scenario).save(path)


def write_hierarchical_fit(path):
    data = run_scenario(AGE_CURVE_STUDY)
    bb.fit(AGE_CURVE_STUDY, data, predict=build_prediction_input(), out=path)


def write_participant_fit(path):
    bb.fit(PARTICIPANT_STUDY, run_scenario(PARTICIPANT_STUDY), level="participant", out=path)


def write_sweep(path):
    vary = {"task.trials": [2, 3], "population.children.lam": [2, {"uniform": [1, 3]}]}
    overrides = {"population.*.size": 1}
    bb.sweep("bookbag", vary, overrides=overrides, replicates=2, out=path, **STUDY_OPTIONS)


def write_power(path):
    bb.power(AGE_CURVE_STUDY, participants=[10, 20], studies=2, out=path, **STUDY_OPTIONS)


def write_recovery(path):
    overrides = {"population.0.size": 6}
    bb.recover(POOLED_STUDY, studies=3, overrides=overrides, out=path, **STUDY_OPTIONS)


def collect_attributes(source, *names):
    return {name: getattr(source, name) for name in names}


def get_run_tables(result):
    tables = collect_attributes(result, "trials", "agents", "stimuli")
    return tables | {"summary": result.summary()}


def get_fit_tables(fit):
    tables = collect_attributes(fit, "estimates", "participants", "curves", "rows")
    if fit.predictions is not None:
        tables["predictions"] = fit.predictions
    return tables | {"predict": fit.predict(build_prediction_input())}


def get_fit_attributes(fit):
    return collect_attributes(
        fit,
        *("level", "log_likelihood", "aic", "bic", "parameters", "n", "people", "usage"),
        *("warnings", "notes", "no_lam_fits", "values", "own_points"),
    )


def get_comparison_attributes(comparison):
    winners = {by: comparison.best(by) for by in ("aic", "bic", "held_out")}
    return collect_attributes(comparison, "no_lam_fits", "warnings", "notes") | {"best": winners}


def get_sweep_tables(sweep):
    tables = collect_attributes(sweep, "trials", "agents", "runs", "failures")
    return tables | {"summary": sweep.summary()}


def get_power_tables(power):
    return collect_attributes(power, "studies", "failures") | {
        "summary": power.summary(),
        "rates_stated": power.rates("stated"),
        "rates_none": power.rates("none"),
        "problems": power.problems(),
    }


def get_recovery_tables(recovery):
    return collect_attributes(recovery, "estimates", "participants", "comparisons", "failures") | {
        "summary": recovery.summary(),
        "participant_summary": recovery.participant_summary(),
        "confusion_bic": recovery.confusion("bic"),
        "confusion_aic": recovery.confusion("aic"),
        "problems": recovery.problems(),
    }


def get_study_attributes(study):
    return collect_attributes(study, "seed")


DIRECTORY_CASES = {
    "run": DirectoryCase(
        write_run,
        "Result",
        get_run_tables,
        lambda result: collect_attributes(result, "diagnostics"),
    ),
    "fit-hierarchical": DirectoryCase(
        write_hierarchical_fit, "Fit", get_fit_tables, get_fit_attributes
    ),
    "fit-per-participant": DirectoryCase(
        write_participant_fit, "Fit", get_fit_tables, get_fit_attributes
    ),
    "comparison": DirectoryCase(
        lambda path: compare_models().save(path),
        "Comparison",
        lambda comparison: collect_attributes(comparison, "table", "estimates"),
        get_comparison_attributes,
    ),
    "sweep": DirectoryCase(write_sweep, "Sweep", get_sweep_tables, get_study_attributes),
    "power": DirectoryCase(write_power, "Power", get_power_tables, get_study_attributes),
    "recovery": DirectoryCase(
        write_recovery, "Recovery", get_recovery_tables, get_study_attributes
    ),
}
