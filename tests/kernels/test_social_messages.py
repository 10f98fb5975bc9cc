import numpy as np
import pytest

from boundedbayes._kernels.common.social_messages import NeighborEvidence

NETWORK_SIZE, FIRST_AGENT, AGENT_COUNT, DEGREE = 260, 30, 200, 4


def create_arguments(hypothesis_count=2):
    rng = np.random.default_rng(hypothesis_count)
    return {
        "offsets": np.arange(NETWORK_SIZE + 1, dtype=np.int64) * DEGREE,
        "neighbors": rng.integers(NETWORK_SIZE, size=NETWORK_SIZE * DEGREE, dtype=np.int32),
        "incoming_responses": rng.integers(-1, hypothesis_count, NETWORK_SIZE, dtype=np.int32),
        "outgoing_responses": np.full(NETWORK_SIZE, -2, np.int32),
        "first_agent": FIRST_AGENT,
        "trust": rng.uniform(0.1, 0.9, AGENT_COUNT),
        "is_active": rng.random(AGENT_COUNT) < 0.8,
    }


@pytest.mark.parametrize("hypothesis_count", [2, 5])
@pytest.mark.parametrize(("start", "count"), [(0, 200), (7, 1), (3, 64), (50, 131), (200, 0)])
def test_log_likelihood_is_the_vote_count_times_the_log_ratio(hypothesis_count, start, count):
    arguments = create_arguments(hypothesis_count)
    neighbors = arguments["neighbors"].reshape(-1, DEGREE)[FIRST_AGENT + start :][:count]
    hypotheses = np.arange(hypothesis_count)[:, None, None]
    vote_counts = (arguments["incoming_responses"][neighbors] == hypotheses).sum(axis=2)
    trust = arguments["trust"][start : start + count]
    expected = vote_counts * np.log(trust * (hypothesis_count - 1) / (1 - trust))
    actual = NeighborEvidence(**arguments).compute_log_likelihood(start, count, hypothesis_count)
    np.testing.assert_allclose(actual, expected, rtol=1e-14, strict=True)


@pytest.mark.parametrize(("start", "count"), [(-1, 1), (0, 201), (200, 1), (5, -1)])
def test_agent_range_is_validated(start, count):
    evidence = NeighborEvidence(**create_arguments())
    message = f"start={start} and count={count} are out of range for 200 agents"
    with pytest.raises(IndexError, match=message):
        evidence.compute_log_likelihood(start, count, 2)
    with pytest.raises(IndexError, match=message):
        evidence.publish_responses(np.zeros(AGENT_COUNT, np.int32), start, count)


def test_only_active_agents_in_the_range_publish_responses():
    arguments = create_arguments()
    responses = np.arange(AGENT_COUNT, dtype=np.int32)
    NeighborEvidence(**arguments).publish_responses(responses, 10, 70)
    expected = np.full(NETWORK_SIZE, -2)
    expected[FIRST_AGENT:][10:80] = np.where(arguments["is_active"], responses, -1)[10:80]
    np.testing.assert_array_equal(arguments["outgoing_responses"], expected)


def test_shape_error_names_the_argument_and_both_shapes():
    arguments = create_arguments() | {"is_active": np.ones(3, bool)}
    with pytest.raises(ValueError, match=r"is_active has shape \(3,\); expected \(200,\)"):
        NeighborEvidence(**arguments)
