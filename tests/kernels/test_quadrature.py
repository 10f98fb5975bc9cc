import numpy as np
import pytest
from scipy import special, stats

from boundedbayes._kernels.fitting.quadrature import compute_log_sum_exp
from boundedbayes.fitting.quadrature import Quadrature


def test_log_sum_matches_scipy_and_propagates_nan():
    terms = np.random.default_rng(0).normal(-1e4, 300, (5, 3, 27))
    terms[0, 0, :20], terms[1, 1, 4] = -np.inf, np.nan
    expected = special.logsumexp(terms, axis=-1)
    np.testing.assert_allclose(compute_log_sum_exp(terms), expected, rtol=1e-15)


@pytest.mark.parametrize("dimension_count", [1, 2])
def test_integration_bounds_cover_narrow_and_distant_normal_likelihoods(dimension_count):
    means = np.array([[0.0, 3.0, -20.0, 1.0], [1.0, -0.5, 2.0, 15.0]])[
        :dimension_count, :, None, None
    ]
    sds = np.array([[50.0, 1e-4, 0.1, 1.0], [1.0, 0.3, 1e-3, 0.2]])[:dimension_count, :, None, None]

    def compute_log_integrand(nodes):
        return stats.norm.logpdf(nodes, means, sds).sum(axis=0)

    integrator = Quadrature(dimension_count, 4)
    region = integrator.find_region(compute_log_integrand)
    nodes, log_weights = region.create_rule(integrator.default_node_count)
    expected = stats.norm.logpdf(means, 0, np.hypot(1, sds)).sum(axis=0)[..., 0]
    np.testing.assert_allclose(
        compute_log_sum_exp(compute_log_integrand(nodes) + log_weights), expected, atol=1e-5
    )
