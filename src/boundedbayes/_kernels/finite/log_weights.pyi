from boundedbayes._core.array_types import Floats

class LogWeightTerms:
    def __new__(cls, log_prior: Floats, log_likelihood_table: Floats) -> LogWeightTerms: ...
