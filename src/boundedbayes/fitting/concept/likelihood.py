"""The likelihood of concept responses. See docs/fitting-concepts.md."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from math import log
from typing import ClassVar, NamedTuple, Self

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._core.errors import InputError
from boundedbayes.config.distributions import Free, Parameter
from boundedbayes.config.parameter_spec import ParameterSpec, SoftLogCoordinate
from boundedbayes.fitting.concept.constraints import validate_trial_count
from boundedbayes.fitting.concept.local_approximation import ConceptModel, Expansion, Weights
from boundedbayes.fitting.concept.predictive import UpdateParameters
from boundedbayes.fitting.concept.stimulus_sequences import StimulusSequence
from boundedbayes.fitting.likelihood import (
    LearnerValues,
    Observations,
    Recentering,
    TaskValues,
    compute_tempering,
    get_batch_shape,
)
from boundedbayes.inference.concepts.base import validate_prior_exponent
from boundedbayes.inference.enumeration.refinement import HARD_CONSTRAINT_LOG_ODDS
from boundedbayes.learners.cohort import Cohort
from boundedbayes.lot.label_noise import compute_label_log_odds
from boundedbayes.lot.rule_weights import ProductionWeighting
from boundedbayes.responses.choice import LAPSE, LAPSE_YES
from boundedbayes.rules import FORGETTING
from boundedbayes.rules.bound_rule import probe_tempering
from boundedbayes.tasks import Concept

_NOISE_KEY = "task.noise"
_WEIGHT_KEY_PREFIX = "task.grammar.weights."
_MAX_EXPECTED_PROGRAM_SIZE = 15.0  # in nodes; enumeration is inaccurate for larger grammars
_MIN_PROBABILITY = 1e-12


class ResponseCounts(NamedTuple):
    """For each row, the number of responses in its event, outside it, and in its target event."""

    event_counts: Floats
    non_event_counts: Floats
    target_counts: Floats
    guess_probabilities: Floats | None  # of the event on a lapse; None means `lapse_yes`

    @property
    def total_counts(self) -> Floats:
        return self.event_counts + self.non_event_counts


class ItemLikelihood:
    """Judgments of single items, under feedback. See `Likelihood` and `LocalLikelihood`."""

    prediction_column: ClassVar[str] = "p_yes"
    is_expensive: ClassVar[bool] = True

    def __init__(
        self,
        task: Concept,
        cohort: Cohort,
        sequences: list[StimulusSequence],
        counts: ResponseCounts,
        segment_offsets: Array,
    ) -> None:
        self._task, self._rule = task, cohort.update_rule
        self._sequences, self._counts = sequences, counts
        self._rule_names = self._rule.list_parameter_names()
        self._segment_starts = segment_offsets[:-1]
        self._row_segments = np.repeat(
            np.arange(len(segment_offsets) - 1), np.diff(segment_offsets)
        )
        weights = task.grammar.weights
        free_weight_names = [name for name, weight in weights.items() if isinstance(weight, Free)]
        self._weighting = ProductionWeighting(
            task.create_grammar(cohort.ignores), free_weight_names
        )
        initial_size = self._weighting.compute_expected_size(self._get_weights({}))
        self._max_program_size = max(_MAX_EXPECTED_PROGRAM_SIZE, initial_size)
        specified = cohort.specified_parameters
        forgetting = specified.get(FORGETTING.name, 0.0)
        has_varying_rule = any(
            isinstance(specified.get(name), Parameter) for name in self._rule_names
        )
        self._model = ConceptModel(
            sequences,
            len(self._row_segments),
            self._weighting,
            has_forgetting=isinstance(forgetting, Free) or forgetting != 0,
            has_budget=probe_tempering(self._rule, {}).is_budgeted,
            has_varying_strength=isinstance(forgetting, float) and has_varying_rule,
        )
        self._expansion: Expansion | None = None

    def validate_free_parameters(self, free_names: Collection[str]) -> None:
        supported_names = [*self._rule_names, FORGETTING.name, LAPSE.name, LAPSE_YES.name]
        for name in free_names:
            is_task_parameter = name == _NOISE_KEY or name.startswith(_WEIGHT_KEY_PREFIX)
            if name not in supported_names and not is_task_parameter:
                raise InputError(
                    f"Concept responses have no information about `{name}`. Give it a value. These "
                    f"can be free: {', '.join(supported_names)}, `noise` and the grammar's "
                    "weights."
                )
        rule_name = next((name for name in self._rule_names if name in free_names), None)
        if rule_name and _NOISE_KEY in free_names:
            raise InputError(
                f"`noise` and `{rule_name}` cannot both be free: the responses identify only a "
                "label's log-odds, α·ln((1−noise)/noise). Fix `noise`, such as at 0.01."
            )
        if redundant_names := self._weighting.find_redundant_weights():
            raise InputError(
                f"The weights of {', '.join(redundant_names)} cannot be identified: a weight is "
                "only relative to its alternatives. Give at least one of them a value."
            )
        max_trials = max((sequence.trial_counts.max() for sequence in self._sequences), default=0)
        validate_trial_count(free_names, [*self._rule_names, _NOISE_KEY], max_trials)

    def get_task_spec(self, key: str) -> ParameterSpec:
        if key == _NOISE_KEY:
            return ParameterSpec(key, lower=1e-6, upper=0.4999, starting_values=(0.05,))
        weight = self._task.grammar.get_initial_weight(key.removeprefix(_WEIGHT_KEY_PREFIX))
        return ParameterSpec(
            key,
            lower=1e-3,
            upper=1e3,
            starting_values=(min(max(weight, 1e-3), 1e3),),
            search_coordinate=SoftLogCoordinate(knee=1e-3, max_value=1e4),  # only ratios matter
        )

    def initialize_approximation(self, values: LearnerValues, task_values: TaskValues) -> Self:
        if self._expansion is not None:
            return self
        return self._replace_expansion(self._resolve_expansion(values, task_values))

    def recenter_approximation(
        self, values: LearnerValues, task_values: TaskValues
    ) -> Recentering[Self]:
        if self._expansion is not None and self._model.is_expansion_valid(
            self._expansion,
            self._create_update_parameters(values, task_values),
            self._get_weights(task_values),
        ):
            return Recentering(self, requires_new_search=False)
        expansion, requires_new_search = self._create_expansion(
            values, task_values, is_coarse=False
        )
        return Recentering(self._replace_expansion(expansion), requires_new_search)

    def list_warnings(self, task_values: TaskValues) -> list[str]:
        # Where the data's gradient is small, the search can end just inside the limit.
        if self._compute_log_size_excess(task_values, margin=0.02) == 0:
            return []
        return [
            "The grammar's weights are at a bound: an expected program of "
            f"{self._max_program_size:.0f} nodes. The data favour still longer programs, so the "
            "intervals of the weights are unreliable. Try other operators or another `form`, or "
            "fix some weights."
        ]

    def compute_log_likelihood(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        probabilities = self._compute_response_probabilities(values, task_values)
        return self._sum_log_probabilities(probabilities, task_values)

    def compute_mixture_log_likelihood(
        self, values: LearnerValues, node_weights: Floats, task_values: TaskValues
    ) -> Floats:
        probabilities = self._compute_response_probabilities(values, task_values)
        return self._sum_log_probabilities(probabilities @ node_weights[:, None], task_values)[:, 0]

    def predict_probabilities(self, values: LearnerValues, task_values: TaskValues) -> Floats:
        parameters = self._create_update_parameters(values, task_values)
        weights = self._get_weights(task_values)
        with self._annotate_enumeration_errors(weights):
            probabilities = self._model.compute_target_probabilities(parameters, weights)
        return self._apply_lapses(probabilities, values)

    def get_observations(self) -> Observations:
        totals = self._counts.total_counts
        return Observations(self._counts.target_counts / np.where(totals, totals, np.nan), totals)

    def _replace_expansion(self, expansion: Expansion) -> Self:
        updated = copy(self)
        updated._expansion = expansion
        return updated

    def _resolve_expansion(self, values: LearnerValues, task_values: TaskValues) -> Expansion:
        """This instance's expansion, or else a new coarse one at the arguments."""
        if self._expansion is not None:
            return self._expansion
        return self._create_expansion(values, task_values, is_coarse=True).approximation

    def _create_expansion(
        self, values: LearnerValues, task_values: TaskValues, *, is_coarse: bool
    ) -> Recentering[Expansion]:
        guesses = self._counts.guess_probabilities
        lapse = max(float(np.median(self._broadcast_parameter(values, LAPSE))), 0.01)
        probability_floor = (0.5 if guesses is None else guesses.min()) * lapse
        parameters = self._create_update_parameters(values, task_values)
        weights = self._get_weights(task_values)
        with self._annotate_enumeration_errors(weights):
            return self._model.create_expansion(
                parameters, weights, probability_floor, is_coarse=is_coarse
            )

    @contextmanager
    def _annotate_enumeration_errors(self, weights: Weights) -> Iterator[None]:
        """Add hints for a fit to enumeration's errors, which are worded for a simulation."""
        try:
            yield
        except InputError as error:
            message = str(error)
            if weights:
                pairs = zip(self._weighting.weight_names, weights, strict=True)
                listing = ", ".join(f"{name} {weight:.2g}" for name, weight in pairs)
                message += f" The search had reached the weights {listing}: try fixing some."
            raise InputError(message) from error

    def _compute_response_probabilities(
        self, values: LearnerValues, task_values: TaskValues
    ) -> Floats:
        probabilities = self._model.compute_response_probabilities(
            self._resolve_expansion(values, task_values),
            self._create_update_parameters(values, task_values),
            self._get_weights(task_values),
        )
        return self._apply_lapses(probabilities, values)

    def _apply_lapses(self, probabilities: Floats, values: LearnerValues) -> Floats:
        """Mix `probabilities`, in place, with the probabilities of a guess."""
        if LAPSE.name not in values:
            return probabilities
        lapse = self._expand_to_rows(values[LAPSE.name])
        if self._counts.guess_probabilities is None:
            guesses = self._expand_to_rows(self._broadcast_parameter(values, LAPSE_YES))
        else:
            guesses = self._counts.guess_probabilities[:, None]
        probabilities *= 1 - lapse
        probabilities += lapse * guesses
        return probabilities

    def _expand_to_rows(self, segment_values: Floats) -> Floats:
        """A parameter's value in each row, in one column if it is equal at all nodes."""
        if (segment_values == segment_values[:, :1]).all():
            segment_values = segment_values[:, :1]
        return np.asarray(segment_values[self._row_segments])

    def _sum_log_probabilities(self, probabilities: Floats, task_values: TaskValues) -> Floats:
        counts, totals = self._counts, self._counts.total_counts
        terms = counts.event_counts[:, None] * np.log(probabilities + _MIN_PROBABILITY)
        terms += counts.non_event_counts[:, None] * np.log(1 - probabilities + _MIN_PROBABILITY)
        # A penalty per response bounds the expected program size for any sample size. It is cubic
        # so that the Hessian is continuous, and a search can move along the limit.
        terms -= totals[:, None] * (10 * self._compute_log_size_excess(task_values) ** 3)
        terms[totals == 0] = 0.0
        return np.asarray(np.add.reduceat(terms, self._segment_starts, axis=0))

    def _compute_log_size_excess(self, task_values: TaskValues, margin: float = -1e-9) -> float:
        """The log of the expected program size over its limit, plus `margin`; at least 0."""
        if not self._weighting.weight_names:
            return 0.0
        expected_size = self._weighting.compute_expected_size(self._get_weights(task_values))
        return max(log(expected_size / self._max_program_size) + margin, 0.0)

    def _get_weights(self, task_values: TaskValues) -> Weights:
        return tuple(
            task_values.get(_WEIGHT_KEY_PREFIX + name, self._task.grammar.get_initial_weight(name))
            for name in self._weighting.weight_names
        )

    def _create_update_parameters(
        self, values: LearnerValues, task_values: TaskValues
    ) -> UpdateParameters:
        noise = task_values.get(_NOISE_KEY, self._task.noise)
        tempering = compute_tempering(self._rule, values)
        validate_prior_exponent(tempering)
        return UpdateParameters(
            alpha_or_budget=tempering.alpha_or_budget,
            forgetting=self._broadcast_parameter(values, FORGETTING),
            has_budget=tempering.is_budgeted,
            label_log_odds=min(compute_label_log_odds(noise), HARD_CONSTRAINT_LOG_ODDS),
        )

    def _broadcast_parameter(self, values: LearnerValues, spec: ParameterSpec) -> Floats:
        """A parameter, or its default, as (segments, nodes)."""
        return np.broadcast_to(values.get(spec.name, spec.fill_value), get_batch_shape(values))


class GroupLikelihood(ItemLikelihood):
    """Predictions of whole groups. The target event of a row is the correct response."""

    prediction_column: ClassVar[str] = "p_correct"
