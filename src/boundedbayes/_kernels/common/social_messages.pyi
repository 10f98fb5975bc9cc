from boundedbayes._core.array_types import Array, Bools, Floats, Ints

class NeighborEvidence:
    def __new__(
        cls,
        offsets: Array,
        neighbors: Ints,
        incoming_responses: Ints,
        outgoing_responses: Ints,
        first_agent: int,
        trust: Floats,
        is_active: Bools,
    ) -> NeighborEvidence: ...
    def count_independent_agents(self, start: int) -> int: ...
    def publish_responses(self, responses: Ints, start: int, count: int) -> None: ...
    def compute_log_likelihood(self, start: int, count: int, hypothesis_count: int) -> Floats: ...
    def sum_label_evidence(
        self, slot_columns: Ints, label_log_odds: Floats, start: int
    ) -> None: ...
