"""The log-likelihood of a dataset under a scenario, given each participant's random effects."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import isnan

import numpy as np

from boundedbayes._core.array_types import Array, Bools, Floats
from boundedbayes.data import Dataset
from boundedbayes.fitting.integration import RandomEffectPrior
from boundedbayes.fitting.likelihood import LearnerValues, TaskValues
from boundedbayes.fitting.linear_predictors import FreeValues, LinearPredictor
from boundedbayes.fitting.model_completion import complete_scenario
from boundedbayes.fitting.strata import Stratum, get_participant_indices, stratify_dataset
from boundedbayes.fitting.transforms import ParameterTransform, create_value_transform
from boundedbayes.scenario import Scenario


class ConditionalLikelihood:
    """A pure function of the free parameters and of independent standard normal random effects.

    Parameters are passed in the optimizer's coordinates. `coordinates` is one parameter vector per
    problem, as (1 or participants, free parameters), and `points` is a batch of them, as
    (1 or participants, points, free parameters).

    Attributes
    ----------
    transforms : dict of ParameterTransform
        The transform of each free parameter, by dotted key, in the order of the coordinates.
    random_effects : list of str
        The name of each random effect: ``lam`` for a `spread`, ``lam.spreads.load`` for a random
        slope, and ``lam.deviations.load``.
    scenario : Scenario
        With the additions of `model_completion`, unless `validate_identifiability` is False, as it
        is for a model that has already been fitted.
    added_keys : list of str
        The free parameters among those additions.
    """

    def __init__(
        self, scenario: Scenario, dataset: Dataset, *, validate_identifiability: bool = True
    ) -> None:
        self.scenario = scenario
        self.dataset, self.strata = stratify_dataset(scenario, dataset)
        while validate_identifiability and (
            completed := complete_scenario(self.scenario, self.dataset, self.strata)
        ):
            self.scenario = completed
            self.dataset, self.strata = stratify_dataset(completed, dataset)
        self.specified_values = self.scenario.free
        stated_keys = self.specified_values if self.scenario is scenario else scenario.free
        self.added_keys = [key for key in self.specified_values if key not in stated_keys]
        self.participant_indices = get_participant_indices(self.dataset)
        self.participant_count = int(self.participant_indices[-1]) + 1
        self.row_counts = np.bincount(self.participant_indices, self.dataset.usable).astype(float)
        self.is_anonymous = "participant" not in self.dataset.frame
        self.is_expensive = any(stratum.likelihood.is_expensive for stratum in self.strata)
        self.random_effects = list(
            dict.fromkeys(name for predictor in self.predictors for name in predictor.effect_names)
        )
        transforms = {
            key: transform
            for predictor in self.predictors
            for key, transform in predictor.transforms.items()
        }
        self.task_keys = [
            key
            for key in self.specified_values
            if key not in transforms and ".set." not in key and not key.startswith("population.")
        ]
        if validate_identifiability:
            for stratum in self.strata:
                predictors = stratum.predictors.values()
                free_names = [predictor.name for predictor in predictors if predictor.transforms]
                stratum.likelihood.validate_free_parameters([*free_names, *self.task_keys])
        if self.strata:
            transforms |= {key: self._create_task_transform(key) for key in self.task_keys}
        self.transforms = {
            key: transforms[key] for key in self.specified_values if key in transforms
        }

    @property
    def predictors(self) -> list[LinearPredictor]:
        return [predictor for stratum in self.strata for predictor in stratum.predictors.values()]

    @property
    def is_vectorized(self) -> bool:
        """Whether a batch of points, however far apart, costs about as much as one point."""
        return not (self.random_effects or self.is_expensive)

    @property
    def has_participant_effects(self) -> bool:
        """Whether there are random effects whose posterior is defined for each participant."""
        return bool(self.random_effects) and not self.is_anonymous

    @property
    def has_data(self) -> Bools:
        """The mask of participants with at least one usable row."""
        return self.row_counts > 0

    @property
    def first_row_indices(self) -> Array:
        """The index of each participant's first row."""
        return np.searchsorted(self.participant_indices, np.arange(self.participant_count))

    @cached_property
    def response_count(self) -> int:
        observations = (stratum.likelihood.get_observations() for stratum in self.strata)
        return int(sum(observed.response_counts.sum() for observed in observations))

    def decode_points(self, points: Floats) -> dict[str, Floats]:
        """The value of each free parameter, by dotted key."""
        return {
            key: transform.decode(points[..., index])
            for index, (key, transform) in enumerate(self.transforms.items())
        }

    def decode_task_values(self, coordinates: Floats) -> TaskValues:
        free_values = self.decode_points(coordinates)
        return {key: float(free_values[key][0]) for key in self.task_keys}

    def compute_conditional_log_likelihood(
        self, points: Floats, nodes: list[Floats] | None
    ) -> Floats:
        """Log-likelihoods given the random effects, as (participants, points, nodes).

        `nodes` has the standard normal values of each of `random_effects`, as
        (participants, points, nodes). If it is None, every random effect is 0.
        """
        return self._compute_conditional(self.decode_points(points), points.shape[1], nodes)

    def compute_learner_values(
        self,
        stratum: Stratum,
        free_values: FreeValues,
        point_count: int,
        nodes: list[Floats] | None,
    ) -> LearnerValues:
        """Each learner parameter of `stratum`, as (segments, points × nodes)."""
        free_values = {
            key: values if len(values) == 1 else self._expand_to_segments(values, stratum)
            for key, values in free_values.items()
        }
        batch_shape = (point_count, nodes[0].shape[2] if nodes else 1)
        learner_values = {}
        for name, predictor in stratum.predictors.items():
            if nodes and predictor.has_random_effect:
                link_values = predictor.compute_link_value(free_values)[..., None]
                for effect_name, term in predictor.random_terms.items():
                    z = self._expand_to_segments(
                        nodes[self.random_effects.index(effect_name)], stratum
                    )
                    link_values = link_values + term.compute_loading(free_values)[..., None] * z
                values = predictor.spec.invert_link(link_values)
            else:
                values = predictor.compute_median(free_values)[..., None]
            if values.shape[1:] != batch_shape:
                values = np.broadcast_to(values, (len(values), *batch_shape))
            values = values.reshape(len(values), -1)
            if len(values) != stratum.segment_count:
                values = np.broadcast_to(values, (stratum.segment_count, values.shape[1]))
            learner_values[name] = values
        return learner_values

    def compute_effect_prior(
        self, points: Floats, center: Floats | None = None
    ) -> RandomEffectPrior:
        """The prior of each participant's coefficients.

        Where a `spread` differs between a participant's segments, one SD cannot describe it. The
        remainder is then added to the means, at the random effects `center`, which is
        (random effects, participants, 1).
        """
        free_values, point_count = self.decode_points(points), points.shape[1]
        # Along axis 2: the inner products of the effect's basis with the link values and loadings.
        sums = np.zeros((len(self.random_effects), self.participant_count, 2, point_count))
        for stratum in self.strata:
            for predictor in stratum.predictors.values():
                if not predictor.has_random_effect:
                    continue
                link_values = predictor.compute_link_value(free_values)
                if center is not None:
                    for name, term in predictor.random_terms.items():
                        z = self._expand_to_segments(
                            center[self.random_effects.index(name)], stratum
                        )
                        link_values = link_values + term.compute_loading(free_values) * z
                for name, term in predictor.random_terms.items():
                    products = np.empty((stratum.segment_count, 2, point_count))
                    products[:, 0] = link_values
                    products[:, 1] = term.compute_loading(free_values)
                    if term.basis is not None:
                        products *= term.basis[..., None]
                    self._add_by_participant(
                        sums[self.random_effects.index(name)], stratum, products
                    )
        gram, inverse_gram, inverse_norms = self._effect_projections
        link_products, spreads = sums[:, :, 0].swapaxes(0, 1), sums[:, :, 1] * inverse_norms
        if center is not None:
            link_products -= gram @ (spreads * center).swapaxes(0, 1)
        return RandomEffectPrior((inverse_gram @ link_products).swapaxes(0, 1), spreads)

    @cached_property
    def _effect_projections(self) -> tuple[Floats, Floats, Floats]:
        """Each participant's Gram matrix of bases, its pseudoinverse, and that of its diagonal."""
        effect_count = len(self.random_effects)
        gram = np.zeros((self.participant_count, effect_count, effect_count))
        for stratum in self.strata:
            for predictor in stratum.predictors.values():
                bases = np.zeros((stratum.segment_count, effect_count, 1))
                for name, term in predictor.random_terms.items():
                    bases[:, self.random_effects.index(name)] = (
                        1 if term.basis is None else term.basis
                    )
                self._add_by_participant(gram, stratum, bases * bases.mT)
        norms = gram.diagonal(axis1=1, axis2=2).T[..., None]
        return gram, np.linalg.pinv(gram, hermitian=True), 1 / np.where(norms > 0, norms, np.inf)

    def _create_task_transform(self, key: str) -> ParameterTransform:
        spec, value = self.strata[0].likelihood.get_task_spec(key), self.scenario.free[key]
        transform = create_value_transform(spec)
        return transform if isnan(value) else replace(transform, start_values=(value,))

    def _expand_to_segments(self, participant_values: Floats, stratum: Stratum) -> Floats:
        if self._has_one_segment_per_participant(stratum):
            return participant_values
        return participant_values[stratum.participant_indices]

    def _has_one_segment_per_participant(self, stratum: Stratum) -> bool:
        return stratum.segment_count == len(stratum.first_segment_indices) == self.participant_count

    def _add_by_participant(self, totals: Floats, stratum: Stratum, segment_values: Floats) -> None:
        if self._has_one_segment_per_participant(stratum):
            totals += segment_values
        else:
            starts = stratum.first_segment_indices
            totals[stratum.participant_indices[starts]] += np.add.reduceat(segment_values, starts)

    def _compute_conditional(
        self, free_values: FreeValues, point_count: int, nodes: list[Floats] | None
    ) -> Floats:
        """Log-likelihoods given the random effects, as (participants, points, nodes)."""
        totals = np.zeros((self.participant_count, point_count, nodes[0].shape[2] if nodes else 1))
        for task_values, selection in self._group_by_task_values(free_values, point_count):
            group_values = select_points(free_values, selection)
            group_nodes = nodes and [z[:, selection] for z in nodes]
            group_totals = totals[:, selection]
            batch_shape = group_totals.shape[1:]
            for stratum in self.strata:
                values = self.compute_learner_values(
                    stratum, group_values, batch_shape[0], group_nodes
                )
                terms = stratum.likelihood.compute_log_likelihood(values, task_values)
                self._add_by_participant(group_totals, stratum, terms.reshape(-1, *batch_shape))
            if self.task_keys:  # otherwise `group_totals` is a view
                totals[:, selection] = group_totals
        return totals

    def _group_by_task_values(
        self, free_values: FreeValues, point_count: int
    ) -> Iterator[tuple[TaskValues, Array | slice]]:
        """Each distinct setting of the task's free parameters, and the points that have it."""
        if not self.task_keys:
            yield {}, slice(point_count)
            return
        task_matrix = np.stack([free_values[key][0] for key in self.task_keys], axis=1)
        settings, setting_indices = np.unique(task_matrix, axis=0, return_inverse=True)
        for index, setting in enumerate(settings.tolist()):
            task_values = dict(zip(self.task_keys, setting, strict=True))
            yield task_values, np.flatnonzero(setting_indices == index)


def select_points(arrays: FreeValues, selection: Array | slice) -> dict[str, Floats]:
    return {key: values[:, selection] for key, values in arrays.items()}
