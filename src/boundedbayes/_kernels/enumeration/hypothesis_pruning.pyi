from boundedbayes._core.array_types import Floats, Ints, Masks

class SortedHypotheses:
    def __init__(
        self, masks: Masks, table_ids: Ints, mass: Floats, coarse_mass: Floats
    ) -> None: ...

class PrunedHypotheses:
    def __init__(
        self, tables: SortedHypotheses, evidence: Floats, test_types: Ints, threshold: float
    ) -> None: ...
    def __len__(self) -> int: ...
    def add_pairs(
        self,
        search_index: int,
        outer: SortedHypotheses,
        inner: SortedHypotheses,
        operator_bits: int,
        mass_factor: float,
        cut: float,
        min_joint_mass: float,
        heavier_only: bool = True,
    ) -> None: ...
    @property
    def test_size(self) -> int: ...
    @property
    def max_log_weight(self) -> float: ...
    def clear_coarse_mass(self) -> None: ...
    def get_entries(self) -> tuple[Floats, Floats, Ints]: ...
    def get_coarse_mass(self) -> Floats: ...
