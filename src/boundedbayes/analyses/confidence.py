"""The predictors of confidence of Mills et al. (2023), calibration and the type-2 ROC area."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from boundedbayes._core.errors import InputError
from boundedbayes._core.formatting import CaptionedTable
from boundedbayes._core.validation import validate_arguments
from boundedbayes.analyses import metacognition
from boundedbayes.analyses.confidence_statistics import (
    DEFAULT_SPLIT_COUNT,
    LEVEL_LABELS,
    PREDICTORS,
    Level,
    aggregate_points,
    correlate_predictors,
    correlate_split_halves,
    correlate_wordings,
    fit_regression_models,
    format_statistics,
    list_level_labels,
)
from boundedbayes.analyses.confidence_storage import (
    TRIALS_FILE,
    ConfidenceMetadata,
    read_csv_trials,
)
from boundedbayes.data.dataset import RowUsage
from boundedbayes.data.probability_scales import ProbabilityScale
from boundedbayes.data.row_filters import RowFilter
from boundedbayes.data.tables import SIMULATED_DATA_NOTE
from boundedbayes.responses.measures import MEASURES
from boundedbayes.runs.replay import run_replay, score_true_responses
from boundedbayes.runs.replay_input import RunOrFile, open_replay_input, require_recorded_columns
from boundedbayes.scenario import ScenarioSource
from boundedbayes.storage.csv_export import write_csv
from boundedbayes.storage.directory import StagingDirectory
from boundedbayes.storage.manifest import Manifest
from boundedbayes.storage.parquet import read_table, write_table
from boundedbayes.storage.stored_result import DisplayBlock, StoredResult, parse_metadata
lazy from boundedbayes.analyses.confidence_report import ConfidencePlots, build_confidence_report

_CSV_TABLE_NAMES = (
    "predictors",
    "aic",
    "wordings",
    "split_half",
    "learning",
    "metacognition",
    "calibration",
    "age_trends",
    "participants",
    "trials",
)

_SIMULATED_SCALE_NOTE = "Read confidence on the continuous scale of 0 to 100 (simulated)."


@dataclass(frozen=True, repr=False)
class ConfidenceAnalysis(StoredResult):
    """Confidence ratings and the ideal learner's predictors. An undefined statistic is NaN.

    Methods that take a `level` first average over each ``"concept"`` and trial number, or each
    ``"participant"``, or use every single ``"trial"``. The default is the analysis's `level`.

    Attributes
    ----------
    trials : DataFrame
        A row per rated prediction: ``participant``, ``wording``, ``concept``, ``trial`` (from 1),
        ``confidence``, the predictors, and ``ideal_correct``, the probability that the ideal
        learner is correct when it samples its response from its predictive distribution. It also
        has those of ``age``, ``cohort`` and ``wave`` that vary. ``wording`` is the condition.
    has_concepts : bool
        False outside the concept task, where ``concept`` is the strength of the evidence: the
        ideal learner's largest probability, to two decimals.
    noise : float
        The probability of a wrong label that the ideal learner assumes.
    usage : RowUsage
        The number of rows used, and the reasons for excluding the others.
    """

    KIND: ClassVar[str] = "confidence"

    name: str
    trials: pd.DataFrame
    level: Level
    noise: float
    simulated: bool
    usage: RowUsage
    notes: tuple[str, ...]
    has_concepts: bool = True

    def points(self, level: Level | None = None) -> pd.DataFrame:
        """The mean rating and predictors that are correlated."""
        return aggregate_points(self.trials, level or self.level)

    def predictors(self, level: Level | None = None) -> pd.DataFrame:
        """Table 2: each predictor's Pearson correlation with confidence, and a two-sided p."""
        return correlate_predictors(self.points(level))

    def aic(self, level: Level | None = None) -> pd.DataFrame:
        """Least-squares regressions of confidence on correctness, response probability and both.

        The AIC is Gaussian, and counts the intercept and the residual variance as parameters.
        """
        return fit_regression_models(self.points(level))

    def wordings(self) -> pd.DataFrame:
        """For each pair of wordings, the correlation of their mean ratings by concept and trial."""
        return correlate_wordings(self.trials)

    def split_half(self, *, splits: int = DEFAULT_SPLIT_COUNT, seed: int = 0) -> pd.DataFrame:
        """Correlations between halves of the participants, within a wording and between two.

        Each wording's participants are halved at random, so both correlations have the same sample
        size. `r` is the mean over pairs of halves and over `splits`, and `sd` is its standard
        deviation over splits.
        """
        return correlate_split_halves(self.trials, splits, seed)

    def learning(self) -> pd.DataFrame:
        """Figure 3: by trial, the proportion correct, the ideal learner's, and the mean rating."""
        return self.trials.groupby("trial")[["correct", "ideal_correct", "confidence"]].mean()

    def participants(self) -> pd.DataFrame:
        """Each participant's accuracy, confidence, overconfidence, Brier score and ROC area.

        All are on the scale of probabilities, and there is a row for each wave. The type-2 ROC
        area is the probability that a correct response is rated above a wrong one.
        """
        return metacognition.score_participants(self.trials)

    def metacognition(self) -> pd.DataFrame:
        """Their means and 95% intervals: overall, and by age, cohort and condition."""
        return metacognition.summarize_groups(self.trials)

    def age_trends(self) -> pd.DataFrame:
        """The slope per year of those statistics over participants, its 95% interval and p."""
        return metacognition.fit_age_trends(self.participants())

    def calibration(self, by: str | None = None) -> pd.DataFrame:
        """Accuracy in ten bins of confidence, or in five `by` "age", "cohort" or "condition"."""
        groups = metacognition.select_grouping(self.trials, by)
        return metacognition.tabulate_calibration(self.trials, groups)

    @property
    def plot(self) -> ConfidencePlots:
        """Figures: `ratings`, `learning_curves`, `regressions`, `calibration` and `by_age`."""
        return ConfidencePlots(self.trials, self.level, self.simulated)

    def compute_tables(self) -> dict[str, pd.DataFrame]:
        """Every table of statistics by name, at all three levels."""
        predictor_tables = {level: self.predictors(level) for level in LEVEL_LABELS}
        aic_tables = {level: self.aic(level) for level in LEVEL_LABELS}
        calibration_tables = {
            by: metacognition.tabulate_calibration(self.trials, groups)
            for by, groups in metacognition.list_groupings(self.trials).items()
        }
        return {
            "predictors": pd.concat(predictor_tables, names=["level"]),
            "aic": pd.concat(aic_tables, names=["level"]),
            "wordings": self.wordings(),
            "split_half": self.split_half(),
            "learning": self.learning(),
            "metacognition": self.metacognition(),
            "calibration": pd.concat(calibration_tables, names=["by"]),
            "age_trends": self.age_trends(),
            "participants": self.participants(),
        }

    def html(self) -> str:
        return build_confidence_report(
            self.trials,
            name=self.name,
            description=self._describe_data(),
            default_level=self.level,
            is_simulated=self.simulated,
            has_concepts=self.has_concepts,
        )

    @classmethod
    def _list_file_names(cls) -> Sequence[str]:
        return [TRIALS_FILE, *(f"{name}.csv" for name in _CSV_TABLE_NAMES)]

    def _write_files(self, staging: StagingDirectory) -> None:
        for name, table in self.compute_tables().items():
            write_csv(staging / f"{name}.csv", [table.reset_index()])
        write_csv(staging / "trials.csv", [self.trials])
        write_table(staging / TRIALS_FILE, self.trials)
        metadata = ConfidenceMetadata.model_validate(self, from_attributes=True)
        staging.metadata = metadata.model_dump(mode="json")

    @classmethod
    def _read_files(cls, directory: Path, manifest: Manifest, **options: Any) -> Self:
        metadata = parse_metadata(ConfidenceMetadata, directory, manifest)
        if TRIALS_FILE in manifest.files:
            trials = read_table(directory / TRIALS_FILE)
        else:
            trials = read_csv_trials(directory, is_simulated=metadata.simulated)
        return cls(
            name=metadata.name,
            trials=trials,
            level=metadata.level,
            noise=metadata.noise,
            simulated=metadata.simulated,
            usage=metadata.usage or RowUsage(len(trials), {}),
            notes=metadata.notes,
            has_concepts=metadata.has_concepts,
        )

    def _list_display_blocks(self) -> Sequence[DisplayBlock]:
        level_label = list_level_labels(has_concepts=self.has_concepts)[self.level]
        tables = {
            f"Correlations with confidence, by {level_label}": self.predictors().query("n > 0"),
            "Regressions": self.aic().query("n > 0"),
        }
        if self.has_concepts:
            tables |= {"Between wordings": self.wordings(), "Split halves": self.split_half()}
        summary = metacognition.format_group_summary(self.metacognition())
        tables |= {
            "Calibration and type-2 ROC area: means over participants, with 95% intervals": summary,
            "Change per year of age, over participants": self.age_trends(),
        }
        captioned_tables = [
            CaptionedTable(caption, format_statistics(table))
            for caption, table in tables.items()
            if len(table)
        ]
        return [f"{self.name}: {self._describe_data()}", *captioned_tables]

    def _describe_data(self) -> str:
        participant_count = self.trials["participant"].nunique()
        noun = "participant" if participant_count == 1 else "participants"
        if self.simulated:
            noun = f"simulated {noun}"
        sentences = [f"{participant_count:,} {noun}.", str(self.usage), *self.notes]
        if self.trials["response_probability"].notna().any():
            noise_clause = f", with noise {self.noise:g}" if self.has_concepts else ""
            sentences.append(f"Predictors come from the ideal learner{noise_clause}.")
        return " ".join(sentences)


@validate_arguments
def confidence(
    source: RunOrFile,
    *,
    level: Level | None = None,
    noise: float | None = None,
    scenario: ScenarioSource | None = None,
    columns: Mapping[str, str] | None = None,
    scale: ProbabilityScale = None,
    where: RowFilter | None = None,
    first: str | int | None = None,
    threads: int | None = None,
) -> ConfidenceAnalysis:
    """Compare ratings with what the ideal learner makes of the same stimuli and responses.

    Stacked blocks are excluded, as in Mills et al. (2023).

    Parameters
    ----------
    source
        A `Result` or results directory of any task, or a file of concept or urn data.
    level
        The default unit of the correlations: ``"concept"`` (× trial), ``"participant"`` or
        ``"trial"``. By default it is ``"concept"`` in the concept task, and otherwise ``"trial"``.
    noise, scenario, columns, scale, where, first, threads
        As in `replay`.
    """
    replay_input = open_replay_input(
        source, scenario=scenario, columns=columns, scale=scale, where=where, first=first
    ).drop_stacked_blocks()
    responses, stimuli = replay_input.responses, replay_input.stimuli
    require_recorded_columns(responses, "confidence")
    noise = replay_input.ideal_noise if noise is None else noise
    scores = run_replay(replay_input, noise=noise, record=MEASURES, threads=threads)
    has_concepts = replay_input.has_concepts
    trials = pd.DataFrame(
        {
            "participant": responses["participant" if "participant" in responses else "agent"],
            "wording": responses.get("condition", "all"),
            "concept": stimuli["concept"] if has_concepts else _label_evidence(scores),
            "trial": stimuli["trial"],
            "confidence": responses["confidence"],
            **{name: scores[name].astype(float) for name in PREDICTORS if name in MEASURES},
            "log_ratio": np.log(scores["ratio"]),
            "ideal_correct": score_true_responses(replay_input, noise, threads),
            **{
                str(name): column
                for name, column in responses.filter(["age", "cohort", "wave"]).items()
                if column.nunique() > 1
            },
        }
    )
    has_no_score = trials[["correct", "response_probability"]].isna().all(axis="columns")
    usage, is_usable = replay_input.usage.exclude_rows(
        {
            "with no response": has_no_score.to_numpy(),
            "with no rating": responses["confidence"].isna().to_numpy(),
        }
    )
    if not is_usable.any():
        raise InputError(f"No trial has both a response and a rating. {usage}")
    trials = trials[is_usable].reset_index(drop=True)
    notes = replay_input.notes if replay_input.is_from_file else (_SIMULATED_SCALE_NOTE,)
    if unknown_count := trials["correct"].isna().sum():
        notes += (
            f"{unknown_count:,} rows have no `truth` or `correct`, so calibration and the ROC area "
            "use the ideal learner's probability that their response is correct.",
        )
    return ConfidenceAnalysis(
        name=replay_input.scenario.name,
        trials=trials,
        level=level or ("concept" if has_concepts else "trial"),
        noise=noise or 0.0,
        simulated=not replay_input.is_from_file or SIMULATED_DATA_NOTE in notes,
        usage=usage,
        notes=notes,
        has_concepts=has_concepts,
    )


def _label_evidence(scores: pd.DataFrame) -> pd.Categorical[str]:
    """The strength of each row's evidence: the ideal learner's largest probability, rounded."""
    codes, values = pd.factorize(
        scores["max_probability"].round(2), sort=True, use_na_sentinel=False
    )
    labels = ["unknown" if np.isnan(value) else f"p = {value:.2f}" for value in values]
    return pd.Categorical.from_codes(codes, pd.Index(labels))
