from enum import IntEnum

from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.fitting.segment_filter import SegmentFilter

PARAMETER_NAMES: tuple[str, ...]

class InitialStateSource(IntEnum):
    PREVIOUS_ROW = 0
    TASK_PRIOR = 1
    PRIOR_REPORT = 2
    LATER_REPORT = 3

class KalmanFilter(SegmentFilter):
    def __init__(
        self,
        segment_offsets: Array,
        state_source: Array,
        initial_mean: Floats,
        initial_variance: Floats,
        llr: Floats,
        observed: Floats,
        censoring: Array,
        rounding_width: Floats,
        *,
        is_budgeted: bool,
    ) -> None: ...
