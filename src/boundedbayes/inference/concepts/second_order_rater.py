"""A second-order rater, after Fleming & Daw (2017).

The rater is a Bayesian who never sees the learner's belief. It has two sources of evidence about
the right answer y: a copy of the examples in which each label is flipped with probability `noise`,
and the response a. It takes the learner to get each item right with probability `trust`,
independently of the copy, so that

    P(a is right | copy, a) = p(a) / Σ_y p(y) · ((1 − trust) / trust)^d(y, a),

where p is its predictive given the copy, and d counts the items on which y and a differ.
"""

from functools import partial
from typing import Annotated, cast

import numpy as np
from pydantic import AfterValidator, field_validator

from boundedbayes._core.array_types import Array, Floats, Ints, Keys
from boundedbayes._core.random_streams import derive_stream, draw_uniform_rows
from boundedbayes.config.base import ConfigModel, ScenarioValidationError
from boundedbayes.config.column_spec import ColumnSpec
from boundedbayes.config.distributions import Quantity, validate_quantity
from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.config.parameter_values import ParameterValues, broadcast_constant
from boundedbayes.inference.concepts.base import ConceptBeliefState, Examples
from boundedbayes.inference.concepts.methods import Inference
from boundedbayes.inference.concepts.parameters import RATER_NOISE, RATER_TRUST
from boundedbayes.rules.bound_rule import Tempering

RATER_COLUMN = ColumnSpec("rater", dependency="response", is_recordable=False)
_DEFAULT_NOISE = 0.05
_MIN_NOISE = 1e-12  # keeps the log-odds of a label finite where `noise` is a parameter


class Rater(ConfigModel):
    """A second-order rater (Fleming & Daw 2017), which judges whether the response is right."""

    noise: Annotated[Quantity, AfterValidator(partial(validate_quantity, spec=RATER_NOISE))] = (
        _DEFAULT_NOISE
    )
    """The chance that each label is flipped in the rater's copy of the examples; below 0.5."""
    trust: Annotated[Quantity, AfterValidator(partial(validate_quantity, spec=RATER_TRUST))] = 0.7
    """The chance that the rater gives to each item of the response being right; 0.5 is no clue."""
    inference: Inference = "enumerate"
    """How the rater infers the concept from its copy."""

    @property
    def reference_noise(self) -> float:
        """The `noise` of the belief state. An agent's exponent converts it to that agent's."""
        is_usable = type(self.noise) is float or (isinstance(self.noise, float) and self.noise > 0)
        return float(cast(float, self.noise)) if is_usable else _DEFAULT_NOISE

    @field_validator("inference")
    @classmethod
    def _validate_inference(cls, inference: Inference) -> Inference:
        if not (isinstance(inference, str) or isinstance(inference.particles, int)):
            raise ScenarioValidationError(
                "A rater's `particles` must be a constant whole number.", "particles"
            )
        return inference


def combine_noise[Noise: (float, Floats)](label_noise: float, copy_noise: Noise) -> Noise:
    """A label in the copy is wrong if either the original or the copying is, but not both."""
    return label_noise + copy_noise - 2 * label_noise * copy_noise


def rate_outputs(predictive: Floats, outputs: Array, trust: float) -> Floats:
    """Each rater's probability that each of `outputs` is right, as (outputs, raters)."""
    differences = np.arange(predictive.shape[1]) ^ outputs[:, None]
    evidence = _compute_relative_likelihoods(trust, differences) @ predictive.T
    return np.asarray(predictive.T[outputs] / evidence)


def _compute_relative_likelihoods(trust: Floats | float, differences: Array) -> Floats:
    """The likelihood of a response that is wrong in the bits `differences`, over a right one's."""
    return np.asarray(((1 - trust) / trust) ** np.bitwise_count(differences))


class SecondOrderRater:
    """One rater for each key.

    The noise of `belief_state` must combine `label_noise` with `settings.reference_noise`.
    """

    def __init__(
        self, settings: Rater, label_noise: float, belief_state: ConceptBeliefState, keys: Keys
    ) -> None:
        self._settings, self._label_noise = settings, label_noise
        self.belief_state, self._keys = belief_state, keys

    def begin_block(self, block: int, parameters: ParameterValues) -> None:
        """`parameters` has every agent's values, which hold for the block."""
        self._block = block
        self._noise = self._get_values(parameters, RATER_NOISE, self._settings.noise)
        self._trust = self._get_values(parameters, RATER_TRUST, self._settings.trust)
        self._exponents = broadcast_constant(1.0, len(self._keys))
        if RATER_NOISE.name in parameters.specified:
            noise = combine_noise(
                self._label_noise, np.r_[self._settings.reference_noise, self._noise]
            )
            log_odds = np.log(1 / np.maximum(noise, _MIN_NOISE) - 1)
            self._exponents = log_odds[1:] / log_odds[0]
        self.belief_state.begin_block(block)

    def prepare_trial(self, trial: int, examples: Examples, test: Ints) -> None:
        sequence, types, labels = examples.sequence, examples.stimulus_types, examples.labels
        if self._settings.reference_noise:
            stream = derive_stream("copy", self._block, trial)
            uniforms = draw_uniform_rows(self._keys, stream, types.shape[1])
            is_flipped = uniforms < self._noise[:, None]
            types, test, labels = types[sequence], test[sequence], labels[sequence] ^ is_flipped
            sequence = np.arange(len(sequence), dtype=np.int32)
        self.belief_state.prepare_trial(trial, Examples(sequence, types, labels), test)

    def update_beliefs(self, rows: slice, *, responds_first: bool) -> Floats:
        """Learn from the copy. Returns the predictive as it stood when the response was made."""
        state = self.belief_state
        previous = state.compute_predictive(rows) if responds_first else None
        state.update_beliefs(rows, Tempering(self._exponents[rows]), compute_kl=False)
        return state.compute_predictive(rows) if previous is None else previous

    def rate_responses(self, rows: slice, predictive: Floats, responses: Array) -> Floats:
        """The probability that each response of the agents in `rows` is right."""
        outputs, trust = np.arange(predictive.shape[1], dtype=np.int32), self._trust[rows]
        differences = outputs ^ responses[:, None]
        if trust.strides == (0,):  # a lookup is faster than a power per element
            odds = _compute_relative_likelihoods(float(trust[0]), outputs)[differences]
        else:
            odds = _compute_relative_likelihoods(trust[:, None], differences)
        evidence = (predictive * odds).sum(axis=1)
        return np.asarray(predictive[np.arange(len(responses)), responses] / evidence)

    def _get_values(
        self, parameters: ParameterValues, spec: ParameterSpec, setting: Quantity
    ) -> Floats:
        if (values := parameters.get_specified(spec)) is not None:
            return values
        return broadcast_constant(cast(float, setting), len(self._keys))
