from boundedbayes._core.array_types import Array, Floats, Masks

class TrialErrorHistogram:
    nbytes: int
    def __init__(
        self,
        masks: Masks,
        mass: Floats,
        coarse_mass: Floats,
        net_labels: Array,
        test_types: Array,
        threshold: float,
    ) -> None: ...
    def compute_error_weights(self, log_odds: Floats, use_coarse: bool = False) -> Floats: ...
    def compute_predictives(self, log_odds: Floats, use_coarse: bool = False) -> Floats: ...
