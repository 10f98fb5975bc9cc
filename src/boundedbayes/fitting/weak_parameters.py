"""Name the task parameters, such as grammar weights, that the data hardly determine."""

import pandas as pd

from boundedbayes.fitting.maximum_likelihood import MaximumLikelihoodEstimate

_MAX_INTERVAL_RATIO = 1000


def list_weak_parameter_warnings(
    solution: MaximumLikelihoodEstimate, estimates: pd.DataFrame
) -> list[str]:
    """A warning about those whose 95% interval spans over three orders of magnitude."""
    is_weak = estimates["key"].isin(solution.likelihood.task_keys)
    is_weak &= estimates["high"] > _MAX_INTERVAL_RATIO * estimates["low"]
    if not is_weak.any():
        return []
    listing = ", ".join(f"`{label}`" for label in estimates.index[is_weak])
    return [
        f"These data do not identify {listing}: values that differ {_MAX_INTERVAL_RATIO:,}-fold "
        "are within the 95% interval. Fix each at a value, or use more and more varied concepts."
    ]
