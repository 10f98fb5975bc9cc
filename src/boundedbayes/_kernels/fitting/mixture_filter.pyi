from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.fitting.segment_filter import SegmentFilter

PARAMETER_NAMES: tuple[str, ...]

class MixtureFilter(SegmentFilter):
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
        previous: Floats,
        repeat_density: Floats,
        *,
        node_edges: Floats,
        node_log_weights: Floats,
        is_budgeted: bool,
    ) -> None: ...
