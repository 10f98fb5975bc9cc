"""Whatever simulates can be fitted: task × rule × belief state × response."""

import pytest

import boundedbayes as bb
from support.combinations import COMBINATIONS
from support.verification_settings import SEED

AGENT_COUNT = 100


def parametrize_combinations(*, is_refused):
    selected = [each for each in COMBINATIONS if bool(each.refusals) == is_refused]
    return pytest.mark.parametrize("combination", selected, ids="; ".join)


@parametrize_combinations(is_refused=False)
def test_true_values_are_recovered(combination):
    """Each lies within twice its 95% interval, and that is narrower than twice the value."""
    scenario = combination.create_scenario(AGENT_COUNT, SEED)
    fit = bb.fit(scenario, bb.run(scenario))
    for name, true_value in combination.true_values.items():
        estimate, low, high = fit.estimates.loc[name, ["estimate", "low", "high"]]
        assert 2 * (low - estimate) <= true_value - estimate <= 2 * (high - estimate), fit
        assert high - low < 2 * abs(true_value), fit


@parametrize_combinations(is_refused=True)
def test_the_others_are_refused(combination):
    pattern = "|".join(refusal.pattern for refusal in combination.refusals)
    with pytest.raises(bb.InputError, match=pattern):
        bb.load_scenario(combination.create_scenario(AGENT_COUNT, SEED))
