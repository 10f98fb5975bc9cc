"""The fixed terms of the sum in log_weights.pxd."""
import numpy as np

from boundedbayes._kernels.common.validation cimport validate_shape


cdef class LogWeightTerms:
    """A log prior and a log-likelihood table, in the layout that `compute_log_weights` reads.

    `log_likelihood_table` is ln P(category | hypothesis), of shape (categories, hypotheses).
    """

    def __cinit__(self, log_prior not None, log_likelihood_table not None):
        hypothesis_count, category_count = len(log_prior), len(log_likelihood_table)
        if hypothesis_count < 2:
            raise ValueError(f"log_prior has length {hypothesis_count}; expected at least 2")
        validate_shape(
            "log_likelihood_table", log_likelihood_table, (category_count, hypothesis_count)
        )
        padding = np.zeros((2 - category_count % 3, hypothesis_count))
        terms = np.vstack([log_prior, log_likelihood_table, padding])
        self.table = np.maximum(terms.T, LOG_ZERO, order="C")
        self.category_count = category_count
        self.has_zero_probability = terms.min() <= LOG_ZERO

    def __reduce__(self):
        terms = np.asarray(self.table).T
        return LogWeightTerms, (terms[0], terms[1:1 + self.category_count])
