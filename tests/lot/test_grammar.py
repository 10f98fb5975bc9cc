import numpy as np
import pytest

from boundedbayes._core.errors import InputError
from boundedbayes.lot import Domain, Grammar, Program, parse
from boundedbayes.lot.productions import build_sampler
from support.priors import GRAMMARS, assert_follows_distribution, compute_size_pmf


@pytest.mark.parametrize("grammar_name", GRAMMARS)
def test_samples_follow_the_prior(grammar_name):
    grammar = GRAMMARS[grammar_name]
    programs = grammar.sample(20_000, seed=0)
    assert_follows_distribution(
        [len(program) for program in programs], compute_size_pmf(grammar, 200)
    )
    distinct_programs = dict.fromkeys(grammar.sample(1000, seed=1))
    program_indices = {program: index for index, program in enumerate(distinct_programs)}
    pmf = np.exp([grammar.log_prior(program) for program in program_indices])
    assert_follows_distribution(
        [program_indices.get(program, len(pmf)) for program in programs], pmf
    )


def test_batch_boundaries_do_not_bias_program_size():
    grammar = Grammar(operators=["and"], weights={"and": 2.9})
    sample_iterator = grammar.sampler.sample(1, 2)
    sizes = np.array([len(next(sample_iterator)) for _ in range(100_000)])
    pmf = compute_size_pmf(grammar, 2047)
    log2_size_pmf = np.bincount(np.log2(np.arange(1, 2048)).astype(int), pmf[1:])
    assert_follows_distribution(np.log2(sizes).astype(int), log2_size_pmf)


def test_seed_determines_the_sample():
    grammar = Grammar()
    assert grammar.sample(600, seed=0)[:20] == grammar.sample(20, seed=0)
    assert grammar.sample(20, seed=0) != grammar.sample(20, seed=1)
    assert grammar.sample(20) != grammar.sample(20)


@pytest.mark.parametrize("grammar_name", GRAMMARS)
def test_size_cap_bounds_the_tail_mass(grammar_name):
    max_nodes, tail_bound = GRAMMARS[grammar_name].size_cap
    assert (
        0
        < compute_size_pmf(GRAMMARS[grammar_name], 2 * max_nodes)[max_nodes + 1 :].sum()
        <= tail_bound
        <= 1e-9
    )


@pytest.mark.parametrize("form", ["free", "dnf"])
def test_programs_over_the_size_cap_are_resampled(form):
    grammar = Grammar(form=form, weights={"and": 1.3, "or": 1.3, "nothing": 0.8})
    sample_iterator = build_sampler(grammar.productions, 3).sample(1, 2)
    samples = [next(sample_iterator) for _ in range(5000)]
    assert 3 < max(map(len, samples)) <= 3 + 32
    assert all(grammar.log_prior(Program(opcodes)) > -np.inf for opcodes in set(samples))


def test_log_prior_matches_closed_form():
    assert Grammar().log_prior("(and red left)") == pytest.approx(-np.log(6 * 72 * 96))
    dnf = Grammar(form="dnf")
    assert dnf.log_prior("(not big)") == pytest.approx(-np.log(3 * 3 * 2 * 8))
    assert dnf.log_prior("(and (or red blue) big)") == -np.inf
    assert Grammar().log_prior("(xor red big)") == -np.inf
    with pytest.raises(InputError, match="another domain"):
        Grammar().log_prior(parse("red", Domain({"colour": ["red", "blue"]})))
