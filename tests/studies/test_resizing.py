import numpy as np
import pytest

import boundedbayes as bb
from boundedbayes.studies.resizing import resize_population


@pytest.mark.parametrize("agent_count", [3, 4, 11, 1001])
def test_resizing_gives_the_agent_count_and_keeps_the_proportions(agent_count):
    sizes = [
        cohort.agent_count
        for cohort in resize_population(bb.load_scenario("development"), agent_count).population
    ]
    assert sum(sizes) == agent_count
    assert np.abs(np.subtract(sizes, np.multiply([0.6, 0.2, 0.2], agent_count))).max() < 1
