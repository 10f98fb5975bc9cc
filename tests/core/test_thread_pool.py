import pickle
from concurrent.futures import CancelledError
from contextlib import suppress
from threading import Barrier, active_count

import numpy as np
import pytest

import boundedbayes as bb
from boundedbayes._core.random_streams import derive_keys
from boundedbayes._core.thread_pool import CancellableThreadPool
from boundedbayes.inference.concepts.base import Examples
from boundedbayes.inference.particles import ParticleBeliefState
from boundedbayes.lot import Grammar
from boundedbayes.rules.bound_rule import Tempering
from support.scenarios import make_bookbag_scenario


def test_interrupt_cancels_long_mcmc_chain():
    state = ParticleBeliefState(Grammar(), 0.01, derive_keys(1, "test", range(1)), 1000, 10**8)
    stimulus_types, start_barrier = np.zeros((1, 1), np.int32), Barrier(2)
    examples = Examples(stimulus_types[0], stimulus_types, stimulus_types == 0)
    state.prepare_trial(1, examples, stimulus_types)

    def run_chain():
        start_barrier.wait()
        state.update_beliefs(slice(1), Tempering(np.ones(1), False, None))

    with suppress(KeyboardInterrupt), CancellableThreadPool(1).open_executor() as executor:
        future = executor.submit(run_chain)
        start_barrier.wait()
        raise KeyboardInterrupt
    with pytest.raises(CancelledError):
        future.result()


def test_threads_exit_when_run_finishes():
    initial_thread_count = active_count()
    model = bb.PopulationModel(make_bookbag_scenario({"trials": 2}, size=100_000), threads=2)
    model.step()
    running_thread_count = active_count()
    restored_model = pickle.loads(pickle.dumps(model))
    model.step()
    restored_model.step()
    assert active_count() < running_thread_count
    assert active_count() <= initial_thread_count
    assert restored_model.result().trials.equals(model.result().trials)
