from boundedbayes._core.array_types import Array, Floats, Ints

def compute_outcome_weights(
    packed_tables: Array, mass: Floats, evidence: Floats, codes: Ints, outcome_count: int
) -> Floats: ...
def extrapolate_mass(mass: Floats, slopes: Floats, shift: Floats) -> Floats: ...
def compute_smoothed_histogram(
    packed_tables: Array,
    mass: Floats,
    evidence: Floats,
    codes: Ints,
    outcome_count: int,
    bin_count: int,
) -> Floats: ...

class HistogramIndex:
    @property
    def nbytes(self) -> int: ...
    def __init__(
        self,
        packed_tables: Array,
        evidence: Floats,
        codes: Ints,
        outcome_count: int,
        bin_count: int,
    ) -> None: ...
    def compute_histogram(self, mass: Floats) -> Floats: ...
    def compute_table_maxima(self, bin_values: Floats) -> Floats: ...

def compute_event_probabilities(
    event_mass: Floats,
    total_mass: Floats,
    query_steps: Array,
    query_events: Array,
    bin_costs: Floats,
) -> Floats: ...
