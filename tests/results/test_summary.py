import numpy as np
import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.results import subsampling
from boundedbayes.results.report_data import compute_report_data
from support.rules import ScaledEvidence


@pytest.fixture
def tables():
    """An unbalanced run, with several conditions per agent and some missing values."""
    rng = np.random.default_rng(1)
    agents = pd.DataFrame(
        {
            "agent": np.arange(300),
            "cohort": pd.Categorical(np.repeat(["z", "a", "m"], [200, 99, 1]), ["z", "a", "m"]),
            "age": np.r_[rng.uniform(4, 12, 200), np.full(100, np.nan)],
            "lam": rng.random(300),
        }
    )
    agent_ids = np.r_[np.arange(300), rng.integers(300, size=900)]
    trials = pd.DataFrame(
        {
            "agent": agent_ids,
            "condition": pd.Categorical(rng.choice(["x", "y"], 1200)),
            "correct": rng.random(1200) < 0.6,
            "kl": np.where(rng.random(1200) < 0.1, np.nan, rng.random(1200)),
        }
    )
    return trials, agents


def compute_in_batches(trials, agents, batch_size):
    batches = [trials[start : start + batch_size] for start in range(0, len(trials), batch_size)]
    return compute_report_data(batches, lambda: [agents[:150], agents[150:]], len(trials))


@pytest.mark.parametrize("batch_size", [97, 5000])
@pytest.mark.parametrize("keys", [["cohort"], ["cohort", "condition"]])
def test_summary_matches_pandas_for_any_batch_size(tables, batch_size, keys):
    trials, agents = tables
    trials = trials if "condition" in keys else trials.drop(columns="condition")
    joined = trials.merge(agents)
    grouped_agents = joined.drop_duplicates(["agent", *keys]).groupby(keys)
    expected = pd.concat(
        [
            grouped_agents.size().rename("agents"),
            joined.groupby(keys).size().rename("trials"),
            grouped_agents[["age", "lam"]].mean(),
            joined.groupby(keys)[["kl", "correct"]].mean(),
        ],
        axis=1,
    )
    actual = compute_in_batches(trials, agents, batch_size).summary
    assert list(actual.index) == list(expected.index)
    assert list(actual) == list(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_subsample_keeps_whole_agents_stratified_by_cohort(tables, monkeypatch):
    trials, agents = tables
    monkeypatch.setattr(subsampling, "MAX_PLOTTED_ROWS", 300)
    actual = compute_in_batches(trials, agents, 97)
    assert actual.agents["cohort"].value_counts().to_dict() == {"z": 50, "a": 25, "m": 1}
    expected = trials[trials["agent"].isin(actual.agents["agent"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual.trials, expected)
    assert actual.summary["trials"].sum() == len(trials)


def test_summary_averages_user_rule_parameters(tmp_path):
    rule = ScaledEvidence(evidence_weight={"uniform": [0, 1]})
    population = [{"cohort": "own", "size": 9, "rule": rule}, {"cohort": "bayes", "size": 2}]
    source = {"seed": 1, "task": {"kind": "bookbag"}, "population": population}
    result = bb.run(source)
    summary = result.summary()
    expected_mean = result.agents["evidence_weight"].mean()
    assert summary.loc["own", "evidence_weight"] == pytest.approx(expected_mean)
    assert np.isnan(summary.loc["bayes", "evidence_weight"])

    streamed = bb.run(source, out=tmp_path / "streamed")
    loaded = bb.load(result.save(tmp_path / "saved"))
    for stored_result in (streamed, loaded):
        pd.testing.assert_frame_equal(stored_result.summary(), summary)
        assert "evidence_weight and evidence_gain are means over agents" in stored_result.html()
