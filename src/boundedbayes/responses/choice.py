"""Choices among outcomes: limited samples, a choice model, temperature, perseveration, lapses."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

import numpy as np

from boundedbayes._core.array_types import Array, Floats, Ints
from boundedbayes._core.errors import InputError, wrap_user_errors
from boundedbayes._core.random_streams import derive_stream
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.config.parameter_spec import ParameterSpec, ValueRange
from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.responses.base import ResponseContext, ResponseModel
from boundedbayes.responses.sample_counts import enumerate_sample_counts

SAMPLES = ParameterSpec(
    "samples",
    lower=1,
    upper=10_000,
    description="Respond and rate from this many draws from the predictive (rounded), not the "
    "whole of it.",
    typical_range=(1, 9),
    starting_values=(3.5, 1.5, 7.5, 15.5),
)
TEMPERATURE = ParameterSpec(
    "temperature",
    lower=1e-3,
    upper=1e6,
    default=1.0,
    description="Choice probabilities are raised to the power 1/temperature. Above 1, choices are "
    "noisier than the belief.",
    typical_range=ValueRange(0.5, 2, is_geometric=True),
    starting_values=(1, 0.3, 0.6, 2, 4),
)
PERSEVERATION = ParameterSpec(
    "perseveration",
    lower=0,
    upper=1,
    default=0.0,
    description="The chance of repeating the block's previous response.",
    typical_range=(0.05, 0.4),
    starting_values=(0.1, 0.02, 0.3, 0.6),
)
LAPSE = ParameterSpec(
    "lapse",
    lower=0,
    upper=1,
    default=0.0,
    description="The chance of a uniformly random response; under feedback, per item.",
    typical_range=(0.02, 0.2),
    starting_values=(0.05, 0.01, 0.15, 0.4),
)
LAPSE_YES = ParameterSpec(
    "lapse_yes",
    lower=0,
    upper=1,
    default=0.5,
    description='Under feedback, the chance of "yes" on a lapse.',
    typical_range=(0.3, 0.7),
    starting_values=(0.5,),
)
CHOICE_PARAMETERS = (SAMPLES, TEMPERATURE, PERSEVERATION, LAPSE, LAPSE_YES)
RESPONSE_COLUMN = ColumnSpec("response", np.int32)
PREDICTIVE_COLUMN = ColumnSpec("predictive", dependency="response", is_recordable=False)
MIN_PROBABILITY = 1e-300  # keeps the log-likelihood of an impossible response finite

type PredictiveSource = Callable[[ResponseSampler], object]
"""Passes a chunk's predictives to a sampler, often without ever storing them."""


class ChoiceModel(ResponseModel[Ints]):
    """How a learner chooses, given its predictive. Subclass it, and override one method.

    `compute_choice_probabilities` serves both to simulate and to fit. `samples` acts before it,
    and `temperature`, `perseveration` and `lapse` after it.
    """

    description: ClassVar[str] = "choice model"
    chooses_mode: ClassVar[bool] = False
    """Whether the choice depends only on which outcome is the most probable."""
    samples_in_kernel: ClassVar[bool] = False
    """Whether `sample_from_source` gives the source a sampler that makes the final response."""

    @abstractmethod
    def compute_choice_probabilities(
        self, predictive: Floats, parameters: Mapping[str, Floats]
    ) -> Floats:
        """The probability of choosing each outcome, as (agents, outcomes), up to a factor per row.

        Parameters
        ----------
        predictive
            The learner's probability of each outcome, as (agents, outcomes). Where items are
            judged one by one, a row is one item's probabilities of "no" and "yes".
        parameters
            An array with a value per row for each declared parameter.
        """

    def sample_responses(self, belief: Floats, context: ResponseContext) -> None:
        self.sample_from_source(
            lambda sampler: sampler.sample_responses(belief), context, belief.shape[1]
        )

    def sample_from_source(
        self,
        source: PredictiveSource,
        context: ResponseContext,
        outcome_count: int,
        item_count: int = 0,
    ) -> None:
        """Write the responses and the measures of the predictive that `context.outputs` requires.

        With an `item_count`, an outcome is that many bits, which are judged independently.
        """
        outputs, agent_count = context.outputs, len(context.keys)
        predictive = outputs.get("predictive", np.empty((agent_count, outcome_count)))
        response = outputs.get("response", np.empty(agent_count, np.int32))
        source(create_sampler(context, outputs | {"predictive": predictive}, item_count))
        if item_count:
            probabilities = self._combine_items(predictive, context.parameters, item_count)
        else:
            probabilities = self._call_model(predictive, context.parameters)
        sampler = create_sampler(context, {"response": response}, item_count, resample=False)
        sampler.sample_responses(probabilities)
        if "response_probability" in outputs:
            outputs["response_probability"][:] = predictive[np.arange(agent_count), response]

    def compute_log_probability(
        self, belief: Floats, responses: Ints, parameters: ParameterValues
    ) -> Floats:
        return self.score_responses(self.predict_responses(belief, parameters), responses)

    def score_responses(self, probabilities: Floats, responses: Ints) -> Floats:
        """The log probability of each response, from what `predict_responses` gave."""
        chosen = probabilities.take(np.arange(len(responses)) * probabilities.shape[1] + responses)
        return np.asarray(np.log(chosen.clip(min=MIN_PROBABILITY)))

    def predict_responses(
        self,
        predictive: Floats,
        parameters: ParameterValues,
        previous: Floats | None = None,
        *,
        is_item: bool = False,
        spacing: int = 0,
    ) -> Floats:
        """Each response's probability. See `apply_errors` and `enumerate_sample_counts`."""
        probabilities = self._average_over_samples(predictive, parameters, spacing)
        return self.apply_errors(probabilities, parameters, previous, is_item=is_item)

    def choose_from_frequencies(self, frequencies: Floats, parameters: ParameterValues) -> Floats:
        """The probability of intending each response, given a predictive or its samples."""
        weights = self._call_model(frequencies, parameters)
        if (temperature := parameters.get_specified(TEMPERATURE)) is None:
            return weights
        weights = (weights / weights.max(axis=1, keepdims=True)) ** (1 / temperature[:, None])
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def apply_errors(
        self,
        intended: Floats,
        parameters: ParameterValues,
        previous: Floats | None,
        *,
        is_item: bool,
    ) -> Floats:
        """Mix in repeats of the `previous` response, given as a distribution, and then lapses.

        If `is_item`, the outcomes are "no" and "yes".
        """
        probabilities = intended
        if previous is not None:
            perseveration = parameters.get_values(PERSEVERATION)[:, None]
            probabilities = intended + perseveration * (previous - intended)
        if (lapse := parameters.get_specified(LAPSE)) is None:
            return probabilities
        guesses: Floats | float = 1 / intended.shape[1]
        if is_item:
            lapse_yes = parameters.get_values(LAPSE_YES)
            guesses = np.column_stack([1 - lapse_yes, lapse_yes])
        return probabilities + lapse[:, None] * (guesses - probabilities)

    def is_changed_by_samples(self, parameter_names: Collection[str]) -> bool:
        """Whether `samples` affects the choices of a learner who specifies these parameters."""
        return True

    def _average_over_samples(
        self, predictive: Floats, parameters: ParameterValues, spacing: int
    ) -> Floats:
        """The choice probabilities, averaged over every way that `samples` draws can fall."""
        samples = parameters.get_specified(SAMPLES)
        if samples is None or not self.is_changed_by_samples(parameters.specified):
            return self.choose_from_frequencies(predictive, parameters)
        probabilities = np.zeros_like(predictive)
        for sampled in enumerate_sample_counts(predictive, samples, spacing):
            selected, weights = parameters.select_agents(sampled.repeated_rows), sampled.log_weights
            choices = self.choose_from_frequencies(sampled.frequencies, selected)
            choices = choices.reshape(*weights.shape, -1)
            probabilities[sampled.rows] += np.vecmat(np.exp(weights), choices)
        return probabilities

    def _combine_items(
        self, predictive: Floats, parameters: ParameterValues, item_count: int
    ) -> Floats:
        """The joint probabilities of judging each item by this model, from its marginal."""
        probabilities = np.ones_like(predictive)
        for item in range(item_count):
            bits = np.arange(predictive.shape[1]) >> item & 1
            marginals = [predictive[:, bits == bit].sum(axis=1) for bit in (0, 1)]
            probabilities *= self._call_model(np.column_stack(marginals), parameters)[:, bits]
        return probabilities

    def _call_model(self, predictive: Floats, parameters: ParameterValues) -> Floats:
        method = f"The choice model {type(self).__name__}'s `compute_choice_probabilities`"
        hint = f"It must return probabilities of shape {predictive.shape}: (agents, outcomes)."
        with wrap_user_errors(method, hint), np.errstate(all="ignore"):  # NaN is refused below
            returned: Any = self.compute_choice_probabilities(
                predictive.copy(), parameters.get_read_only(self.parameters)
            )
            weights = np.asarray(returned, float, order="C")
        if weights.shape != predictive.shape:
            raise InputError(f"{method} returned shape {weights.shape}. {hint}")
        totals = weights.sum(axis=1, keepdims=True)
        if not (weights.min() >= 0 and 0 < totals.min() <= totals.max() < np.inf):
            is_valid = (weights >= 0).all(axis=1) & (totals[:, 0] > 0) & (totals[:, 0] < np.inf)
            row = int(is_valid.argmin())
            raise InputError(
                f"{method} returned {weights[row].tolist()!r:.80} for "
                f"{parameters.describe_agent(self.parameters, row)}. {hint} They must be finite, "
                "not negative and not all 0, for any values within the parameters' bounds."
            )
        return np.asarray(weights / totals)


class CompiledChoiceModel(ChoiceModel):
    """A choice model that the sampling kernel implements, fused with the belief's update."""

    samples_in_kernel = True

    def sample_from_source(
        self,
        source: PredictiveSource,
        context: ResponseContext,
        outcome_count: int,
        item_count: int = 0,
    ) -> None:
        source(create_sampler(context, context.outputs, item_count, choose_mode=self.chooses_mode))


def create_sampler(
    context: ResponseContext,
    outputs: dict[str, Array],
    item_count: int,
    *,
    choose_mode: bool = False,
    resample: bool = True,
) -> ResponseSampler:
    parameters = context.parameters
    return ResponseSampler(
        context.keys,
        derive_stream("response", context.block, context.trial),
        outputs,
        choose_mode=choose_mode,
        lapse=parameters.get_specified(LAPSE),
        lapse_yes=parameters.get_values(LAPSE_YES) if item_count else None,
        samples=parameters.get_specified(SAMPLES) if resample else None,
        item_count=item_count,
        observed_responses=context.observed_responses,
        temperature=parameters.get_specified(TEMPERATURE),
        perseveration=parameters.get_specified(PERSEVERATION),
        previous_responses=context.previous_responses,
    )
