from math import inf, log

import pytest

from boundedbayes.lot.label_noise import compute_label_log_odds


@pytest.mark.parametrize(("noise", "expected"), [(0, inf), (0.1, log(9)), (0.5, 0)])
def test_label_log_odds_match_closed_form(noise, expected):
    assert compute_label_log_odds(noise) == pytest.approx(expected)
