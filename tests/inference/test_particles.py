import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from boundedbayes._core import random_streams
from boundedbayes._core.errors import InputError
from boundedbayes.inference import particles as particles_module
from boundedbayes.inference.concepts.base import Examples
from boundedbayes.inference.particles import ParticleBeliefState
from boundedbayes.lot import FILTERS, Domain, Grammar, parse
from boundedbayes.lot.domain import pack_bits
from boundedbayes.rules.bound_rule import Tempering
from support import oracle
from support.oracle import Trial
from support.priors import GRAMMARS, assert_follows_distribution, compute_size_pmf

ALL_AGENTS = slice(None)
TEST_TYPES = [0, 13, 26, 41, 52, 67]
TRIALS = [
    Trial([0, 13, 26], [1, 0, 1], TEST_TYPES),
    Trial([41, 52, 0], [0, 1, 1], TEST_TYPES, testimony=((67, -1.5), (13, 0.7))),
    Trial([13, 41, 26], [0, 0, 0], TEST_TYPES),
]


def build_belief_state(
    grammar=GRAMMARS["default"], *, noise=0.01, agent_count=1, particles=1, moves=0
):
    keys = random_streams.derive_keys(1, "test", range(agent_count))
    return ParticleBeliefState(grammar, noise, keys, particles, moves)


def show_trial(belief_state, trial_index, trial, agent_count=1):
    testimony = ()
    if trial.testimony:
        testimony_types, log_odds = zip(*trial.testimony, strict=True)
        testimony = np.array([testimony_types], np.int32), np.tile(log_odds, (agent_count, 1))
    stimulus_types, labels = (
        np.array([trial.stimulus_types], np.int32),
        np.array([trial.labels], bool),
    )
    examples = Examples(np.zeros(agent_count, np.int32), stimulus_types, labels, *testimony)
    belief_state.prepare_trial(trial_index, examples, np.array([trial.test_types], np.int32))


def run_trial(
    belief_state, trial_index, trial, agent_count=1, *, alpha=1.0, budget=None, forgetting=0.0
):
    show_trial(belief_state, trial_index, trial, agent_count)
    rule_values = np.full(agent_count, alpha if budget is None else budget)
    return belief_state.update_beliefs(
        ALL_AGENTS, Tempering(rule_values, budget is not None, np.full(agent_count, forgetting))
    )


def compute_total_variation(actual, expected):
    return np.abs(actual - expected).sum() / 2


@pytest.mark.parametrize("grammar_name", GRAMMARS)
@pytest.mark.parametrize("moves", [0, 40])
def test_moves_without_evidence_preserve_the_prior(grammar_name, moves):
    grammar, agent_count = GRAMMARS[grammar_name], 20_000
    belief_state = build_belief_state(grammar, agent_count=agent_count, moves=moves)
    run_trial(belief_state, 1, Trial([], [], TEST_TYPES), agent_count)
    assert_follows_distribution(
        belief_state.compute_predictive(ALL_AGENTS).argmax(axis=1),
        oracle.compute_prior(grammar, TEST_TYPES),
    )
    programs = map(belief_state._particle_sets.get_programs, range(agent_count))
    program_sizes = [len(opcodes) for opcodes, _ in programs]
    assert_follows_distribution(program_sizes, compute_size_pmf(grammar, 200))
    assert belief_state.get_diagnostics()["moves"] == agent_count * moves
    assert belief_state.get_diagnostics()["accepted_moves"] >= agent_count * moves / 2


@pytest.mark.parametrize("grammar_name", GRAMMARS)
def test_long_chains_reach_the_posterior_with_per_trial_alpha(grammar_name):
    """With one particle per agent resampling has no effect, so this isolates the moves."""
    grammar, agent_count, alphas = GRAMMARS[grammar_name], 3000, [0.2, 0.9, 0.5]
    belief_state = build_belief_state(grammar, noise=0.2, agent_count=agent_count, moves=400)
    for trial_index, trial in enumerate(TRIALS):
        run_trial(
            belief_state, trial_index, trial, agent_count, alpha=alphas[trial_index], forgetting=0.2
        )
    oracle_step = oracle.run_learner(grammar, TRIALS, noise=0.2, alpha=alphas, forgetting=0.2)[-1]
    assert_follows_distribution(
        belief_state.compute_predictive(ALL_AGENTS).argmax(axis=1), oracle_step.predictive
    )


@pytest.mark.parametrize(
    ("grammar_name", "moves", "rule_parameters"),
    [
        ("default", 0, {"alpha": [0.2, 1.0, 0.5]}),
        ("default", 0, {"alpha": [1.0, 0.4, 0.7], "forgetting": [0.5] * 3}),
        ("default", 5, {"budget": [0.3, 0.1, 0.5], "forgetting": [0.3] * 3}),
        ("dnf", 5, {"alpha": [0.5, 1.5, 0.1]}),
        ("every operator", 5, {"budget": [0.2, 5.0, 0.2]}),
    ],
)
def test_many_particles_converge_to_the_oracle(grammar_name, moves, rule_parameters):
    belief_state = build_belief_state(
        GRAMMARS[grammar_name], noise=0.1, particles=200_000, moves=moves
    )
    oracle_steps = oracle.run_learner(GRAMMARS[grammar_name], TRIALS, noise=0.1, **rule_parameters)
    for trial_index, trial in enumerate(TRIALS):
        show_trial(belief_state, trial_index, trial)
        assert (
            compute_total_variation(
                belief_state.compute_predictive(ALL_AGENTS)[0],
                oracle_steps[trial_index].prior_predictive,
            )
            < 0.02
        )
        alpha, kl = run_trial(
            belief_state,
            trial_index,
            trial,
            **{key: rule_parameters[key][trial_index] for key in rule_parameters},
        )
        assert (alpha[0], kl[0]) == pytest.approx(
            (oracle_steps[trial_index].alpha, oracle_steps[trial_index].kl), rel=0.04
        )
        assert (
            compute_total_variation(
                belief_state.compute_predictive(ALL_AGENTS)[0], oracle_steps[trial_index].predictive
            )
            < 0.02
        )


def test_merging_particles_of_equal_likelihood_changes_neither_alpha_nor_kl(monkeypatch):
    results = []
    for threshold in (0, 1000):
        monkeypatch.setattr(particles_module, "_MERGE_THRESHOLD", threshold)
        belief_state = build_belief_state(agent_count=3, particles=300, moves=2)
        results.append(
            [
                run_trial(belief_state, trial_index, trial, 3, budget=0.4, forgetting=0.3)
                for trial_index, trial in enumerate(TRIALS)
            ]
        )
    np.testing.assert_allclose(*results, rtol=1e-9)


@pytest.mark.parametrize("form", ["free", "dnf"])
@pytest.mark.parametrize("padding_count", [62, 126, 254])
def test_multiword_evidence_matches_the_oracle(padding_count, form):
    """Cancelling labels nearly fill a mask word, so the informative types span its boundary."""
    domain = Domain(
        {grammar_name: [f"{grammar_name}{i}" for i in range(3)] for grammar_name in "abcd"},
        layout=(2, 2),
    )
    grammar, agent_count = Grammar(domain, form=form), 3000
    padding_types = [
        stimulus_type
        for stimulus_type in range(domain.stimulus_type_count)
        if stimulus_type not in TEST_TYPES
    ][:padding_count]
    belief_state = build_belief_state(grammar, noise=0.2, agent_count=agent_count, moves=300)
    run_trial(
        belief_state,
        9,
        Trial(padding_types * 2, [1] * padding_count + [0] * padding_count, TEST_TYPES),
        agent_count,
    )
    for trial_index, trial in enumerate(TRIALS):
        run_trial(belief_state, trial_index, trial, agent_count, alpha=0.6)
    oracle_step = oracle.run_learner(grammar, TRIALS, noise=0.2, alpha=0.6)[-1]
    assert_follows_distribution(
        belief_state.compute_predictive(ALL_AGENTS).argmax(axis=1), oracle_step.predictive
    )


def test_long_block_converges_with_bounded_evidence_storage():
    truth_table, rng = parse("(or (and red triangle) left)").truth_table, np.random.default_rng(0)
    belief_state = build_belief_state(particles=50, moves=20)
    for trial_index, example_count in enumerate([300] + [3] * 300):
        stimulus_types = rng.integers(72, size=example_count)
        run_trial(
            belief_state,
            trial_index,
            Trial(stimulus_types, truth_table[stimulus_types], range(0, 72, 6)),
        )
    assert np.array_equal(
        parse(belief_state.list_top_hypotheses(0, 1)[0][0]).truth_table, truth_table
    )
    assert belief_state.compute_predictive(ALL_AGENTS).argmax() == pack_bits(truth_table[::6])[0]
    assert belief_state._evidence.shape == (1, 72)


def test_noise_0_matches_the_oracle():
    belief_state = build_belief_state(noise=0, particles=200_000, moves=3)
    for trial_index, oracle_step in enumerate(oracle.run_learner(Grammar(), TRIALS[:2], noise=0)):
        _, kl = run_trial(belief_state, trial_index, TRIALS[trial_index])
        predictive = belief_state.compute_predictive(ALL_AGENTS)[0]
        assert kl[0] == pytest.approx(oracle_step.kl, rel=0.04)
        assert compute_total_variation(predictive, oracle_step.predictive) < 0.02
        assert not predictive[oracle_step.predictive == 0].any()
    assert belief_state.get_diagnostics()["inconsistent_trials"] == 0


def test_noise_0_retains_minimum_error_particles_and_reduces_errors():
    agent_count, stimulus_types = 200, list(range(0, 72, 7))
    labels = parse("(and big (not red))").truth_table[stimulus_types]
    errors_by_output = np.array(
        [(output ^ int(pack_bits(labels)[0])).bit_count() for output in range(2**11)]
    )
    belief_state = build_belief_state(noise=0, agent_count=agent_count, particles=3, moves=30)
    max_errors, inconsistent_count = [], 0
    for trial_index in range(20):
        trial = Trial(stimulus_types, labels, stimulus_types)
        show_trial(belief_state, trial_index, trial, agent_count)
        support = belief_state.compute_predictive(ALL_AGENTS) > 0
        min_errors = np.where(support, errors_by_output, 99).min(axis=1)
        inconsistent_count += np.count_nonzero(min_errors)
        _, kl = run_trial(belief_state, trial_index, trial, agent_count)
        assert ((kl >= 0) & (kl <= np.log(3) + 1e-12)).all()
        support = belief_state.compute_predictive(ALL_AGENTS) > 0
        max_errors.append(np.where(support, errors_by_output, 0).max(axis=1))
        assert (max_errors[-1] <= min_errors).all()
    assert max_errors[-1].mean() < max_errors[0].mean() / 2
    assert belief_state.get_diagnostics()["inconsistent_trials"] == inconsistent_count > 0


def test_noise_0_handles_contradictory_labels():
    belief_state = build_belief_state(noise=0, particles=20, moves=5)
    assert np.isfinite(run_trial(belief_state, 1, Trial([3, 3], [0, 1], [3]))).all()
    assert belief_state.get_diagnostics()["inconsistent_trials"] == 1


def run_in_slices(slices, *, form, first_agent=0, stop_agent=24, use_pickle=False):
    """Run two blocks with per-agent inputs, reassigning stimulus sequences on each trial."""
    rng, results, agent_slice = np.random.default_rng(3), [], slice(first_agent, stop_agent)
    keys = random_streams.derive_keys(1, "test", range(first_agent, stop_agent))
    belief_state = ParticleBeliefState(Grammar(form=form), 0.05, keys, 7, 9)
    for block, trial in np.ndindex(2, 6):
        if trial == 0:
            belief_state.begin_block(block)
        stimulus_types, testimony_types, test_types = rng.integers(
            72, size=(3, 5, 16), dtype=np.int32
        )
        sequence = rng.integers(5, size=24, dtype=np.int32)[agent_slice]
        log_odds = rng.normal(size=(24, 16))[agent_slice]
        rule_values, decay = rng.random((2, 24))[:, agent_slice]
        belief_state.prepare_trial(
            trial,
            Examples(sequence, stimulus_types, stimulus_types % 3 == 0, testimony_types, log_odds),
            test_types[:, :4],
        )
        if use_pickle:
            belief_state = pickle.loads(pickle.dumps(belief_state))

        def update_rows(
            rows,
            belief_state=belief_state,
            rule_values=rule_values,
            decay=decay,
            budgeted=trial % 2 == 1,
        ):
            alpha, kl = belief_state.update_beliefs(
                rows, Tempering(rule_values[rows], budgeted, decay[rows])
            )
            return np.column_stack([alpha, kl, belief_state.compute_predictive(rows)])

        with ThreadPoolExecutor(2) as pool:
            results.append(np.concatenate(list(pool.map(update_rows, slices))))
    return np.array(results)


@pytest.mark.parametrize("form", ["free", "dnf"])
def test_results_depend_on_neither_slices_nor_other_agents_nor_pickling(form):
    baseline = run_in_slices([ALL_AGENTS], form=form)
    assert np.array_equal(baseline, run_in_slices([slice(i, i + 1) for i in range(24)], form=form))
    assert np.array_equal(baseline, run_in_slices([slice(0, 5), slice(5, 24)], form=form))
    assert np.array_equal(baseline, run_in_slices([ALL_AGENTS], form=form, use_pickle=True))
    assert np.array_equal(
        baseline[:, 9:11], run_in_slices([ALL_AGENTS], form=form, first_agent=9, stop_agent=11)
    )


def test_begin_block_resamples_the_prior():
    reused_state = build_belief_state(particles=50, moves=4)
    new_state = build_belief_state(particles=50, moves=4)
    initial_hypotheses = reused_state.list_top_hypotheses(0, 50)
    run_trial(reused_state, 1, TRIALS[0])
    for belief_state in (reused_state, new_state):
        belief_state.begin_block(2)
        assert belief_state.list_top_hypotheses(0, 50) != initial_hypotheses
        run_trial(belief_state, 1, TRIALS[1])
    assert reused_state.list_top_hypotheses(0, 50) == new_state.list_top_hypotheses(0, 50)


def test_hypotheses_merge_equivalent_programs_and_match_samples():
    belief_state = build_belief_state(particles=5000, moves=5)
    stimulus_types = list(range(0, 72, 11))
    run_trial(
        belief_state, 1, Trial(stimulus_types, parse("red").truth_table[stimulus_types], TEST_TYPES)
    )
    texts, probabilities = zip(*belief_state.list_top_hypotheses(0, 5000), strict=True)
    table_indices = {
        pack_bits(parse(text).truth_table).tobytes(): index for index, text in enumerate(texts)
    }
    assert texts[0] == "red"
    assert len(table_indices) == len(texts) > 10
    assert list(probabilities) == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)
    assert belief_state.list_top_hypotheses(0, 2) == list(
        zip(texts[:2], probabilities[:2], strict=True)
    )
    draws = belief_state.sample_truth_tables(
        slice(0, 1), random_streams.derive_keys(2, "draws", range(1)), 5, 3000
    )
    assert draws.shape == (1, 3000, 2)
    assert_follows_distribution(
        [table_indices[draw.tobytes()] for draw in draws[0]], np.array(probabilities)
    )


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_signal_interrupts_a_long_chain():
    belief_state = build_belief_state(moves=10**8)
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_trial(belief_state, 1, TRIALS[0])
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)
    assert belief_state.compute_predictive(ALL_AGENTS).sum() == 1


def test_invalid_arguments_are_rejected():
    for arguments in ({"particles": 0}, {"moves": -1}, {"noise": 0.5}):
        with pytest.raises(InputError, match=next(iter(arguments))):
            build_belief_state(**arguments)
    with pytest.raises(InputError, match="forgetting"):
        run_trial(build_belief_state(noise=0), 1, TRIALS[0], forgetting=0.1)
    with pytest.raises(IndexError, match="expected 0 to 71"):
        run_trial(build_belief_state(), 1, Trial([FILTERS.stimulus_type_count], [1], TEST_TYPES))
