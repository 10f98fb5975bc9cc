from typing import Any

from boundedbayes._core.array_types import Floats, Ints, Keys

class MultinomialDraws:
    @property
    def shape(self) -> tuple[int, int]: ...
    def __new__(
        cls, keys: Keys, stream: int, true_hypotheses: Ints, cdf: Floats, observation_count: int
    ) -> MultinomialDraws: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats: ...
