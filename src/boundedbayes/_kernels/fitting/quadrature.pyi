from boundedbayes._core.array_types import Array, Floats

PRIOR_HALF_WIDTH: float

def compute_nodes(
    centers: Floats, half_widths: Floats, grid: Floats, spacing: float
) -> tuple[Floats, Floats]: ...
def refine_bounds(
    profiles: Floats, centers: Floats, half_widths: Floats, has_converged: Array
) -> None: ...
def compute_log_sum_exp(log_terms: Floats) -> Floats: ...
