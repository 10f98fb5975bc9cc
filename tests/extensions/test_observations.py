"""A task's observations mean the same after they have passed through a table."""

from fractions import Fraction

import numpy as np
import pytest

import boundedbayes as bb
from extensions.bus_arrivals import BusArrivals
from extensions.power_choice import PowerChoice
from support.two_bags import compute_log_likelihood

BIASES = np.array([0.2, 0.5, 0.8])
# How each type of observation is made from three coin flips, and how its heads are counted.
ENCODINGS = {
    "digits": (lambda flips: "".join(map(str, flips)), lambda text: text.count("1")),
    "tuple": (tuple, sum),
    "array": (lambda flips: flips / 3, lambda shares: 3 * shares.sum()),
    "number": (np.sum, int),
}


def create_coin_scenario(encode_flips, count_heads):
    def compute_terms(observation):
        head_count = count_heads(observation)
        return head_count * np.log(BIASES) + (3 - head_count) * np.log1p(-BIASES)

    task = bb.CustomTask(
        hypotheses=["low", "fair", "high"],
        log_likelihood=compute_terms,
        sample=lambda truth, rng: encode_flips(rng.binomial(1, BIASES[truth], 3)),
        trials=6,
    )
    return {"seed": 1, "task": task, "population": [{"size": 20, "lam": {"free": 1}}]}


def tabulate_choices(result):
    table = result.trials[["agent", "block", "trial", "response"]]
    return table.assign(observation=result.stimuli["observation"])


def sum_log_probabilities(result):
    return np.log(result.trials["response_probability"]).sum()


@pytest.mark.parametrize("encoding", ENCODINGS.values(), ids=ENCODINGS)
def test_observations_are_scored_as_simulated(encoding, tmp_path):
    result = bb.run(scenario := create_coin_scenario(*encoding))
    tabulate_choices(result).to_csv(path := tmp_path / "choices.csv", index=False)
    for source in (result, path):
        log_likelihood = compute_log_likelihood(scenario, source).sum()
        assert log_likelihood == pytest.approx(sum_log_probabilities(result))


def test_an_observation_that_text_cannot_hold_is_refused():
    scenario = create_coin_scenario(
        lambda flips: Fraction(int(flips.sum()) + 1, 7), lambda share: float(share * 7 - 1)
    )
    with pytest.raises(bb.InputError, match=r"cannot be read back.*parse_observation"):
        bb.fit(scenario, bb.run(scenario))


@pytest.mark.parametrize("header", ["observation", "buses"])
def test_two_hypotheses_are_fitted_from_observations(header):
    cohort = {"size": 20, "lam": {"free": 1}}
    scenario = {"seed": 1, "task": BusArrivals(rates=(2, 3)), "population": [cohort]}
    table = tabulate_choices(result := bb.run(scenario)).rename(columns={"observation": header})
    options = {} if header == "observation" else {"columns": {"observation": header}}
    log_likelihood = compute_log_likelihood(scenario, table, **options).sum()
    assert log_likelihood == pytest.approx(sum_log_probabilities(result))


def test_a_choice_parameter_is_not_fitted_to_reports():
    cohort = {"size": 50, "lam": 1, "response": PowerChoice(sharpness={"free": 2})}
    scenario = {"seed": 1, "task": BusArrivals(rates=(2, 3)), "population": [cohort]}
    result = bb.run(scenario)
    with pytest.raises(bb.InputError, match=r"`sharpness`.*fit the choices"):
        bb.fit(scenario, result)
    estimate = bb.fit(scenario, result, columns={"response": "response"}).estimates.iloc[0]
    assert abs(estimate["estimate"] - 2) < 4 * estimate["se"] < 1


def test_an_unbounded_parameter_stays_where_its_exponential_is_finite():
    class BiasedChoice(bb.ChoiceModel):
        parameters = (bb.ParameterSpec("bias"),)

        def compute_choice_probabilities(self, predictive, parameters):
            predictive[:, 0] *= np.exp(parameters["bias"])
            return predictive

    cohort = {"size": 5, "response": BiasedChoice(bias={"free": 30})}
    scenario = {"seed": 1, "task": BusArrivals(trials=4), "population": [cohort]}
    table = tabulate_choices(bb.run(scenario))
    table.loc[(table["agent"] > 0) & (table["trial"] == 1), "response"] = "rate 3"
    biases = bb.fit(scenario, table, level="participant").participants["bias"]
    assert biases.between(-100, 100).sum() >= 4


def test_a_task_error_names_the_method_and_the_trial():
    class FaultySampler(BusArrivals):
        def sample_observation(self, truth, rng):
            raise KeyError(truth)

    with pytest.raises(bb.InputError, match=r"trial 1.*`sample_observation` raised KeyError"):
        bb.run({"task": FaultySampler(), "population": [{"size": 1}]})


def test_arrays_inside_a_scenario_reach_the_task_unchanged():
    class Scripted(BusArrivals):
        def compute_log_likelihood(self, observation):
            return super().compute_log_likelihood(observation.sum())

    task = {"kind": "scripted", "script": [np.array([1, 2]), np.array([0, 4])]}
    result = bb.run({"task": task, "population": [{"size": 1}]})
    assert result.stimuli["observation"].tolist() == ["[1, 2]", "[0, 4]"]
    assert isinstance(result.scenario.task, Scripted)
