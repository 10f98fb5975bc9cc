from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.fitting.segment_filter import SegmentFilter

PARAMETER_NAMES: tuple[str, ...]

class ChoiceFilter(SegmentFilter):
    def __init__(
        self,
        segment_offsets: Array,
        is_reset: Array,
        initial_log_odds: Floats,
        llr: Floats,
        choices: Floats,
        rating_lower: Floats,
        rating_upper: Floats,
        *,
        is_budgeted: bool,
        choose_mode: bool,
        interpolate_samples: bool,
    ) -> None: ...
