"""The benchmarks' peers compute what the product does. Each comparison raises if they differ."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import baseline, baseline_cases, bookbag, concepts, peer_environment
from benchmarks.comparison import PRODUCT, PeerComparison
from benchmarks.features import FEATURES
from benchmarks.peers.jobs import BookbagJob
from benchmarks.peers.runner import PeerRequest, execute_request
from benchmarks.release_ratios import RELEASE, add_release_ratio
from benchmarks.timing import Timer

QUICK_TIMER = Timer(is_quick=True)


@pytest.fixture
def in_process_peers(monkeypatch):
    """Run the peers that need no Numba in this process."""
    monkeypatch.setattr(peer_environment, "run_peer", execute_request)
    peer_modules = {name: bookbag.PEER_MODULES[name] for name in ("NumPy", "Mesa")}
    monkeypatch.setattr(bookbag, "PEER_MODULES", peer_modules)


def assert_peers_agree(compare):
    comparisons = list(compare(QUICK_TIMER))
    assert comparisons
    assert all(comparison.compute_ratio("fastest") > 0 for comparison in comparisons)


def modify_peer_jobs(monkeypatch, modify_job):
    def run_peer(request):
        return execute_request(replace(request, job=modify_job(request.job)))

    monkeypatch.setattr(peer_environment, "run_peer", run_peer)


@pytest.mark.usefixtures("in_process_peers")
@pytest.mark.parametrize(
    "compare",
    [
        bookbag.compare_independent_agents,
        bookbag.compare_social_learning,
        concepts.compare_enumeration,
    ],
)
def test_numpy_and_mesa_peers_match_product(compare):
    assert_peers_agree(compare)


@pytest.mark.skipif(
    not peer_environment.PEERS_PYTHON.exists(), reason="needs `make .venv-peers/.built`"
)
@pytest.mark.parametrize(
    "compare", [bookbag.compare_independent_agents, concepts.compare_particles]
)
def test_numba_peers_match_product(compare, monkeypatch):
    monkeypatch.setattr(bookbag, "PEER_MODULES", {"Numba": bookbag.PEER_MODULES["Numba"]})
    assert_peers_agree(compare)


@pytest.mark.usefixtures("in_process_peers")
def test_bookbag_peer_with_different_stimuli_is_detected(monkeypatch):
    modify_peer_jobs(monkeypatch, lambda job: replace(job, fixed_is_red=None))
    with pytest.raises(AssertionError, match="NumPy"):
        next(bookbag.compare_independent_agents(QUICK_TIMER))


def test_concept_peer_with_five_percent_alpha_error_is_detected(monkeypatch):
    modify_peer_jobs(
        monkeypatch, lambda job: replace(job, label_log_odds=1.05 * job.label_log_odds)
    )
    with pytest.raises(AssertionError, match="NumPy differs"):
        next(concepts.compare_enumeration(QUICK_TIMER))


def test_peer_subprocess_returns_requested_trial(monkeypatch):
    monkeypatch.setattr(peer_environment, "PEERS_PYTHON", Path(sys.executable))
    request = PeerRequest("bookbag_numpy", BookbagJob(2, "lam", 5), returned_trial=3)
    result = peer_environment.run_peer(request)
    assert (result.row_count, result.trials["trial"].tolist()) == (100, [3] * 5)
    assert result.trials.equals(execute_request(request).trials)


def test_release_ratio_follows_current_ratio():
    for workload in bookbag.generate_independent_workloads(Timer()):
        assert RELEASE["ratios"][workload.name].keys() == workload.target_ratios.keys()
    workload = next(concepts.generate_particle_workloads(Timer()))
    comparison = PeerComparison(workload.name, {PRODUCT: 2, "Numba": 1}, workload.target_ratios)
    assert list(add_release_ratio(comparison.to_row()).items())[1:3] == [
        ("Ratio (target)", "2× Numba (1.5×: met)"),
        ("Ratio in 0.2.0", "1.79× Numba"),
    ]


def test_baseline_alternates_builds_and_marks_slower_minimum():
    call_order = []

    class StubBuild:
        def __init__(self, name, times):
            self.name, self.times = name, iter(times)

        def time_section(self, section, is_quick):
            call_order.append(self.name)
            return {"row": next(self.times)}

    builds = StubBuild("current", [3, 1.2]), StubBuild("baseline", [1, 5])
    (comparison,) = baseline.compare_section("bookbag", *builds, round_count=2, is_quick=True)
    assert call_order == ["current", "baseline", "baseline", "current"]
    assert (comparison.ratio, comparison.is_slower) == (1.2, True)


def test_baseline_tables_name_existing_sections_and_features():
    assert baseline.ROUND_COUNTS.keys() == baseline_cases.SECTIONS.keys()
    assert baseline_cases.FEATURE_AGENT_COUNTS.keys() <= FEATURES.keys()
