import numpy as np
import pytest
from scipy import stats

from boundedbayes._core.random_streams import (
    derive_keys,
    derive_stream,
    draw_categories,
    draw_log_normals,
    draw_normals,
    draw_uniform_rows,
    draw_uniforms,
)
from boundedbayes._kernels.common.random_streams import derive_member_keys


def test_the_generator_is_splitmix64():
    # The first outputs for seed 1234567 of Vigna's reference implementation.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert derive_member_keys(1234567, range(3)).tolist() == expected


def test_draws_pass_a_kolmogorov_smirnov_test():
    keys = derive_keys(0, "people", range(100_000))
    assert stats.kstest(draw_uniforms(keys, derive_stream("u")), "uniform").pvalue > 1e-4
    assert stats.kstest(draw_normals(keys, derive_stream("z")), "norm").pvalue > 1e-4


def test_normals_match_the_box_muller_transform():
    keys = derive_keys(0, "people", range(10_000))
    first, second = draw_uniform_rows(keys, 7, 2).T
    expected = np.sqrt(-2 * np.log(first)) * np.sin(np.pi * (second - 0.5))
    np.testing.assert_allclose(draw_normals(keys, 7), expected, rtol=1e-14)


def test_a_draw_does_not_depend_on_the_other_keys():
    all_draws = draw_normals(derive_keys(5, "c", range(1000)), 9)
    assert (draw_normals(derive_keys(5, "c", range(3, 1000, 7)), 9) == all_draws[3::7]).all()


def test_labels_with_equal_concatenations_have_distinct_streams():
    labels = [("a", 1, 11), ("a", 11, 1), ("a1", 11), ("a", 111)]
    assert len({derive_stream(*label) for label in labels}) == 4


def test_log_normals_are_the_exponentials_of_the_normals():
    keys = derive_keys(0, "people", range(1000))
    expected = np.exp(1.7 * draw_normals(keys, 5))
    np.testing.assert_allclose(draw_log_normals(keys, 5, 1.7), expected, rtol=1e-15)


@pytest.mark.parametrize("category_count", [1, 2, 3, 8, 101])
def test_categories_invert_the_cdf(category_count):
    keys, rng = derive_keys(0, "people", range(1000)), np.random.default_rng(category_count)
    cdf = np.append(np.sort(rng.integers(10, size=category_count - 1)) / 10, 1.0)
    expected = np.searchsorted(cdf, draw_uniforms(keys, 5), "right")
    assert draw_categories(keys, 5, cdf).tolist() == expected.tolist()
