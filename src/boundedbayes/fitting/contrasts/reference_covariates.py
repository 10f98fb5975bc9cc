"""The age and covariates at which a contrast evaluates a curve."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import ceil
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from boundedbayes._core.array_types import Floats
from boundedbayes.fitting.age_covariates import fit_age_function

_GRID_SIZE = 481


class AgeRange(NamedTuple):
    low: float
    mean: float
    high: float


class ReferenceCovariates(BaseModel):
    """A summary of a sample's ages and covariates, which a stored fit keeps."""

    age_ranges: dict[str, AgeRange]  # by the dotted key of each curve over age
    mean_age: float
    max_grid_age: float
    # The mean or, for a function of age, the values on a uniform grid from 0 to `max_grid_age`.
    covariates: dict[str, list[float]]

    @classmethod
    def from_samples(cls, samples: Iterable[tuple[str, Mapping[str, Floats]]]) -> Self:
        """From pairs of a parameter's dotted key and the covariates of rows that it applies to."""
        ages_by_key, pairs_by_name = defaultdict(list), defaultdict(list)
        for key, covariates in samples:
            for name, values in covariates.items():
                if name == "age":
                    ages_by_key[key].append(values)
                else:
                    pairs_by_name[name].append((covariates.get("age", values * np.nan), values))
        ages = {key: np.concatenate(arrays) for key, arrays in ages_by_key.items()}
        all_ages = np.concatenate([*ages.values()] or [np.zeros(1)])
        grid = np.linspace(0, 2 * ceil(all_ages.max()), _GRID_SIZE)
        return cls(
            age_ranges={key: AgeRange(x.min(), x.mean(), x.max()) for key, x in ages.items()},
            mean_age=all_ages.mean(),
            max_grid_age=grid[-1],
            covariates={
                name: _tabulate_covariate(np.hstack(pairs), grid)
                for name, pairs in pairs_by_name.items()
            },
        )

    def get_default_age(self, key: str) -> float:
        """The sample's mean age or, if curve `key` does not span it, the mean of its own ages."""
        ages = self.age_ranges.get(key)
        return ages.mean if ages and not ages.low <= self.mean_age <= ages.high else self.mean_age

    def compute_covariate(self, name: str, age: float) -> float:
        values = self.covariates[name]
        return float(np.interp(age, np.linspace(0, self.max_grid_age, len(values)), values))


def _tabulate_covariate(pairs: Floats, grid: Floats) -> list[float]:
    ages, values = pairs
    function = None if np.isnan(ages).any() else fit_age_function(ages, values)
    return list(function(grid).tolist()) if function else [float(values.mean())]
