from boundedbayes._core.array_types import Floats

def compute_tempered_update(
    log_prior: Floats, log_likelihood: Floats, alpha_or_budget: Floats, is_budgeted: bool
) -> Floats: ...
