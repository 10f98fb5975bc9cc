import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import pearsonr

import boundedbayes as bb
from support.command import run_command


@pytest.fixture(scope="module")
def result():
    return bb.run("mills")


@pytest.fixture(scope="module")
def analysis(result):
    return bb.confidence(result)


def test_bundled_scenario_matches_paper_design(result):
    assert result.agents.groupby("condition").size().tolist() == [50, 50, 50]
    single_trials = result.trials[result.trials.block_type == "single"]
    assert set(single_trials.groupby("agent").concept.nunique()) == {6}
    assert (single_trials.concept.nunique(), len(single_trials), len(result.trials)) == (
        30,
        4500,
        5850,
    )


@pytest.mark.parametrize(
    ("level", "group_keys", "point_count"),
    [
        ("concept", ["concept", "trial"], 150),
        ("participant", ["agent"], 150),
        ("trial", ["agent", "block", "trial"], 4500),
    ],
)
def test_table_2_matches_scipy_and_statsmodels(result, analysis, level, group_keys, point_count):
    ideal = bb.replay(result).query("block_type == 'single'")
    points = ideal.assign(log_ratio=np.log(ideal.ratio)).groupby(group_keys).mean(numeric_only=True)
    for name, row in analysis.predictors(level).iterrows():
        r, p = pearsonr(points[name], points.reported_confidence)
        assert row.tolist() == pytest.approx([r, r * r, p, point_count], rel=1e-6)
    for name, row in analysis.aic(level).iterrows():
        fit = sm.OLS(points.reported_confidence, sm.add_constant(points[name.split(" + ")])).fit()
        # statsmodels does not count the variance as a parameter.
        assert row.tolist() == pytest.approx([fit.rsquared, fit.aic + 2, point_count])


def test_ideal_participant_is_predicted_perfectly_from_minimal_columns():
    cohort = {"size": 30}
    task = {"kind": "concept", "noise": 0, "stacked": True}
    scenario = {"task": task, "population": [cohort], "conditions": ["a", "b"]}
    analysis = bb.confidence(bb.run(scenario | {"record": ["response", "confidence"]}, seed=1))
    assert analysis.predictors("trial").loc["response_probability", "r"] == pytest.approx(1)
    assert len(analysis.trials) == 2 * 30 * 30
    assert analysis.wordings().r.tolist() == pytest.approx([1])
    correct_trials = analysis.trials[analysis.trials.correct == 1]
    np.testing.assert_allclose(correct_trials.ideal_correct, correct_trials.response_probability)


def test_correlation_with_constant_is_undefined():
    analysis = bb.confidence(bb.run("filters", overrides={"population.0.inference.particles": 1}))
    assert analysis.predictors()[["r", "r_squared", "p"]].isna().all(axis=None)
    assert analysis.aic().aic.isna().all()
    assert "undefined" in str(analysis)
    assert analysis.plot.regressions().axes[0].get_title() == "R is undefined"


def test_split_halves_recover_known_reliability(analysis):
    rng = np.random.default_rng(0)
    design = [range(40), range(600)]
    trials = pd.MultiIndex.from_product(design, names=["participant", "concept"]).to_frame(False)
    wording = trials.participant % 2
    shared_effects, wording_effects = rng.normal(size=600), rng.normal(size=(2, 600))
    rating = shared_effects[trials.concept] + wording_effects[wording, trials.concept]
    rating += np.sqrt(10) * rng.normal(size=len(trials))
    synthetic = replace(analysis, trials=trials.assign(trial=1, wording=wording, confidence=rating))
    # A mean of 10 ratings has three equal variance components; a mean of 20 has half the noise.
    assert synthetic.split_half().r.to_dict() == pytest.approx(
        {"within": 2 / 3, "between": 1 / 3}, abs=0.1
    )
    assert synthetic.wordings().r.item() == pytest.approx(1 / 2.5, abs=0.1)


def test_participant_file_gives_same_analysis_as_run(result, analysis, tmp_path):
    table = bb.participant_table(result).rename(columns={"confidence": "Slider"})
    table["wording"] = table.wording.cat.rename_categories({"belief": "<b>$x"})
    table.to_csv(tmp_path / "participants.csv", index=False, sep=";", decimal=",")
    output_directory = tmp_path / "out"
    completed = run_command(
        "confidence",
        tmp_path / "participants.csv",
        "--column=confidence=Slider",
        "--out",
        output_directory,
    )
    assert completed.exit_status == 0
    assert "1,350 in stacked blocks" in completed.stdout
    saved_table = pd.read_csv(output_directory / "predictors.csv", index_col=[0, 1])
    pd.testing.assert_frame_equal(saved_table, analysis.compute_tables()["predictors"])
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$x" in page
    assert "Simulated" not in page


def test_invalid_input_is_rejected(result):
    with pytest.raises(bb.InputError, match="expected 'concept', 'participant' or 'trial'"):
        bb.confidence(result, level="participants")
    with pytest.raises(bb.InputError, match="did not keep `confidence`"):
        bb.confidence(bb.run("filters", overrides={"record": ["response"]}))


def analyze_file_with_ambiguous_names(tmp_path):
    """An analysis whose names CSV readers would convert to numbers, NaN or formulas."""
    result = bb.run("mills", overrides={"population.participants.size": 6})
    table = bb.participant_table(result)
    table["participant"] = table.participant.map(lambda agent: f"{int(agent) + 7:03}")
    table["wording"] = table.wording.cat.rename_categories(["-load", "+load", "007"])
    table.loc[table.index[0], "confidence"] = np.nan
    table.to_csv(tmp_path / "participants.csv", index=False)
    analysis = bb.confidence(tmp_path / "participants.csv", level="participant", noise=0.05)
    concepts = analysis.trials.concept.astype("category")
    concepts = concepts.cat.rename_categories({concepts.iloc[0]: "NA"})
    return replace(analysis, trials=analysis.trials.assign(concept=concepts))


def analyze_run_without_conditions(tmp_path):
    return bb.confidence(bb.run("filters"))


def analyze_run_with_unsorted_conditions(tmp_path):
    scenario = {"task": {"kind": "concept"}, "population": [{"size": 4, "confidence_noise": 9}]}
    analysis = bb.confidence(bb.run(scenario | {"conditions": ["z", "NA", "-load"]}, seed=1))
    return replace(analysis, trials=analysis.trials[::-1].reset_index(drop=True))


@pytest.fixture(
    params=[
        analyze_file_with_ambiguous_names,
        analyze_run_without_conditions,
        analyze_run_with_unsorted_conditions,
    ]
)
def small_analysis(request, tmp_path):
    return request.param(tmp_path)


def test_saved_analysis_round_trips(small_analysis, tmp_path):
    directory = small_analysis.save(tmp_path / "analysis")
    loaded = bb.load(directory)
    pd.testing.assert_frame_equal(loaded.trials, small_analysis.trials, check_exact=True)
    for name in ("name", "level", "noise", "simulated", "usage", "notes"):
        assert getattr(loaded, name) == getattr(small_analysis, name)
    assert repr(loaded) == repr(small_analysis)
    expected_page = (directory / "report.html").read_bytes()
    (directory / "report.html").unlink()
    assert bb.report(directory).read_bytes() == expected_page


def test_csv_only_directory_loads_with_same_statistics(small_analysis, tmp_path):
    directory = small_analysis.save(tmp_path / "analysis")
    manifest = json.loads((directory / "run.json").read_bytes())
    del manifest["files"]["trials.parquet"], manifest["level"], manifest["usage"], manifest["notes"]
    (directory / "run.json").write_text(json.dumps(manifest))
    (directory / "trials.parquet").unlink()
    loaded = bb.load(directory)
    pd.testing.assert_frame_equal(
        loaded.trials.astype(object), small_analysis.trials.astype(object)
    )
    for name, expected in small_analysis.compute_tables().items():
        pd.testing.assert_frame_equal(
            loaded.compute_tables()[name], expected, check_index_type=False
        )
    (directory / "trials.csv").unlink()
    with pytest.raises(bb.InputError, match=r"trials\.csv cannot be read"):
        bb.load(directory)
