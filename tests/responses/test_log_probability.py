"""Each response model scores responses with the distribution that it samples from."""

import numpy as np
import pytest
from scipy import stats

from boundedbayes.config.parameter_values import ParameterValues
from boundedbayes.responses import ChoiceModel
from boundedbayes.responses.base import ResponseContext
from boundedbayes.responses.confidence import ConfidenceRating
from boundedbayes.responses.gaussian import ResponseInterval
from extensions.power_choice import PowerChoice

AGENT_COUNT = 100_000


def create_parameters(agent_count, values):
    arrays = {name: np.full(agent_count, float(value)) for name, value in values.items()}
    return ParameterValues(agent_count, arrays)


def create_context(values, outputs):
    keys = np.random.default_rng(0).integers(2**63, size=AGENT_COUNT, dtype=np.uint64)
    return ResponseContext(1, 1, keys, create_parameters(AGENT_COUNT, values), outputs)


@pytest.mark.parametrize("values", [{"lapse": 0.2}, {"samples": 4, "lapse": 0.05}])
@pytest.mark.parametrize("predictive", [[0.3, 0.7], [0.5, 0.3, 0.2]])
@pytest.mark.parametrize("kind", ["sample", "best", PowerChoice.get_kind()])
def test_choice_frequencies_match_the_probabilities(kind, predictive, values):
    model, values = ChoiceModel.parse_config(kind), values | {"sharpness": 2}
    responses, outcomes = np.empty(AGENT_COUNT, np.int32), np.arange(len(predictive))
    context = create_context(values, {"response": responses})
    model.sample_responses(np.tile(predictive, (AGENT_COUNT, 1)), context)
    log_probabilities = model.compute_log_probability(
        np.tile(predictive, (len(outcomes), 1)), outcomes, create_parameters(len(outcomes), values)
    )
    expected_counts = AGENT_COUNT * np.exp(log_probabilities)
    assert stats.chisquare(np.bincount(responses), expected_counts).pvalue > 1e-4


def test_confidence_is_a_censored_normal():
    model, values = ConfidenceRating(), {"confidence_bias": -10, "confidence_noise": 40}
    distribution = stats.norm(60, 40)
    log_probabilities = model.compute_log_probability(
        np.full(3, 0.7),
        ResponseInterval(np.array([-np.inf, 35, 100]), np.array([0, 35, np.inf])),
        create_parameters(3, values),
    )
    expected = [distribution.logcdf(0), distribution.logpdf(35), distribution.logsf(100)]
    np.testing.assert_allclose(log_probabilities, expected, rtol=1e-9)

    ratings = np.empty(AGENT_COUNT)
    context = create_context(values, {"confidence": ratings})
    model.sample_responses(np.full(AGENT_COUNT, 0.7), context)
    counts = np.bincount(np.digitize(ratings, [1e-12, 35, 100]))
    expected_counts = AGENT_COUNT * np.diff(distribution.cdf([-np.inf, 0, 35, 100, np.inf]))
    assert stats.chisquare(counts, expected_counts).pvalue > 1e-4
