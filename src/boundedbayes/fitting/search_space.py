"""The coordinates in which the optimizer works: a likelihood's, with covariates standardized.

A curve's intercept becomes its *level*, the value at the mean covariates, and each coefficient is
per SD of its covariate. Starts, steps and bounds are then independent of every covariate's origin
and unit, and so is the maximum.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boundedbayes._core.array_types import Floats
from boundedbayes.config.parameter_spec import Link
from boundedbayes.fitting.conditional_likelihood import ConditionalLikelihood
from boundedbayes.fitting.derivatives import Bounds
from boundedbayes.fitting.optimizer import OptimizationResult
from boundedbayes.fitting.predictor_groups import group_predictors
from boundedbayes.fitting.transforms import get_link_unit

COEFFICIENT_LIMIT = 10.0  # per SD of the covariate: on a log link, a factor of 22,000
LEVEL_LIMIT = 50.0  # far enough that a curve with the steepest slope can have its step anywhere


class Curve(NamedTuple):
    """The indices of the coordinates of one predictor that is nonlinear in them."""

    levels: list[int]
    coefficients: list[int]
    spreads: list[int]
    covariates: Floats  # standardized, as (coefficients, segments)
    link: Link | None

    @property
    def has_plateaus(self) -> bool:
        return self.link != "identity"


@dataclass(frozen=True)
class SearchSpace:
    """The likelihood's coordinates are ``search_coordinates @ matrix + offset``."""

    matrix: Floats
    offset: Floats
    bounds: Bounds
    curves: list[Curve]
    start_grids: list[Floats]  # by coordinate

    def decode(self, coordinates: Floats) -> Floats:
        return np.asarray(coordinates @ self.matrix + self.offset)

    def encode(self, coordinates: Floats) -> Floats:
        return np.asarray(
            ((coordinates - self.offset) @ np.linalg.inv(self.matrix)).clip(*self.bounds)
        )

    def decode_optimum(self, optimum: OptimizationResult) -> OptimizationResult:
        inverse = np.linalg.inv(self.matrix)
        return replace(
            optimum,
            coordinates=self.decode(optimum.coordinates),
            scores=optimum.scores @ inverse.T,
            information=inverse @ optimum.information @ inverse.T,
        )


def create_search_space(likelihood: ConditionalLikelihood) -> SearchSpace:
    transforms, keys = likelihood.transforms, list(likelihood.transforms)
    matrix, offset, curves = np.eye(len(keys)), np.zeros(len(keys)), []
    low = np.array([transform.low for transform in transforms.values()], float)
    high = np.array([transform.high for transform in transforms.values()], float)
    units = np.ones(len(keys))
    for group in group_predictors(likelihood.strata):
        predictor = group.predictor
        if predictor.spec.link == "identity" and not predictor.spec.search_coordinate:
            # A power of 2 maps each bound back exactly.
            unit = 2.0 ** round(np.log2(get_link_unit(predictor.spec)))
            units[[keys.index(key) for key in group.get_design_columns()]] = unit
        if not (predictor.transforms and (predictor.sums_link_values or predictor.random_terms)):
            continue
        columns = group.get_design_columns()
        levels = [keys.index(key) for key in columns if not transforms[key].is_coefficient]
        columns = {key: basis for key, basis in columns.items() if transforms[key].is_coefficient}
        coefficients = [keys.index(key) for key in columns]
        covariates = np.zeros((len(columns), len(group.participant_indices)))
        for row, index, (key, basis) in zip(covariates, coefficients, columns.items(), strict=True):
            mean = basis.mean() if levels else 0.0
            scale = np.sqrt(np.mean((basis - mean) ** 2)) or 1.0
            row[:] = (basis - mean) / scale
            matrix[index, index] = transforms[key].encode(1 / scale)
            matrix[index, levels] = -mean / scale
        has_plateaus = predictor.spec.link != "identity"
        if predictor.is_on_link_scale and levels:
            offset[levels] = -group.compute_fixed_offset().mean()
            if has_plateaus:
                limits = high.take(levels).clip(max=LEVEL_LIMIT)
                low[levels], high[levels] = -limits, limits
        if coefficients and has_plateaus:
            # Collinear covariates, such as age and its square, need larger coefficients.
            correlations = covariates @ covariates.T / covariates.shape[1]
            inflation = np.linalg.inv(correlations + 1e-10 * np.eye(len(columns))).diagonal()
            high[coefficients] = COEFFICIENT_LIMIT * np.sqrt(inflation)
            low[coefficients] = -high[coefficients]
        spreads = [keys.index(key) for key in predictor.spread_keys]
        curves.append(Curve(levels, coefficients, spreads, covariates, predictor.spec.link))
    pairs = zip(transforms.values(), units, strict=True)
    start_grids = [transform.start_coordinates / unit for transform, unit in pairs]
    bounds = Bounds(low / units, high / units)
    return SearchSpace(matrix * units[:, None], offset, bounds, curves, start_grids)
