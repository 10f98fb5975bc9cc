import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit

import boundedbayes as bb
from support.scenarios import make_bookbag_scenario


def sample_agents(size=20_000, **learner):
    return bb.run(make_bookbag_scenario({"trials": 1}, size=size, **learner)).agents


@pytest.mark.parametrize(
    ("form", "distribution"),
    [
        ({"uniform": [1, 3]}, stats.uniform(1, 2)),
        ({"normal": [0.5, 1]}, stats.truncnorm(-0.5, np.inf, 0.5, 1)),
        ({"lognormal": [1, 0.5]}, stats.lognorm(0.5, scale=np.e)),
        ({"value": np.e, "spread": 0.5}, stats.lognorm(0.5, scale=np.e)),
        ({"gamma": [2, 3]}, stats.gamma(2, scale=3)),
        ({"beta": [2, 5]}, stats.beta(2, 5)),
    ],
)
def test_distributions(form, distribution):
    assert stats.kstest(sample_agents(lam=form).lam, distribution.cdf).pvalue > 1e-4


def test_probability_spread_is_independent_and_on_logit_scale():
    table = sample_agents(lapse={"value": 0.2, "spread": 1}, lam={"value": 1, "spread": 1})
    assert stats.kstest(logit(table.lapse), stats.norm(logit(0.2)).cdf).pvalue > 1e-4
    assert abs(table.lapse.corr(table.lam, method="spearman")) < 0.03


def test_curves_over_age():
    table = {"age": [2, 4, 6, 12, 40], "ses": [0, 0, 1, 0, 0]}
    curve = {"intercept": 1, "slope": -0.1, "at_age": 4, "covariates": {"ses": 2}}
    actual = sample_agents(
        5,
        table=table,
        lam={"by_age": {12: 0.5, 4: 3}},
        report_noise={"log_linear": curve},
        lapse=lambda age: 1 / age,
        forgetting={"column": "ses"},
    )
    np.testing.assert_allclose(actual.lam, [3, 3, 2.375, 0.5, 0.5])
    np.testing.assert_allclose(np.log(actual.report_noise), [1.2, 1, 2.8, 0.2, -2.6])
    np.testing.assert_allclose(actual.lapse, 1 / actual.age)
    assert actual.forgetting.tolist() == table["ses"]


def test_a_population_from_a_file_is_saved_with_the_scenario(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("Our sample\nParticipant;Age;School\n007;4,5;North\n\n7;6;South\n")
    result = bb.run(make_bookbag_scenario(size=None, table=str(path)))
    expected = {"age": [4.5, 6], "participant": ["007", "7"], "school": ["North", "South"]}
    assert result.agents[list(expected)].to_dict("list") == expected
    result.save(tmp_path / "out")
    path.unlink()
    pd.testing.assert_frame_equal(bb.run(tmp_path / "out/scenario.yaml").agents, result.agents)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ({"age": 9, "lam": lambda age: 5 - age}, "`lam` evaluates to -4"),
        ({"age": 9, "lam": lambda age: None}, "function for `lam` raised TypeError"),
        ({"lam": {"normal": [-9, 1]}}, "outside its range"),
        ({"size": 2, "table": {"age": [4, None]}, "lam": {"by_age": {4: 1}}}, "do not have"),
        ({"lam": "free"}, r"population.0.lam is `free`.*\{free: 0.5\}"),
    ],
)
def test_invalid_parameter_values_are_rejected(learner, message):
    with pytest.raises(bb.InputError, match=message):
        bb.run(make_bookbag_scenario(**learner))


def test_free_parameter_with_value_is_simulated():
    assert sample_agents(1, lam={"free": 2}).lam.tolist() == [2]
