"""The inference methods that a scenario can name for concepts."""

from math import ceil, inf, isnan, log
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes.config.base import (
    CaseInsensitive,
    ConfigModel,
    DumpedByRuntimeType,
    ScenarioValidationError,
    StrictInteger,
)
from boundedbayes.config.distributions import Quantity, find_extremes, validate_quantity
from boundedbayes.config.limits import MAX_MOVES
from boundedbayes.inference.concepts.base import ConceptBeliefState
from boundedbayes.inference.concepts.parameters import PARTICLE_BYTES, PARTICLES
from boundedbayes.lot import Grammar
lazy from boundedbayes.inference.concepts.particle_counts import VariableParticleBeliefState
lazy from boundedbayes.inference.enumeration.belief_state import EnumeratedBeliefState
lazy from boundedbayes.inference.particles import ParticleBeliefState

_TRUTH_TABLE_BYTES = 200_000_000  # rounded from measured peaks


class Enumeration:
    """The tempered posterior over the whole grammar."""

    is_stochastic: ClassVar[bool] = False
    max_update_kl = inf
    shared_bytes = _TRUTH_TABLE_BYTES

    def create_belief_state(
        self, grammar: Grammar, noise: float, agents: AgentKeys, has_shared_stimuli: bool
    ) -> ConceptBeliefState:
        return EnumeratedBeliefState(grammar, noise, len(agents), has_shared_stimuli)

    def estimate_agent_bytes(
        self, trial_count: int, item_count: int, type_count: int, has_shared_stimuli: bool
    ) -> int:
        return 16 * trial_count + (0 if has_shared_stimuli else 5 * item_count + 24 * type_count)


def _validate_particle_count(quantity: Quantity) -> Quantity:
    """Check the bounds. A constant whole number becomes an `int`, which is not a parameter."""
    validate_quantity(quantity, PARTICLES)
    return int(quantity) if type(quantity) is float and quantity.is_integer() else quantity


class Particles(ConfigModel):
    """Sequential Monte Carlo over programs."""

    is_stochastic: ClassVar[bool] = True

    particles: Annotated[Quantity, AfterValidator(_validate_particle_count), DumpedByRuntimeType]
    """Programs held by each agent, from 1. 2.3 is 3 in 30% of blocks, and otherwise 2."""
    moves: Annotated[int, Field(ge=0, le=MAX_MOVES), StrictInteger] = 10
    """Metropolis–Hastings moves per particle per trial."""

    @property
    def max_update_kl(self) -> float:
        return log(self._find_max_count() or PARTICLES.upper)

    @property
    def shared_bytes(self) -> int:
        return 0

    def create_belief_state(
        self, grammar: Grammar, noise: float, agents: AgentKeys, has_shared_stimuli: bool
    ) -> ConceptBeliefState:
        keys = agents.get_keys()
        if isinstance(self.particles, int):
            return ParticleBeliefState(grammar, noise, keys, self.particles, self.moves)
        return VariableParticleBeliefState(grammar, noise, keys, self.moves)

    def estimate_agent_bytes(
        self, trial_count: int, item_count: int, type_count: int, has_shared_stimuli: bool
    ) -> int:
        # Counts that are not written out are checked by the belief state, once they are drawn.
        return PARTICLE_BYTES * (self._find_max_count() or 1) + 12 * min(item_count, type_count)

    def _find_max_count(self) -> int | None:
        """The largest particle count, or None if `particles` does not write its values out."""
        if isinstance(self.particles, int):
            return self.particles
        extremes = find_extremes(self.particles)
        return None if extremes is None or isnan(extremes[1]) else ceil(extremes[1])


def _validate_method_name(value: Any) -> Any:
    if isinstance(value, str) and value.lower() != "enumerate":
        raise ScenarioValidationError(
            f"Write `enumerate` or `{{particles: 20, moves: 10}}`, not {value!r}."
        )
    return value


type Inference = Annotated[
    Annotated[Literal["enumerate"], CaseInsensitive, Tag("<exact>")]
    | Annotated[Particles, Tag("<particles>")],
    Discriminator(lambda value: "<exact>" if isinstance(value, str) else "<particles>"),
    BeforeValidator(_validate_method_name),
]
type InferenceMethod = Enumeration | Particles


def resolve_method(inference: Inference) -> InferenceMethod:
    return Enumeration() if isinstance(inference, str) else inference
