import numpy as np
import pytest
from statsmodels.stats.meta_analysis import combine_effects

import boundedbayes as bb


def test_meta_analysis_matches_statsmodels():
    estimates, standard_errors = np.array([0.3, 0.6, 0.45]), np.array([0.02, 0.1, 0.05])
    reference = combine_effects(estimates, standard_errors**2)
    result = bb.meta_analysis([*estimates, 0.9], [*standard_errors, None])
    assert (result.mean, result.se) == pytest.approx(
        (reference.mean_effect_fe, reference.sd_eff_w_fe)
    )
    assert result.interval == pytest.approx(tuple(reference.conf_int()[0]))
    assert result.i_squared == pytest.approx(reference.i2)
    assert (result.studies, result.omitted) == (3, 1)


@pytest.mark.parametrize("standard_errors", [[0.1], [0.1, 0], [None, None], ["a", "b"]])
def test_meta_analysis_rejects_invalid_standard_errors(standard_errors):
    with pytest.raises(bb.InputError, match="standard error"):
        bb.meta_analysis([0.3, 0.4], standard_errors)
