"""Which responses are fitted and predicted, in a table that has both reports and choices."""

import pandas as pd
import pytest

import boundedbayes as bb

CHOICE_COLUMNS = {"response": "response"}
THREE_BAGS = {"A": {"red": 8, "blue": 2}, "B": {"red": 5, "blue": 5}, "C": {"red": 2, "blue": 8}}


def create_scenario(task=None, **learner):
    return {
        "seed": 1,
        "task": {"kind": "bookbag", "blocks": 3, "trials": 6, **(task or {})},
        "population": [{"size": 20, "lam": {"free": 1}, "report_noise": 0.3, **learner}],
    }


@pytest.mark.parametrize("task", [{}, {"bags": THREE_BAGS}])
def test_free_choice_parameter_selects_choices(task):
    scenario = create_scenario(task, lapse={"free": 0.1}, forgetting=0)
    result = bb.run(scenario)
    expected = bb.fit(scenario, result, columns=CHOICE_COLUMNS)
    assert bb.fit(scenario, result).log_likelihood == expected.log_likelihood


def test_free_choice_parameter_of_one_model_selects_choices_for_all():
    models = {
        "attentive": create_scenario(lapse=0, forgetting=0),
        "lapsing": create_scenario(lapse={"free": 0.1}, forgetting=0),
    }
    result, options = bb.run(models["lapsing"]), {"models": models, "folds": 0, "level": "pooled"}
    expected = bb.compare(models["lapsing"], result, columns=CHOICE_COLUMNS, **options)
    pd.testing.assert_frame_equal(
        bb.compare(models["attentive"], result, **options).table, expected.table
    )


@pytest.mark.parametrize("dropped_columns", [[], ["response", "confidence"]])
@pytest.mark.parametrize("learner", [{"confidence_noise": {"free": 10}}, {"lapse": {"free": 0.1}}])
def test_choice_fit_predicts_choices_of_table_with_reports(learner, dropped_columns):
    scenario = create_scenario(**learner)
    trials = bb.run(scenario).trials
    fit = bb.fit(scenario, trials)
    table = trials.drop(columns=dropped_columns)
    predictions = fit.predict(table)
    assert list(predictions) == [*table, "p_first"]
    expected = fit.predict(trials[["agent", "block", "trial", "llr"]])
    pd.testing.assert_series_equal(predictions["p_first"], expected["p_first"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"first": "B"}, "`first` .* is read as reports"),
        ({"ends": 0.05, "columns": CHOICE_COLUMNS}, "`ends` .* is read as choices"),
    ],
)
def test_option_of_other_response_type_is_refused(options, message):
    scenario = create_scenario()
    with pytest.raises(bb.InputError, match=message):
        bb.fit(scenario, bb.run(scenario), **options)


@pytest.mark.parametrize(
    ("learner", "names", "prediction_column"),
    [
        ({}, ["report"], "predicted_report"),
        ({}, ["response"], "p_first"),
        ({"confidence_noise": {"free": 10}}, ["response", "confidence"], "p_first"),
    ],
)
def test_table_to_predict_may_lack_mapped_responses(learner, names, prediction_column):
    scenario = create_scenario(**learner)
    trials = bb.run(scenario).trials
    stimuli = trials[["agent", "block", "trial", "llr"]].rename(columns={"llr": "evidence"})
    columns = {name: f"recorded_{name}" for name in names}
    table = stimuli.join(trials[names].rename(columns=columns))
    columns["llr"] = "evidence"
    fit = bb.fit(scenario, table, columns=columns, predict=stimuli)
    expected = fit.predict(stimuli, columns={"llr": "evidence"})
    assert expected[prediction_column].notna().all()
    pd.testing.assert_frame_equal(fit.predictions, expected)
    with pytest.raises(bb.InputError, match="no column 'recorded_"):
        fit.predict(stimuli, columns=columns)
    with pytest.raises(bb.InputError, match="no column 'evidence'"):
        fit.predict(stimuli.drop(columns="evidence"))


def test_simulated_trials_without_observations_are_refused_with_working_advice():
    scenario = create_scenario({"bags": THREE_BAGS})
    result = bb.run(scenario)
    with pytest.raises(bb.InputError, match="in `stimuli`, not in `trials`"):
        bb.fit(scenario, result.trials)
    joined = result.trials.merge(result.stimuli, on=["agent", "block", "trial"])
    assert bb.fit(scenario, joined).values == pytest.approx(bb.fit(scenario, result).values)
