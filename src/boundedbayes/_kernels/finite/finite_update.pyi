from boundedbayes._core.array_types import Array, Floats
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes._kernels.common.social_messages import NeighborEvidence
from boundedbayes._kernels.finite.log_weights import LogWeightTerms
from boundedbayes._kernels.finite.multinomial import MultinomialDraws

class FiniteUpdate:
    def __new__(
        cls,
        terms: LogWeightTerms,
        category_weights: Floats,
        counts: Floats | MultinomialDraws,
        alpha_or_budget: Floats,
        sampler: ResponseSampler,
        outputs: dict[str, Array],
        *,
        is_budgeted: bool = False,
        prior_weight: Floats | None = None,
        dense_log_weights: Floats | None = None,
        log_likelihood: Floats | None = None,
        beta: Floats | None = None,
        forgetting: Floats | None = None,
        log_odds_noise: Floats | None = None,
        neighbor_evidence: NeighborEvidence | None = None,
    ) -> FiniteUpdate: ...
    def update_beliefs(self) -> int: ...
