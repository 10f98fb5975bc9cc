"""The basis of a natural cubic spline that is parameterized by its values at the knots."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.interpolate import CubicSpline

from boundedbayes._core.array_types import Floats


def compute_spline_basis(knots: Sequence[float], ages: Floats) -> Floats:
    """The weight of each of the ascending `knots` at each of `ages`, as (ages, knots).

    Beyond the outer knots the spline is linear.
    """
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    clipped_ages = np.clip(ages, knots[0], knots[-1])
    return np.asarray(
        spline(clipped_ages) + spline(clipped_ages, 1) * (ages - clipped_ages)[:, None]
    )
