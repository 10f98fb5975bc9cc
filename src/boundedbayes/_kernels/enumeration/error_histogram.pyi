from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes._kernels.enumeration.hypothesis_pruning import PrunedHypotheses

class ErrorHistogram:
    nbytes: int
    def __init__(
        self, hypotheses: PrunedHypotheses, reference_log_odds: float, tolerance: float
    ) -> None: ...

def evaluate_posteriors(
    histograms: list[ErrorHistogram], offsets: Array, label_log_odds: Floats, compute_bins: bool
) -> tuple[Floats, Floats]: ...
def sample_responses(
    histograms: list[ErrorHistogram],
    offsets: Array,
    label_log_odds: Floats,
    sampler: ResponseSampler,
) -> None: ...
