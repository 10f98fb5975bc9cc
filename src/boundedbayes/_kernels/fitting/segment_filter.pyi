from boundedbayes._core.array_types import Floats

class SegmentFilter:
    def write_log_likelihood(
        self, parameters: dict[str, Floats | float], output: Floats, predictions: Floats | None
    ) -> None: ...
