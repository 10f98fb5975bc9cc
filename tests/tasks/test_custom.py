import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.tasks import observation as observation_module
from support.scenarios import make_bookbag_scenario, make_scenario, run_trials

LOG_LIKELIHOODS = {"red": np.log([0.7, 0.3]), "blue": np.log([0.3, 0.7])}


def make_custom_scenario(task=None, **settings):
    defaults = {
        "hypotheses": ["A", "B"],
        "log_likelihood": LOG_LIKELIHOODS.get,
        "observations": list(LOG_LIKELIHOODS),
    }
    return make_scenario("custom", defaults | (task or {}), **settings)


@pytest.mark.parametrize(
    "learner", [{"lam": 2}, {"budget": 0.02, "forgetting": 0.1}, {"alpha": 2, "beta": 0.5}]
)
def test_custom_bookbag_matches_builtin_bookbag(learner):
    script = ["red", "red", "blue", "red"]
    actual, expected = (
        run_trials(make_source({"script": script}, **learner))
        for make_source in (make_custom_scenario, make_bookbag_scenario)
    )
    np.testing.assert_allclose(
        actual.select_dtypes("number"), expected.select_dtypes("number"), 1e-9
    )


def test_listed_observations_are_drawn_by_their_likelihood():
    stimuli = bb.run(make_custom_scenario(size=500)).stimuli
    matches = (stimuli.observation == "red") == (stimuli.truth == "A")
    assert matches.mean() == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize("stimuli", ["own", "shared"])
@pytest.mark.parametrize("log_zero", [-np.inf, -1e300])
@pytest.mark.parametrize(
    "learner", [{"lam": 2}, {"budget": 0.02, "forgetting": 0.1}, {"alpha": 0, "beta": 0.5}]
)
def test_count_representation_matches_log_likelihood_representation(
    monkeypatch, learner, log_zero, stimuli
):
    table = 40 + np.log(np.random.default_rng(0).random((4, 5)))
    table[1, 2] = table[3] = log_zero
    task = {"hypotheses": list("abcde"), "log_likelihood": table.__getitem__, "stimuli": stimuli}
    source = make_custom_scenario(
        task | {"observations": range(4), "prior": range(1, 6)}, size=70, **learner
    )
    from_counts = bb.run(source)
    monkeypatch.setattr(observation_module, "MAX_COUNTED_OBSERVATIONS", 0)
    from_log_likelihoods = bb.run(source)
    pd.testing.assert_frame_equal(from_counts.stimuli, from_log_likelihoods.stimuli)
    pd.testing.assert_frame_equal(
        from_counts.trials, from_log_likelihoods.trials, rtol=1e-9, atol=1e-12
    )


def test_continuous_observations_give_the_gaussian_posterior():
    means = np.linspace(-6, 6, 241)
    task = {
        "hypotheses": [f"{mean:.2f}" for mean in means],
        "prior": np.exp(-(means**2) / 2),
        "log_likelihood": lambda observation: -((observation - means) ** 2) / 2,
        "sample": lambda truth, rng: rng.normal(means[truth]),
        "trials": 6,
    }
    model = bb.PopulationModel(make_scenario("custom", task, size=3, lam=1))
    model.run_model()
    stimuli = model.result().stimuli
    totals = stimuli.observation.astype(float).groupby(stimuli.agent).sum()
    assert totals.nunique() == 3
    for agent in model.agents:
        assert agent.predictive() @ means == pytest.approx(totals[agent.agent] / 2 / 4, abs=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda observation: [0.0], r"has shape \(1,\).*\(2,\)"),
        (lambda observation: [0.0, np.nan], r"NaN or \+inf for hypothesis 'B'"),
        (lambda observation: [][0], "raised IndexError"),
        (lambda observation: [0.0, -np.inf], "'B' can produce none"),
    ],
)
def test_invalid_likelihood_error_names_cause(function, message):
    with pytest.raises(bb.InputError, match=message):
        bb.run(make_custom_scenario({"log_likelihood": function}))


def test_probabilities_instead_of_log_probabilities_are_rejected():
    with pytest.raises(bb.InputError, match="Return their logarithms"):
        bb.run(make_custom_scenario({"log_likelihood": lambda chip: np.exp(LOG_LIKELIHOODS[chip])}))


def test_likelihood_error_preserves_completed_trials():
    draws = iter(["red", "blue", "green"])
    task = {"observations": None, "sample": lambda truth, rng: next(draws)}
    with pytest.raises(bb.InputError, match="trial 3: log_likelihood") as raised:
        bb.run(make_custom_scenario(task, size=1))
    assert raised.value.result.stimuli.observation.tolist() == ["red", "blue"]
