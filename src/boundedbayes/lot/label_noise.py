"""Label noise: the probability that an example has the wrong label."""

from math import inf, log, log1p

from boundedbayes._core.errors import InputError


def validate_label_noise(noise: float) -> None:
    if not 0 <= noise < 0.5:
        raise InputError(f"`noise` must be at least 0 and below 0.5, not {noise}.")


def compute_label_log_odds(noise: float) -> float:
    """Return ln((1 − noise) / noise), the log-likelihood ratio of one label; inf at noise 0."""
    return log1p(-noise) - log(noise) if noise else inf
