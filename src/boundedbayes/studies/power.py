"""The probability that a study detects its effects: `power`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from boundedbayes._core.errors import InputError
from boundedbayes._core.formatting import CaptionedTable
from boundedbayes._core.validation import validate_arguments
from boundedbayes.config.limits import MAX_AGENTS, MAX_STEPS
from boundedbayes.execution.worker import RunFunction, TableData
from boundedbayes.fitting.intervals import NORMAL_QUANTILE_95
from boundedbayes.scenario import Scenario, ScenarioSource, load_scenario
from boundedbayes.storage.directory import PathLike
from boundedbayes.storage.stored_result import DisplayBlock
from boundedbayes.studies.effects import select_effects
from boundedbayes.studies.grid import Grid, seed_replicate
from boundedbayes.studies.plan import MAX_RUNS, StudyPlan, validate_count
from boundedbayes.studies.resizing import count_agents, resize_population
from boundedbayes.studies.runner import run_study
from boundedbayes.studies.simulated_fits import (
    ResponseType,
    count_problems,
    fit_model,
    simulate_study,
    tabulate_contrasts,
)
from boundedbayes.studies.simulation_design import (
    SimulationDesign,
    format_model_yaml,
    list_bare_free_keys,
)
from boundedbayes.studies.study import Study, format_count
lazy from boundedbayes.plotting.html_report import HtmlReport
lazy from boundedbayes.plotting.study_plots import (
    add_model_sections,
    add_null_section,
    add_power_section,
    plot_power_curve,
)

_EXAMPLE_VALUES = {"slope": -0.1, "spread": 0.4}


class Power(Study):
    """Simulated studies of each size, with the effects and without them.

    Attributes
    ----------
    studies : pandas.DataFrame
        A row for each size, `effect` ("stated" or "none"), study (`replicate`) and contrast
        (`parameter`): its `true` value, `estimate`, 95% interval from `low` to `high` and `p`, or
        the fit's `problem`.
    """

    KIND = "power"
    TABLE_NAMES = ("studies",)

    @cached_property
    def studies(self) -> pd.DataFrame:
        return self._read_table("studies")

    def summary(self) -> pd.DataFrame:
        """A row for each number of participants and of trials and, if there are several, effect.

        `power` is the share of all studies whose test is significant, with its Monte Carlo
        standard error `se` and 95% Wilson interval from `low` to `high`. A study whose fit `failed`
        detects nothing. `false_positives` and the columns after it are the same with no effect.
        """
        table = self.rates("stated")
        if not self._has_null_studies:
            return table
        null_rates = self.rates("none").drop(columns=[self._estimate_column, "coverage"])
        null_rates = null_rates.add_prefix("null_")
        return table.join(null_rates.rename(columns={"null_false_positives": "false_positives"}))

    def rates(self, effect: Literal["stated", "none"]) -> pd.DataFrame:
        """The half of `summary` that is about the studies with the effects, or without them."""
        metadata, study_count = self.metadata, self.metadata.replicate_count
        levels = {key: metadata.cell_labels[key] for key in ("participants", "trials")}
        levels["parameter"] = self._effects
        index = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
        rows = self.studies[self.studies["effect"] == effect]
        is_covered = rows["true"].between(rows["low"], rows["high"]).astype(float)
        groups = rows.assign(
            significant=rows["p"] < metadata.settings["significance"],
            covered=is_covered.where(rows["p"].notna() & rows["true"].notna()),
        ).groupby(list(levels))
        rate = groups["significant"].sum().reindex(index, fill_value=0) / study_count
        columns = {
            "power" if effect == "stated" else "false_positives": rate,
            **_compute_wilson_interval(rate, study_count),
            self._estimate_column: groups["estimate"].median(),
            "coverage": groups["covered"].mean(),
            "failed": study_count - groups["p"].count().reindex(index, fill_value=0),
        }
        table = pd.DataFrame(columns, index)
        return table if len(levels["parameter"]) > 1 else table.droplevel("parameter")

    def problems(self) -> pd.DataFrame:
        """Why fits gave no test, with how many each reason stopped."""
        return count_problems(self.studies["problem"])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Power against the number of participants, with 95% Monte Carlo intervals."""
        return plot_power_curve(self.rates("stated"), ax=ax)

    @property
    def _effects(self) -> list[str]:
        return list(self.metadata.settings["slopes"])  # the key of every stored format

    @property
    def _estimate_column(self) -> str:
        is_slope = all(text.endswith(".slope") and " - " not in text for text in self._effects)
        return "slope" if is_slope else "estimate"

    @property
    def _has_null_studies(self) -> bool:
        return "none" in self.metadata.cell_labels["effect"]

    def _describe_study(self) -> str:
        settings = self.metadata.settings
        return (
            f"power to detect {' and '.join(self._effects)} at "
            f"p < {settings['significance']:g}, from the {settings['responses']} of "
            f"{format_count(self.metadata.replicate_count, 'simulated study')} of each size, "
            f"seed {self.seed}"
        )

    def _list_summary_blocks(self) -> list[DisplayBlock]:
        blocks: list[DisplayBlock] = [self.rates("stated").dropna(axis="columns", how="all")]
        if self._has_null_studies:
            caption = "With no age effect" if self._estimate_column == "slope" else "With no effect"
            blocks.append(CaptionedTable(caption, self.rates("none").drop(columns="coverage")))
        if not (problems := self.problems()).empty:
            blocks += [
                CaptionedTable("Fits with no test, which count as detecting nothing", problems)
            ]
        return blocks

    def _add_report_sections(self, report: HtmlReport) -> None:
        settings = self.metadata.settings
        add_power_section(report, self.rates("stated"))
        if self._has_null_studies:
            add_null_section(report, self.rates("none"), settings["significance"])
        add_model_sections(report, self.problems(), settings["model"])


@validate_arguments
def power(
    scenario: ScenarioSource,
    *,
    effect: str | Sequence[str] | None = None,
    participants: int | Sequence[int] | None = None,
    trials: int | Sequence[int] | None = None,
    studies: int | None = None,
    significance: float = 0.05,
    null: bool = True,
    responses: ResponseType | None = None,
    out: PathLike | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Power:
    """Simulate studies of several sizes, and count those that detect the scenario's effects.

    Parameters
    ----------
    scenario
        A bundled name, a path, a dict or a `Scenario`.
    effect
        One or more contrasts, as for `Fit.test_contrast`. By default the scenario's own slopes,
        covariate coefficients, and differences between cohorts, conditions and block types.
    participants
        Total numbers to try, shared between the cohorts as in the scenario. By default a quarter,
        half, once and twice the scenario's number or, if it has more, 100.
    trials
        Numbers of trials per block to try. By default the scenario's.
    studies
        How many to simulate of each size: by default 200, or 20 of the concept task.
    significance
        The level of the two-sided test.
    null
        Also simulate as many studies with no effect, for the rate of false positives.
    responses
        Fit the "reports" or the "choices". By default the reports, if they have noise.
    out, jobs, scheduler, seed, overrides, overwrite, progress
        As for `sweep`.
    """
    base_scenario = load_scenario(scenario, seed=seed, overrides=overrides)
    if studies is None:
        studies = 20 if base_scenario.task.is_expensive_to_fit else 200
    study_count = validate_count("studies", studies, MAX_RUNS)
    if not 0 < significance < 1:
        raise InputError(f"`significance` must lie between 0 and 1, not {significance!r}.")
    _require_true_values(base_scenario)
    design = SimulationDesign.from_scenario(base_scenario, responses)
    effect_model, expressions = select_effects(
        design, [effect] if isinstance(effect, str) else effect
    )
    sample_sizes = _resolve_sample_sizes(participants, base_scenario)
    default_trial_count = max(block.trials or 0 for block in base_scenario.task.resolve_blocks())
    trial_counts = _validate_counts(
        "trials", default_trial_count if trials is None else trials, MAX_STEPS
    )
    model = effect_model.build_model([*expressions.values()])
    completed_model = design.complete_model(model)
    scenarios = {"stated": design.scenario}
    if null:
        scenarios["none"] = effect_model.build_null_scenario(expressions)
    true_values = {
        "stated": {text: effect_model.compute_true_value(x) for text, x in expressions.items()},
        "none": {text: expression.null_value for text, expression in expressions.items()},
    }

    def create_run_function(seeded_scenario: Scenario, cell_values: dict[str, Any]) -> RunFunction:
        cell_scenario = scenarios[cell_values["effect"]]
        cell_scenario = resize_population(cell_scenario, cell_values["participants"])
        if trials is not None:
            cell_scenario = _set_trial_count(cell_scenario, cell_values["trials"])
        return partial(
            _test_effects,
            scenario=cell_scenario.model_copy(update={"seed": seeded_scenario.seed}),
            model=model,
            response_type=design.response_type,
            true_values=true_values[cell_values["effect"]],
        )

    plan = StudyPlan(
        study_class=Power,
        scenario=base_scenario,
        grid=Grid({"participants": sample_sizes, "trials": trial_counts, "effect": [*scenarios]}),
        replicate_count=study_count,
        create_run_function=create_run_function,
        settings={
            "responses": design.response_type,
            "significance": float(significance),
            "slopes": [*expressions],
            "model": format_model_yaml(completed_model),
        },
        notes=design.notes,
    )
    return run_study(
        plan, out=out, jobs=jobs, scheduler=scheduler, overwrite=overwrite, progress=progress
    )


def _test_effects(
    replicate: int,
    *,
    scenario: Scenario,
    model: Scenario,
    response_type: ResponseType,
    true_values: dict[str, float],
) -> dict[str, TableData]:
    """Simulate and fit one study, and return its rows of the `studies` table."""
    fitted = fit_model(model, simulate_study(seed_replicate(scenario, replicate)), response_type)
    return {"studies": tabulate_contrasts(fitted, [*true_values], [*true_values.values()])}


def _compute_wilson_interval(rate: pd.Series[float], sample_size: int) -> dict[str, Any]:
    """The standard error `se` of a proportion, and its 95% Wilson interval `low` to `high`."""
    z = NORMAL_QUANTILE_95
    standard_error = np.sqrt(rate * (1 - rate) / sample_size)
    center = rate + z**2 / (2 * sample_size)
    half_width = z * np.hypot(standard_error, z / (2 * sample_size))
    denominator = 1 + z**2 / sample_size
    return {
        "se": standard_error,
        "low": ((center - half_width) / denominator).round(12),
        "high": ((center + half_width) / denominator).round(12),
    }


def _resolve_sample_sizes(
    participants: int | Sequence[int] | None, scenario: Scenario
) -> list[int]:
    cohort_count = len(scenario.population)
    if participants is None:
        reference_size, min_size = min(count_agents(scenario), 100), max(cohort_count, 4)
        participants = [
            max(round(reference_size * factor), min_size) for factor in (0.25, 0.5, 1, 2)
        ]
    sample_sizes = _validate_counts("participants", participants, MAX_AGENTS)
    if min(sample_sizes) < cohort_count:
        raise InputError(
            f"{cohort_count} cohorts need at least as many participants, not {min(sample_sizes)}."
        )
    return sample_sizes


def _validate_counts(name: str, counts: int | Sequence[int], maximum: int) -> list[int]:
    """The distinct values of parameter `name`, in ascending order."""
    values = counts if isinstance(counts, Iterable) and not isinstance(counts, str) else [counts]
    valid_counts = sorted({validate_count(name, value, maximum) for value in values})
    if not valid_counts:
        raise InputError(f"Give at least one number of {name}.")
    return valid_counts


def _require_true_values(scenario: Scenario) -> None:
    if keys := list_bare_free_keys(scenario):
        examples = [
            f"--set '{key}={{free: {_EXAMPLE_VALUES.get(key.split('.')[-1], 0.5)}}}'"
            for key in keys
        ]
        raise InputError(
            "Power depends on the true values, and a bare `free` has none. Write `{free: 0.5}` to "
            "simulate with 0.5 and still fit it, in the file or, with your own numbers:\n  "
            + "\n  ".join(examples)
        )


def _set_trial_count(scenario: Scenario, trial_count: int) -> Scenario:
    scenario = load_scenario(scenario, overrides={"task.trials": trial_count})
    blocks = [block for arm in scenario.list_arms() for block in arm.task.resolve_blocks()]
    if any(block.trials != trial_count for block in blocks):
        raise InputError(
            "Some blocks or conditions specify their own `trials`, so the number cannot be varied. "
            "Specify it once, in the task."
        )
    return scenario
