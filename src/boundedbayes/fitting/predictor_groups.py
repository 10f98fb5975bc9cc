"""The predictors that one key of a scenario has in several strata, with their segments joined."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boundedbayes._core.array_types import Array, Floats
from boundedbayes.fitting.linear_predictors import LinearPredictor, list_required_covariates
from boundedbayes.fitting.strata import Stratum


@dataclass(frozen=True)
class PredictorGroup:
    """Every array has an element for each segment of each of `strata`."""

    name: str
    strata: list[Stratum]

    @property
    def predictor(self) -> LinearPredictor:
        """The last stratum's, whose transforms are the likelihood's."""
        return self.strata[-1].predictors[self.name]

    @property
    def covariate_names(self) -> list[str]:
        return list_required_covariates(self.predictor.quantity)

    @cached_property
    def participant_indices(self) -> Array:
        return np.concatenate([stratum.participant_indices for stratum in self.strata])

    def get_covariate(self, name: str) -> Floats:
        return np.concatenate([stratum.covariates[name] for stratum in self.strata])

    def get_design_columns(self) -> dict[str, Floats]:
        """The basis of each free coefficient, by dotted key."""
        blocks = [s.predictors[self.name].get_design_columns(s.segment_count) for s in self.strata]
        return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}

    def compute_fixed_offset(self) -> Floats:
        """The sum of the terms that are not free."""
        return np.concatenate(
            [s.predictors[self.name].compute_fixed_offset(s.segment_count) for s in self.strata]
        )


def group_predictors(strata: list[Stratum]) -> list[PredictorGroup]:
    strata_by_key = defaultdict(list)
    for stratum in strata:
        for name, predictor in stratum.predictors.items():
            strata_by_key[name, predictor.key].append(stratum)
    return [PredictorGroup(name, members) for (name, _), members in strata_by_key.items()]
