"""The meta-analysis of Zhu et al. (2023, footnote 1)."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from boundedbayes._core.errors import InputError


@dataclass(frozen=True, repr=False)
class MetaAnalysis:
    """An inverse-variance-weighted mean.

    Attributes
    ----------
    mean, se : float
        The mean and its standard error, which assumes that all studies share one true value.
    studies, omitted : int
        The number of estimates used, and the number that were missing or had no standard error.
    i_squared : float
        The fraction of the estimates' variance that exceeds sampling error (Higgins & Thompson,
        2002). When it is high, the studies do not share one value and `interval` is too narrow.
    """

    mean: float
    se: float
    studies: int
    omitted: int
    i_squared: float

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        margin = NormalDist().inv_cdf(0.975) * self.se
        return self.mean - margin, self.mean + margin

    def __repr__(self) -> str:
        lower, upper = self.interval
        omitted_note = f", {self.omitted} omitted for missing values" if self.omitted else ""
        return (
            f"{self.mean:.3f} (95% CI {lower:.3f} to {upper:.3f}; "
            f"{self.studies} estimates{omitted_note}; I² = {self.i_squared:.0%})"
        )


def meta_analysis(estimates: ArrayLike, standard_errors: ArrayLike) -> MetaAnalysis:
    """Combine estimates of one coefficient, each weighted by the inverse of its variance.

    Parameters
    ----------
    estimates, standard_errors
        One of each for each study, such as the columns ``alpha`` and ``alpha_se`` of
        ``regress(data, by="cohort").groups``. A study with either missing is omitted.
    """
    # statsmodels' `combine_effects` gives the same numbers, but its import takes about 1 s.
    try:
        effects, effect_errors = np.asarray(estimates, float), np.asarray(standard_errors, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Estimates and standard errors must be numbers: {error}.") from error
    if effects.ndim != 1 or effects.shape != effect_errors.shape:
        raise InputError(
            f"`estimates` has shape {effects.shape} and `standard_errors` has shape "
            f"{effect_errors.shape}. Pass two lists, with one standard error for each estimate."
        )
    is_complete = ~np.isnan(effects) & ~np.isnan(effect_errors)
    is_invalid = is_complete & ((effect_errors <= 0) | np.isinf(effect_errors) | np.isinf(effects))
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise InputError(
            f"Study {index + 1} has the estimate {effects[index]:g} with standard error "
            f"{effect_errors[index]:g}. Both must be finite, and the standard error above 0."
        )
    if not is_complete.any():
        raise InputError("No study has both an estimate and a standard error.")
    effects, weights = effects[is_complete], effect_errors[is_complete] ** -2
    study_count = len(effects)
    mean = float(np.average(effects, weights=weights))
    cochran_q = float(weights @ (effects - mean) ** 2)
    i_squared = 0.0
    if cochran_q and study_count > 1:
        i_squared = max(0.0, 1 - (study_count - 1) / cochran_q)
    return MetaAnalysis(
        mean=mean,
        se=float(weights.sum() ** -0.5),
        studies=study_count,
        omitted=int((~is_complete).sum()),
        i_squared=i_squared,
    )
