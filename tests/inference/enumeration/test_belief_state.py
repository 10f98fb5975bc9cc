import pickle

import numpy as np
import pytest
from scipy.special import entr

from boundedbayes._core.errors import InputError
from boundedbayes._core.random_streams import derive_keys
from boundedbayes._kernels.common.response_sampling import ResponseSampler
from boundedbayes.inference.concepts.base import Examples
from boundedbayes.inference.enumeration.belief_state import EnumeratedBeliefState
from boundedbayes.lot import FILTERS, Domain, Grammar, parse
from boundedbayes.lot.domain import pack_bits
from boundedbayes.rules.bound_rule import Tempering
from support import oracle
from support.oracle import Trial

SHEPARD = Domain({"size": ["big", "small"], "shade": ["black", "white"], "shape": ["box", "ball"]})
PARITY = "(xor big (xor black box))"
ALL_ROWS = slice(None)


def generate_trials(
    concept,
    trial_count,
    *,
    domain=FILTERS,
    stimulus_types=None,
    item_count=8,
    test_size=8,
    error_rate=0.0,
    seed=0,
):
    rng = np.random.default_rng(seed)
    truth = parse(concept, domain).truth_table
    stimulus_types = np.array(
        range(domain.stimulus_type_count) if stimulus_types is None else stimulus_types
    )
    example_types = rng.choice(stimulus_types, (trial_count, item_count))
    labels = truth[example_types] ^ (rng.random(example_types.shape) < error_rate)
    test_types = rng.choice(stimulus_types, (trial_count, test_size))
    return [Trial(*row) for row in zip(example_types, labels, test_types, strict=True)]


def show_trials(belief, sequence_indices, trials):
    """Show the current trial of each sequence."""
    example_types, labels, test_types = (np.array([trial[i] for trial in trials]) for i in range(3))
    testimony_types = testimony_llr = None
    if len(trials[0].testimony):
        testimony = np.array([trial.testimony for trial in trials])
        testimony_types = testimony[..., 0].astype(np.int32)
        testimony_llr = testimony[sequence_indices, :, 1]
    examples = Examples(
        np.array(sequence_indices, np.int32),
        example_types.astype(np.int32),
        labels,
        testimony_types,
        testimony_llr,
    )
    belief.prepare_trial(0, examples, test_types.astype(np.int32))


def run_trials(
    grammar,
    trials,
    *,
    noise=0.01,
    alpha=1.0,
    budget=None,
    forgetting=0.0,
    shared=True,
    compute_kl=True,
):
    """One agent's belief state after `trials`, and an `oracle.UpdateResult` for each trial."""
    belief, steps = EnumeratedBeliefState(grammar, noise, 1, shared), []
    rule_values = np.broadcast_to(alpha if budget is None else budget, len(trials))
    for trial, value in zip(trials, rule_values, strict=True):
        show_trials(belief, [0], [trial])
        (previous_predictive,) = belief.compute_predictive(ALL_ROWS)
        tempering = Tempering(np.array([value], float), budget is not None, np.array([forgetting]))
        (applied_alpha,), (kl,) = belief.update_beliefs(ALL_ROWS, tempering, compute_kl)
        (predictive,) = belief.compute_predictive(ALL_ROWS)
        steps.append(oracle.UpdateResult(applied_alpha, kl, predictive, previous_predictive, None))
    return belief, steps


def compute_total_variation(left, right):
    return abs(left - right).sum() / 2


def assert_matches_oracle(grammar, trials, tolerance, **options):
    expected_steps = list(oracle.run_learner(grammar, trials, **options))
    for shared in (True, False):
        _, steps = run_trials(grammar, trials, shared=shared, **options)
        for step, expected in zip(steps, expected_steps, strict=True):
            assert step.alpha == pytest.approx(expected.alpha, abs=tolerance)
            assert step.kl == pytest.approx(expected.kl, abs=5 * tolerance)
            assert compute_total_variation(step.predictive, expected.predictive) < tolerance
            assert (
                compute_total_variation(step.prior_predictive, expected.prior_predictive)
                < tolerance
            )


def add_testimony(trials, seed=1):
    rng = np.random.default_rng(seed)
    return [
        trial._replace(
            testimony=[(stimulus_type, rng.normal()) for stimulus_type in trial.test_types[:3]]
        )
        for trial in trials
    ]


UPDATE_OPTIONS = [
    {},
    {"alpha": 0.2},
    {"alpha": 0.0},
    {"alpha": 1.7},
    {"alpha": [1.0, 1.0, 0.1, 0.6, 0.0]},
    {"budget": 0.7},
    {"budget": 0.0},
    {"forgetting": 0.3},
    {"forgetting": 1.0},
    {"budget": 0.5, "forgetting": 0.2},
    {"noise": 0.0},
    {"noise": 0.3},
]


@pytest.mark.parametrize("options", UPDATE_OPTIONS, ids=str)
def test_parity_on_eight_items_is_exact(options):
    trials = generate_trials(PARITY, 5, domain=SHEPARD, item_count=3, test_size=4)
    assert_matches_oracle(Grammar(SHEPARD), trials, 1e-8, **options)


@pytest.mark.parametrize("options", UPDATE_OPTIONS, ids=str)
def test_truncated_tables_agree_with_the_oracle(options):
    trials = generate_trials("(or (and red big) top)", 5, stimulus_types=range(0, 72, 5))
    assert_matches_oracle(Grammar(), trials, 0.015, **options)


@pytest.mark.parametrize("options", [{}, {"budget": 0.6}, {"noise": 0.0}, {"alpha": 0.3}], ids=str)
def test_updates_with_testimony_match_the_oracle(options):
    trials = add_testimony(
        generate_trials("(or big box)", 4, domain=SHEPARD, item_count=2, test_size=5)
    )
    assert_matches_oracle(Grammar(SHEPARD), trials, 1e-6, **options)


@pytest.mark.parametrize(
    "options", [{"noise": 0.0}, {"alpha": 0.01}, {"forgetting": 0.01}], ids=str
)
@pytest.mark.parametrize(("trial_count", "item_count"), [(200, 1), (3, 400)])
def test_hundreds_of_labels_match_the_oracle(trial_count, item_count, options):
    trials = generate_trials(
        PARITY, trial_count, domain=SHEPARD, item_count=item_count, test_size=1
    )
    assert_matches_oracle(Grammar(SHEPARD), trials, 1e-8, **options)


def test_large_contradictory_evidence_matches_the_oracle():
    trials = generate_trials("big", 1, domain=SHEPARD, item_count=900) + generate_trials(
        PARITY, 3, domain=SHEPARD, item_count=900
    )
    assert_matches_oracle(Grammar(SHEPARD), trials, 1e-8)


@pytest.mark.parametrize("test_size", [1, 6, 7, 12])
def test_every_test_size_matches_the_oracle(test_size):
    assert_matches_oracle(
        Grammar(SHEPARD), generate_trials("big", 2, domain=SHEPARD, test_size=test_size), 1e-8
    )


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_parity_on_a_subset_of_stimulus_types_matches_the_oracle(noise):
    stimulus_types = [item + 18 * position for position in range(4) for item in (0, 9)]
    trials = generate_trials(
        "(xor big (xor top left))", 4, stimulus_types=stimulus_types, item_count=16
    )
    assert_matches_oracle(Grammar(), trials, 0.01, noise=noise)


def test_refinement_finds_a_concept_below_the_cut():
    truth = parse("(or (and red big) (and circle top) (and green left))").truth_table
    example_types = np.tile(np.arange(72), 3)
    trial = Trial(example_types, truth[example_types], np.arange(0, 72, 9))
    belief, (step,) = run_trials(Grammar(), [trial])
    ((program, probability),) = belief.list_top_hypotheses(0, 1)
    assert np.array_equal(parse(program).truth_table, truth)
    assert probability > 0.99
    assert step.predictive[int(pack_bits(truth[trial.test_types])[0])] > 0.99
    assert belief.get_diagnostics()["refined_updates"] == 1


def test_a_concept_below_every_level_raises_even_if_the_cuts_agree():
    truth, example_types = parse("(xor big (xor top left))").truth_table, np.tile(np.arange(72), 3)
    with pytest.raises(InputError, match=r"too complex.*particles"):
        run_trials(Grammar(), [Trial(example_types, truth[example_types], np.arange(8))])


@pytest.mark.parametrize("options", [{}, {"budget": 2.0}, {"forgetting": 0.1}], ids=str)
def test_noisy_labels_match_the_oracle(options):
    trials = generate_trials(
        "(or (and red big) top)", 5, stimulus_types=range(0, 72, 5), error_rate=0.2
    )
    assert_matches_oracle(Grammar(), trials, 0.02, **options)


@pytest.mark.parametrize(
    ("grammar", "trials"),
    [
        (Grammar(), [Trial([3], [True], [0]), Trial([3], [False], [0])]),
        (Grammar(SHEPARD, ignores=["size"]), [Trial([0, 4], [True, False], [0])]),
    ],
)
def test_eliminating_every_hypothesis_raises(grammar, trials):
    with pytest.raises(InputError, match=r"eliminates? every concept"):
        run_trials(grammar, trials, noise=0.0)


def test_a_grammar_with_too_many_concepts_is_rejected():
    large_domain = Domain({f"f{i}": [f"v{i}_{j}" for j in range(40)] for i in range(2)})
    with pytest.raises(InputError, match=r"too many concepts.*particles"):
        EnumeratedBeliefState(
            Grammar(large_domain, weights={"everything": 0, "nothing": 0, "feature": 2.2}), 0.01, 1
        )


@pytest.mark.parametrize("noise", [0.3, 0.01, 1e-9, 0.0])
def test_confidence_measures_without_a_response_match_the_predictive(noise):
    alpha = np.r_[0, 1e-9, np.geomspace(0.1, 2, 200)]
    belief = EnumeratedBeliefState(Grammar(), noise, len(alpha))
    keys = np.zeros(len(alpha), np.uint64)
    for trial in generate_trials("(or (and red big) top)", 3):
        show_trials(belief, [0] * len(alpha), [trial])
        belief.update_beliefs(ALL_ROWS, Tempering(alpha, False, None))
        ((indices, responder),) = belief.iterate_predictive_sources(ALL_ROWS)
        entropy, max_probability = np.zeros_like(alpha), np.zeros_like(alpha)
        responder(
            ResponseSampler(keys, 0, {"entropy": entropy, "max_probability": max_probability})
        )
        predictives = belief.compute_predictive(ALL_ROWS)[indices]
        np.testing.assert_allclose(entropy, entr(predictives).sum(axis=1), rtol=0, atol=2e-12)
        assert np.array_equal(max_probability, predictives.max(axis=1))


@pytest.mark.parametrize("options", [{}, {"forgetting": 0.2, "shared": False}], ids=str)
def test_predictives_do_not_depend_on_compute_kl(options):
    trials = generate_trials("(or (and red big) (and circle top))", 5, error_rate=0.05)
    _, expected_steps = run_trials(Grammar(), trials, compute_kl=True, **options)
    _, steps = run_trials(Grammar(), trials, compute_kl=False, **options)
    for step, expected in zip(steps, expected_steps, strict=True):
        assert np.array_equal(step.predictive, expected.predictive)


def test_constant_alpha_strategy_matches_per_agent_strategy():
    trials = generate_trials("(or (and red triangle) left)", 5)
    for alpha in (0.15, 0.8):
        _, steps = run_trials(Grammar(), trials, alpha=alpha)
        _, expected_steps = run_trials(
            Grammar(), trials, alpha=alpha, forgetting=1e-12, shared=False
        )
        for step, expected in zip(steps, expected_steps, strict=True):
            assert step.kl == pytest.approx(expected.kl, abs=0.005)
            assert compute_total_variation(step.predictive, expected.predictive) < 0.002


@pytest.mark.parametrize(
    "options", [{"budget": 1.0}, {"forgetting": 0.1}, {"alpha": [1, 0.1, 0.6, 0.3, 0.8]}], ids=str
)
@pytest.mark.parametrize("error_rate", [0.0, 0.1])
def test_per_trial_alpha_strategy_matches_per_agent_strategy(options, error_rate):
    trials = generate_trials("(or (and red big) (and circle top))", 5, error_rate=error_rate)
    _, steps = run_trials(Grammar(), trials, shared=True, **options)
    _, expected_steps = run_trials(Grammar(), trials, shared=False, **options)
    for step, expected in zip(steps, expected_steps, strict=True):
        assert step.alpha == pytest.approx(expected.alpha, abs=0.002)
        assert step.kl == pytest.approx(expected.kl, abs=0.02)
        assert compute_total_variation(step.predictive, expected.predictive) < 0.005


def test_refinement_with_per_trial_alpha_finds_a_concept_below_the_cut():
    truth = parse("(or (and red big) (and circle top) (and green left))").truth_table
    trial = Trial(np.arange(72), truth, np.arange(0, 72, 9))
    belief, steps = run_trials(Grammar(), [trial, trial], alpha=[0.7, 1.1], noise=0.1)
    assert steps[-1].predictive[int(pack_bits(truth[trial.test_types])[0])] > 0.99
    assert belief.get_diagnostics()["refined_updates"]


@pytest.mark.parametrize(
    ("trial_count", "item_count", "noise"), [(9, 8, 0.1), (15, 1, 0.1), (5, 8, 1e-60)]
)
def test_switch_to_per_agent_strategy_in_long_blocks_and_before_underflow_is_exact(
    trial_count, item_count, noise
):
    trials = generate_trials(
        PARITY, trial_count, domain=SHEPARD, item_count=item_count, error_rate=0.4
    )
    alpha = np.linspace(0.05, 1, trial_count)
    assert_matches_oracle(Grammar(SHEPARD), trials, 1e-8, noise=noise, alpha=alpha, forgetting=0.1)


@pytest.mark.parametrize("is_budgeted", [False, True])
def test_results_do_not_depend_on_slices_other_agents_or_pickling(is_budgeted):
    rng, agent_count = np.random.default_rng(2), 40
    sequences = [
        generate_trials(concept, 3, seed=3)
        for concept in ("red", "(or (and red big) (and circle top))")
    ]
    sequence_indices = rng.integers(2, size=agent_count)
    rule_values = np.tile(rng.uniform(0.1, 2, agent_count), (3, 1))
    rule_values[2, :3] = 0.5
    forgetting = rng.choice([0, 0, 0.2], agent_count)

    def run_agents(agents, slices):
        belief, results = EnumeratedBeliefState(Grammar(), 0.01, len(agents)), []
        for trial in range(3):
            show_trials(belief, sequence_indices[agents], [trials[trial] for trials in sequences])
            for rows in slices:
                tempering = Tempering(
                    rule_values[trial, agents][rows], is_budgeted, forgetting[agents][rows]
                )
                alpha, kl = belief.update_beliefs(rows, tempering)
                if len(slices) > 1:
                    belief = pickle.loads(pickle.dumps(belief))
                results.append(np.column_stack([alpha, kl, belief.compute_predictive(rows)]))
        return np.concatenate(results).reshape(3, len(agents), -1)

    all_agents = np.arange(agent_count)
    expected = run_agents(all_agents, [ALL_ROWS])
    assert np.array_equal(run_agents(all_agents, [slice(0, 5), slice(5, agent_count)]), expected)
    for agent in range(0, agent_count, 3):
        assert np.array_equal(run_agents(np.array([agent]), [ALL_ROWS]), expected[:, [agent]])


def test_a_sequence_can_split_and_be_renumbered():
    grammar = Grammar(SHEPARD)
    big, box, black, white = (
        generate_trials(concept, 1, domain=SHEPARD, item_count=3, seed=seed)[0]
        for seed, concept in enumerate(["big", "box", "black", "white"])
    )
    belief = EnumeratedBeliefState(grammar, 0.1, 3)
    tempering = Tempering(np.ones(3), False, None)
    for sequence_indices, trials in [([0, 0, 1], [big, box]), ([2, 1, 0], [black, white, black])]:
        show_trials(belief, sequence_indices, trials)
        belief.update_beliefs(ALL_ROWS, tempering)
    expected = [
        oracle.run_learner(grammar, trials, noise=0.1)[-1].predictive
        for trials in ([big, black], [big, white], [box, black])
    ]
    np.testing.assert_allclose(belief.compute_predictive(ALL_ROWS), expected, atol=1e-10)


def test_a_new_block_starts_from_the_prior():
    trials = generate_trials("big", 2, domain=SHEPARD)
    belief, steps = run_trials(Grammar(SHEPARD), trials, budget=0.4)
    belief.begin_block(1)
    show_trials(belief, [0], trials[:1])
    assert np.array_equal(belief.compute_predictive(ALL_ROWS)[0], steps[0].prior_predictive)


def test_hypotheses_and_samples_match_the_posterior():
    trials = [Trial([0, 7, 3], [True, False, True], list(range(8)))]
    belief, _ = run_trials(Grammar(SHEPARD), trials, alpha=0.5)
    posterior = oracle.run_learner(Grammar(SHEPARD), trials, alpha=0.5)[0].posterior
    hypotheses = belief.list_top_hypotheses(0, 6)
    tables = [int(pack_bits(parse(program, SHEPARD).truth_table)[0]) for program, _ in hypotheses]
    np.testing.assert_allclose(
        [probability for _, probability in hypotheses], posterior[tables], rtol=1e-8
    )
    np.testing.assert_allclose(posterior[tables], np.sort(posterior)[::-1][:6], rtol=1e-8)
    assert hypotheses[0][0] == "big"

    draws = belief.sample_truth_tables(ALL_ROWS, derive_keys(1, "test", range(1)), 5, 4000)
    frequencies = np.bincount(draws.ravel().astype(int), minlength=256) / 4000
    assert (abs(frequencies - posterior) < 5 * np.sqrt(posterior / 4000) + 1e-3).all()
