"""The scale on which a probability or a confidence rating was recorded."""

from dataclasses import dataclass, replace
from math import ceil, floor, isclose
from typing import Self

import numpy as np

from boundedbayes._core.array_types import Bools, Floats
from boundedbayes._core.errors import InputError

TOLERANCE = 1e-9


@dataclass(frozen=True, kw_only=True)
class ResponseScale:
    """The mapping from a column's values to probabilities, and its rounding and censoring.

    Attributes
    ----------
    zero_value, certainty_value : float
        The column's values for the probabilities 0 and 1.
    lowest, highest : float
        The probabilities at the ends of the scale. A response at or beyond an end is censored.
    step : float or None
        The probability between adjacent points, or None if the scale is continuous.
    end_margin : float
        On a continuous scale, the distance from an end within which responses round to it.
    """

    zero_value: float = 0.0
    certainty_value: float = 1.0
    lowest: float = 0.0
    highest: float = 1.0
    step: float | None = None
    end_margin: float = 0.0

    @classmethod
    def from_ends(cls, minimum: float, maximum: float) -> Self:
        """A continuous scale. Ends such as 1–99, 50–100 or 0.05–0.95 are probabilities as written.

        Any other `minimum` and `maximum` map linearly to 0 and 1.
        """
        for unit in (1, 100):
            if minimum > 0 and (maximum == unit or isclose(minimum + maximum, unit)):
                return cls(certainty_value=unit, lowest=minimum / unit, highest=maximum / unit)
        return cls(zero_value=minimum, certainty_value=maximum)

    @property
    def minimum(self) -> float:
        """The column's value at the lower end."""
        return self.zero_value + self.lowest * self.span

    @property
    def maximum(self) -> float:
        """The column's value at the upper end."""
        return self.zero_value + self.highest * self.span

    @property
    def span(self) -> float:
        return self.certainty_value - self.zero_value

    @property
    def point_count(self) -> int | None:
        return round((self.highest - self.lowest) / self.step) + 1 if self.step else None

    @property
    def censoring_limits(self) -> tuple[float, float]:
        """The inner bounds of the intervals that the two ends stand for."""
        margin = self.step / 2 if self.step else self.end_margin
        return self.lowest + margin, self.highest - margin

    @property
    def censoring_thresholds(self) -> tuple[float, float]:
        """The probabilities at or beyond which a response belongs to an end."""
        return self.censoring_limits if self.step else (self.lowest, self.highest)

    def compute_probabilities(self, values: Floats) -> Floats:
        return (values - self.zero_value) / self.span

    def find_censored(self, probabilities: Floats) -> Bools:
        """A mask of the responses that belong to an end of the scale."""
        low, high = self.censoring_thresholds
        return (probabilities <= low) | (probabilities >= high)

    def round_probabilities(self, probabilities: Floats) -> Floats:
        """The nearest point of the scale, or on a continuous scale any end that absorbs them."""
        if self.step:
            indices = np.round((probabilities - self.lowest) / self.step)
            probabilities = self.lowest + indices * self.step
        low_limit, high_limit = self.censoring_limits
        probabilities = np.where(probabilities < low_limit, self.lowest, probabilities)
        return np.where(probabilities > high_limit, self.highest, probabilities)

    def compute_intervals(self, probabilities: Floats) -> tuple[Floats, Floats]:
        """The bounds of the interval of [0, 1] that each response stands for, or NaN if missing.

        A response between two points gets the interval that contains it. On a continuous scale,
        both bounds of an uncensored response equal the response.
        """
        lower = upper = probabilities
        if self.step:
            indices = np.round((probabilities - self.lowest) / self.step)
            indices = indices.clip(1, round((self.highest - self.lowest) / self.step) - 1)
            points = self.lowest + indices * self.step
            lower, upper = points - self.step / 2, points + self.step / 2
        low_limit, high_limit = self.censoring_limits
        low_threshold, high_threshold = self.censoring_thresholds
        is_at_end = [probabilities <= low_threshold, probabilities >= high_threshold]
        return (
            np.select(is_at_end, [0.0, high_limit], lower),
            np.select(is_at_end, [low_limit, 1.0], upper),
        )

    def narrow_ends(self, lowest: float, highest: float) -> Self:
        """This scale, with the responses up to `lowest` and from `highest` censored too."""
        lowest, highest = max(lowest, self.lowest), min(highest, self.highest)
        if self.step:
            lowest, highest = (
                self.lowest + self.step * floor((lowest - self.lowest) / self.step + TOLERANCE),
                self.lowest + self.step * ceil((highest - self.lowest) / self.step - TOLERANCE),
            )
        is_narrowed = (lowest, highest) != (self.lowest, self.highest)
        is_two_sided = lowest > 0 and highest < 1
        end_margin = 0.0 if is_narrowed and is_two_sided else self.end_margin
        return replace(self, lowest=lowest, highest=highest, end_margin=end_margin)

    def censor_margin(self, ends: float | None) -> Self:
        """This scale, with the responses within `ends` of 0 or 1 censored too."""
        if ends is None:
            return self
        if not 0 < ends < 0.5:
            raise InputError(f"`ends` must be between 0 and 0.5, such as 0.01, not {ends}.")
        return self.narrow_ends(ends, 1 - ends)

    def __str__(self) -> str:
        kind = f"{self.point_count}-point" if self.step else "continuous"
        text = f"{kind} scale of {self.minimum:g} to {self.maximum:g}"
        if self.zero_value or self.lowest or self.highest < 1 - TOLERANCE:
            text += f", for probabilities of {self.lowest:.3g} to {self.highest:.3g}"
        return text
