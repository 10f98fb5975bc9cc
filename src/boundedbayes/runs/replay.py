"""Show a run's or a participant's stimuli to another learner: `replay`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.validation import validate_arguments
from boundedbayes.config.base import ScenarioValidationError
from boundedbayes.data.probability_scales import ProbabilityScale
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.learners.cohort import Cohort
from boundedbayes.learners.settings import Learner
from boundedbayes.responses.measures import MEASURES, RUNNING_MEANS
from boundedbayes.runs.choice_files import ChoiceFile
from boundedbayes.runs.replay_input import (
    ReplayInput,
    RunOrFile,
    open_replay_input,
    require_recorded_columns,
)
from boundedbayes.scenario import Scenario, ScenarioSource
from boundedbayes.scenario.design import Condition
from boundedbayes.scenario.validation import validate_cohort
from boundedbayes.simulation.partitioning import GroupSpec
from boundedbayes.simulation.replay import replay_stimuli

type Responses = Literal["original", "true", "new"]
type AnyLearner = Literal["ideal", "own"] | Learner | Mapping[str, Any]
_AGENT_KEYS = ("cohort", "size", "age", "covariates", "table")
_RESPONSE_DEPENDENT_DTYPES: dict[str, Any] = {
    "response": "Int32",
    "correct": "boolean",
    "response_probability": "float64",
    "item_accuracy": "float64",
    "confidence": "float64",
}


@validate_arguments
def replay(
    source: RunOrFile,
    learner: AnyLearner = "ideal",
    *,
    responses: Responses = "original",
    noise: float | None = None,
    record: str | Sequence[str] | None = None,
    scenario: ScenarioSource | None = None,
    columns: Mapping[str, str] | None = None,
    scale: ProbabilityScale = None,
    where: RowFilter | None = None,
    first: str | int | None = None,
    threads: int | None = None,
) -> pd.DataFrame:
    """Show each agent's or participant's stimuli to a learner, and score the original responses.

    Parameters
    ----------
    source
        A `Result`, a results directory, or a participant file. A file of urn data is shown only
        to the ideal learner, and gives the predictors of its original responses.
    learner
        ``"ideal"``; ``"own"``, for a run's own learners; or the settings of another, such as
        ``{"lam": 2}``. Only ``"own"`` hears neighbours and meets a run's changes of parameters.
    responses
        Which responses to score: the ``"original"`` ones, the ``"true"`` ones, or ``"new"`` ones
        that the learner makes.
    noise
        The concept learner's assumed chance of a wrong label. By default it is the task's, but
        0 for the ideal learner unless some labels are wrong.
    record
        The columns to compute; all by default.
    scenario, columns, scale, where
        For a file: a scenario with its features, grammar and seed; the header that holds each
        name; the scale of the ratings, such as ``(1, 7)``; and the rows to read.
    first
        For a file of binary choices, the response that a positive ``llr`` favours.
    threads
        By default, one for each core.

    Returns
    -------
    DataFrame
        The learner's trials table, row for row with a run's `trials`, or sorted by participant,
        block and trial for a file. The original rating is `reported_confidence`.
    """
    replay_input = open_replay_input(
        source, scenario=scenario, columns=columns, scale=scale, where=where, first=first
    )
    return run_replay(
        replay_input, learner, responses=responses, noise=noise, record=record, threads=threads
    )


def run_replay(
    replay_input: ReplayInput,
    learner: AnyLearner = "ideal",
    *,
    responses: Responses = "original",
    noise: float | None = None,
    record: str | Sequence[str] | None = None,
    threads: int | None = None,
) -> pd.DataFrame:
    if replay_input.choice_file:
        if learner != "ideal" or responses != "original" or noise is not None:
            raise InputError(
                "A file of urn data is replayed only with the default `learner`, `responses` and "
                "`noise`. For another learner's predictions, use `fit` with `predict`."
            )
        return _tabulate_choice_file(replay_input.choice_file, replay_input.responses, record)
    scenario, recorded = _replace_learners(replay_input, learner, record), replay_input.responses
    if noise is None and learner == "ideal":
        noise = replay_input.ideal_noise
    observed = _select_responses(replay_input, responses)
    has_missing = observed is not None and observed.hasnans
    trials = replay_stimuli(
        scenario,
        replay_input.recorded_stimuli,
        observed.fillna(0) if observed is not None and has_missing else observed,
        adapt_group=partial(_adapt_group, scenario, noise, keeps_learners=learner == "own"),
        threads=threads,
    )
    if observed is not None and has_missing:
        _mask_missing_responses(trials, observed.isna())
    if replay_input.is_from_file:
        computed = trials.drop(
            columns=["agent", "cohort", "age", "block", "trial"], errors="ignore"
        )
        kept = recorded.drop(columns=[*computed, "response", "confidence"], errors="ignore")
        trials = kept.join(computed)
    if "confidence" in recorded:
        trials["reported_confidence"] = recorded["confidence"]
    return trials


def score_true_responses(
    replay_input: ReplayInput, noise: float | None, threads: int | None
) -> Array:
    """The ideal learner's probability of each row's correct response."""
    if file := replay_input.choice_file:
        return file.scores["ideal_correct"].to_numpy()[file.dataset.usable]
    name = "response_probability"
    scores = run_replay(replay_input, responses="true", noise=noise, record=name, threads=threads)
    return scores[name].to_numpy()


def _tabulate_choice_file(
    file: ChoiceFile, recorded: pd.DataFrame, record: str | Sequence[str] | None
) -> pd.DataFrame:
    names = list(MEASURES if record is None else [record] if isinstance(record, str) else record)
    for name in set(names).difference(MEASURES):
        raise InputError(f"Unknown column {name!r}. {suggest_name(name, MEASURES)}")
    scores = file.scores.copy()
    _update_running_means(scores, [file.dataset.frame["sequence"]])
    kept = recorded.drop(columns=[*MEASURES, "reported_confidence"], errors="ignore")
    kept = kept.rename(columns={"confidence": "reported_confidence"})
    return kept.join(scores.loc[file.dataset.usable, names].reset_index(drop=True))


def _replace_learners(
    replay_input: ReplayInput, learner: AnyLearner, record: str | Sequence[str] | None
) -> Scenario:
    scenario = replay_input.scenario
    if record is not None:
        names = {record} if isinstance(record, str) else set(record)
        for name in names.difference(recordable := scenario.list_recordable_columns()):
            raise InputError(f"Unknown column {name!r}. {suggest_name(name, recordable)}")
        record = tuple(names | {name.removeprefix("avg_") for name in names})
    changes: dict[str, Any] = {"record": record}
    if learner == "own":
        if replay_input.is_from_file or scenario.needs_agents:
            raise InputError(
                "Only a run without hooks or agent classes has learners that can be replayed. "
                "Describe the learner, as in learner={'lam': 1}."
            )
        return scenario.model_copy(update=changes)
    if not isinstance(learner, Learner):
        learner = Learner(**({} if isinstance(learner, str) else learner))
    cohort_keys = Cohort.model_fields.keys() - Learner.model_fields.keys()
    settings = {
        key: value for key, value in learner.get_specified().items() if key not in cohort_keys
    }
    changes["population"] = tuple(
        Cohort(
            **{key: value for key, value in cohort.get_specified().items() if key in _AGENT_KEYS},
            **settings,
        )
        for cohort in scenario.population
    )
    changes["conditions"] = {
        name: Condition(task=c.task) for name, c in scenario.conditions.items()
    }
    return scenario.model_copy(update=changes | {"events": (), "network": None, "hooks": None})


def _adapt_group(
    scenario: Scenario, noise: float | None, spec: GroupSpec, *, keeps_learners: bool
) -> GroupSpec:
    task = spec.arm.task if noise is None else spec.arm.task.replace_noise(noise)
    try:
        for cohort in spec.cohorts:
            validate_cohort(task, cohort, has_network=scenario.network is not None)
    except ScenarioValidationError as error:
        raise InputError(f"The replayed learner: {error}") from None
    if not keeps_learners:
        spec = spec._replace(blocks=[b.model_copy(update={"set": None}) for b in spec.blocks])
    return spec._replace(arm=spec.arm._replace(task=task))


def _select_responses(replay_input: ReplayInput, selection: Responses) -> pd.Series[Any] | None:
    if selection == "original":
        require_recorded_columns(replay_input.responses, "response")
        return replay_input.responses["response"]
    return replay_input.stimuli["truth"] if selection == "true" else None


def _mask_missing_responses(trials: pd.DataFrame, is_missing: pd.Series[bool]) -> None:
    """Empty what depends on a missing response, and average over the responses that were made."""
    for name in _RESPONSE_DEPENDENT_DTYPES.keys() & set(trials):
        trials[name] = trials[name].astype(_RESPONSE_DEPENDENT_DTYPES[name]).mask(is_missing)
    _update_running_means(trials, [trials["agent"], trials["block"]])


def _update_running_means(trials: pd.DataFrame, block_keys: list[pd.Series[Any]]) -> None:
    """Recompute the means over each block so far, skipping missing values."""
    for mean_name, name in RUNNING_MEANS.items():
        if mean_name in trials:
            total = trials[name].astype(float).fillna(0).groupby(block_keys).cumsum()
            trials[mean_name] = total / trials[name].notna().groupby(block_keys).cumsum()
