from boundedbayes._core.array_types import Floats, Ints

def accumulate_evidence(
    stimulus_types: Ints,
    evidence: Floats,
    type_counts: Ints,
    new_types: Ints,
    new_evidence: Floats,
    domain_size: int,
) -> None: ...
