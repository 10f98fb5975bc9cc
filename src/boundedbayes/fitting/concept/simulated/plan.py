"""What a simulated likelihood must simulate, with how many replicates, and on which grids."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil

from boundedbayes.config.parameter_spec import ParameterSpec
from boundedbayes.fitting.concept.simulated.axes import select_axes, select_rule_axes
from boundedbayes.fitting.concept.simulated.grid import (
    GROUP_COUNT,
    AxisSpec,
    GridAxis,
    Node,
    SimulationGrid,
)
from boundedbayes.fitting.concept.simulated.recorded_trials import RecordedTrials
from boundedbayes.fitting.concept.simulated.replicates import (
    RUNNING_MEASURE,
    LearnerSimulator,
    RaterSimulator,
    ReplicateSimulator,
)
from boundedbayes.inference.concepts.methods import resolve_method
from boundedbayes.inference.concepts.parameters import (
    PARTICLES,
    RATER_NOISE,
    RATER_TRUST,
)
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.choice import LAPSE, LAPSE_YES, PERSEVERATION, SAMPLES, TEMPERATURE
from boundedbayes.rules import FORGETTING
from boundedbayes.tasks import Concept

# Replicates per stimulus sequence.
_MIN_REPLICATES, _REPLICATES_PER_PRESENTATION, _MAX_REPLICATES = 1000, 24, 32768
_RATED_REPLICATE_FACTOR = 3  # a replicate has many particles, but only one certainty
_RATER_REPLICATE_DIVISOR = 4  # a rater's histogram is not divided among the responses
_COARSE_REPLICATE_DIVISOR = 8
# Above this many responses the nodes get closer. The bias of smoothing grows with the square
# of their spacing, and so stays a constant fraction of a standard error.
_FULL_SPACING_RESPONSE_COUNT = 500
# Upper limits of the spacing factor. Ratings would show the smoothing as variance.
_RATED_SPACING_FACTOR, _DETERMINISTIC_SPACING_FACTOR = 0.4, 0.2


@dataclass(frozen=True)
class SimulationPlan:
    """The simulations for the `response_count` responses of `data`."""

    task: Concept
    cohort: Cohort
    data: RecordedTrials
    response_count: float

    @property
    def is_rater_scored(self) -> bool:
        return self.data.rated is not None and self.cohort.rater is not None

    @property
    def has_persistent_state(self) -> bool:
        """Whether a random latent state lasts from one trial to the next."""
        return self._has_random_history or self.rater_replicate_count > 1

    @property
    def simulates_errors(self) -> bool:
        """Whether perseveration and lapses are applied to each replicate, and not to their mean.

        A persistent state also repeats responses. Conditioning on the previous response but not on
        that state would attribute this to `perseveration`, so both are marginalized.
        """
        perseveration = self.cohort.specified_parameters.get(PERSEVERATION.name, 0)
        return self._has_random_history and perseveration != 0

    @cached_property
    def learner_replicate_count(self) -> int:
        is_random = self._has_random_history or SAMPLES in self._list_response_specs()
        factor = _RATED_REPLICATE_FACTOR if self._is_belief_rated else 1
        return factor * self._base_replicate_count if is_random else 1

    @cached_property
    def rater_replicate_count(self) -> int:
        rater = self.cohort.rater
        if not (rater and self.is_rater_scored):
            return 1
        is_random = rater.reference_noise or resolve_method(rater.inference).is_stochastic
        return self._base_replicate_count // _RATER_REPLICATE_DIVISOR if is_random else 1

    def create_grids(self, *, is_coarse: bool) -> list[SimulationGrid]:
        """The learner's grid, and then the rater's if it is scored."""
        task, cohort, data = self.task, self.cohort, self.data
        space = replace(task.create_hypothesis_space(cohort), has_shared_stimuli=True, pair_count=0)
        learner = LearnerSimulator(
            task, cohort, data, self.learner_replicate_count, space, self.simulates_errors
        )
        axes, constants = select_axes(cohort, [FORGETTING, PARTICLES, *self._list_response_specs()])
        rule_axes, rule_constants = select_rule_axes(cohort)
        spacing_factor = max(self.response_count / _FULL_SPACING_RESPONSE_COUNT, 1) ** -0.25
        create_grid = partial(_create_grid, spacing_factor=spacing_factor, is_coarse=is_coarse)
        grids = [
            create_grid(learner, axes | rule_axes, constants | rule_constants, learner.has_ratings)
        ]
        if self.is_rater_scored:
            rater = RaterSimulator(task, cohort, data, self.rater_replicate_count)
            grids.append(create_grid(rater, *select_axes(cohort, [RATER_NOISE, RATER_TRUST]), True))
        return grids

    @property
    def _is_belief_rated(self) -> bool:
        return self.data.rated is not None and self.cohort.rater is None

    @property
    def _has_running_measure(self) -> bool:
        return self.data.rated is not None and self.cohort.measure == RUNNING_MEASURE

    @property
    def _has_random_history(self) -> bool:
        return resolve_method(self.cohort.inference).is_stochastic or self._has_running_measure

    @property
    def _base_replicate_count(self) -> int:
        """It grows with the responses that share a simulation, and so share its error."""
        trials = (trial for sequence in self.data.sequences for trial in sequence.trials)
        presentation_count = self.response_count / max(sum(t.rows.shape[1] for t in trials), 1)
        count = _MIN_REPLICATES + _REPLICATES_PER_PRESENTATION * presentation_count
        multiple = GROUP_COUNT * _COARSE_REPLICATE_DIVISOR
        return multiple * ceil(min(count, _MAX_REPLICATES) / multiple)

    def _list_response_specs(self) -> list[ParameterSpec]:
        """The parameters that act on a replicate's predictive within the simulation."""
        model, specified = self.cohort.choice_model, self.cohort.specified_parameters
        specs = [TEMPERATURE, *model.parameters]
        if SAMPLES.name in specified and (
            self._is_belief_rated or model.is_changed_by_samples(specified)
        ):
            specs.append(SAMPLES)
        if self._has_running_measure or self.simulates_errors:
            specs += [LAPSE, LAPSE_YES, PERSEVERATION]
        return specs


def _create_grid(
    simulator: ReplicateSimulator,
    specs: dict[str, AxisSpec],
    constants: Node,
    has_ratings: bool,
    *,
    spacing_factor: float,
    is_coarse: bool,
) -> SimulationGrid:
    if is_coarse:
        replicate_count = ceil(simulator.replicate_count / _COARSE_REPLICATE_DIVISOR)
        simulator, spacing_factor = replace(simulator, replicate_count=replicate_count), 1.0
    elif simulator.replicate_count == 1:
        spacing_factor = min(spacing_factor, _DETERMINISTIC_SPACING_FACTOR)
    elif has_ratings:
        spacing_factor = min(spacing_factor, _RATED_SPACING_FACTOR)
    # Ratings reveal a count n by falling on multiples of 1/n, which smoothing would blur.
    count_names = (PARTICLES.name, SAMPLES.name) if has_ratings and not is_coarse else ()
    axes = {
        name: GridAxis.create_whole_numbers(spec)
        if name in count_names
        else GridAxis.create_smoothing(spec, spacing_factor)
        for name, spec in specs.items()
    }
    return SimulationGrid(axes, constants, simulator)
