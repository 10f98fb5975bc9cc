import numpy as np
import pytest

from boundedbayes._core.random_streams import derive_keys, draw_uniforms
from boundedbayes._kernels.finite.multinomial import MultinomialDraws


def test_first_category_is_drawn_iff_the_uniform_is_below_its_probability():
    keys, hypotheses = derive_keys(0, "people", range(128)), np.arange(128, dtype=np.int32) % 2
    uniforms = draw_uniforms(keys, 3)
    for probability in [0.0, 1.0, *uniforms[:20], *np.nextafter(uniforms[:20], 1)]:
        cdf = np.array([[probability, 0.3], [1, 1]])
        counts = np.asarray(MultinomialDraws(keys, 3, hypotheses, cdf, 1))
        thresholds = cdf[0, hypotheses]
        assert np.array_equal(counts, [uniforms < thresholds, uniforms >= thresholds])


def test_each_key_needs_a_true_hypothesis():
    with pytest.raises(ValueError, match=r"true_hypotheses has shape \(2,\); expected \(3,\)"):
        MultinomialDraws(np.zeros(3, np.uint64), 0, np.zeros(2, np.int32), np.ones((1, 2)), 1)
