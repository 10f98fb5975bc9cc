"""Run the simulator's learners and raters on recorded stimuli, and average over the replicates.

Replicate i of a stimulus sequence has one random key at every node: common random numbers.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, prod, sqrt
from operator import methodcaller
from typing import ClassVar

import numpy as np

from boundedbayes._core.agent_keys import AgentKeys
from boundedbayes._core.array_types import Array, Floats, Ints, Keys
from boundedbayes._core.memory import require_memory
from boundedbayes._core.progress import show_progress
from boundedbayes._core.random_streams import derive_stream, draw_uniforms
from boundedbayes._core.thread_pool import CancellableThreadPool, check_cancelled, get_cpu_count
from boundedbayes.config.distributions import Free
from boundedbayes.config.parameter_values import ParameterValues, broadcast_constant
from boundedbayes.config.serialization import iterate_leaves
from boundedbayes.fitting.concept.simulated import ratings
from boundedbayes.fitting.concept.simulated.axes import STRENGTH
from boundedbayes.fitting.concept.simulated.grid import GROUP_COUNT, Node, Tables
from boundedbayes.fitting.concept.simulated.recorded_trials import (
    RecordedTrials,
    SharedSequence,
    SharedTrial,
)
from boundedbayes.inference.concepts.base import Examples
from boundedbayes.inference.concepts.parameters import PARTICLES, RATER_NOISE, RATER_TRUST
from boundedbayes.inference.concepts.second_order_rater import rate_outputs
from boundedbayes.inference.concepts.space import ProgramHypothesisSpace
from boundedbayes.learners.cohort import Cohort
from boundedbayes.responses.base import NO_RESPONSE, ResponseContext
from boundedbayes.responses.choice import SAMPLES, TEMPERATURE, create_sampler
from boundedbayes.responses.measures import compute_certainty, compute_measures
from boundedbayes.rules import FORGETTING
from boundedbayes.rules.bound_rule import Tempering, probe_tempering
from boundedbayes.tasks import Concept

RUNNING_MEASURE = "avg_response_probability"
_MAX_PREDICTIVE_ELEMENTS = 1 << 18  # replicates × outcomes in one belief state
_MAX_PARTICLES_PER_CHUNK = 1 << 20


@dataclass(frozen=True)
class ReplicateSimulator(ABC):
    """A `NodeSimulator`. Nodes that agree in `belief_names` share their belief states."""

    belief_names: ClassVar[tuple[str, ...]]

    task: Concept
    cohort: Cohort
    data: RecordedTrials
    replicate_count: int  # per stimulus sequence; 1 if the simulation is deterministic

    def __call__(self, nodes: Sequence[Node], group: int | None) -> list[Tables]:
        shapes = self._get_table_shapes()
        require_memory(
            8 * len(nodes) * sum(prod(shape) for shape in shapes.values()),
            f"The simulated likelihood at {len(nodes):,} more parameter values",
            "Fix some parameters, or remove a `spread`.",
        )
        tables = [{name: np.zeros(s, np.float32) for name, s in shapes.items()} for _ in nodes]
        indices_by_belief: dict[tuple[float | None, ...], list[int]] = {}
        for index, node in enumerate(nodes):
            indices_by_belief.setdefault(tuple(map(node.get, self.belief_names)), []).append(index)
        jobs = [  # each writes to its own elements of `tables`
            partial(self._run_job, sequence, [(nodes[i], tables[i]) for i in indices], group)
            for indices in indices_by_belief.values()
            for sequence in self.data.sequences
        ]
        pool = CancellableThreadPool(get_cpu_count())
        with (
            show_progress("Simulating the likelihood", len(jobs), unit="sequences") as advance,
            pool.open_executor() as executor,
        ):
            for _ in executor.map(methodcaller("__call__"), jobs):
                if advance:
                    advance(1)
        pool.close()
        return tables

    @abstractmethod
    def _get_table_shapes(self) -> dict[str, tuple[int, ...]]: ...

    @abstractmethod
    def _add_replicates(
        self,
        sequence: SharedSequence,
        targets: list[tuple[Node, Tables]],
        agents: AgentKeys,
        weight: float,
    ) -> None:
        """Simulate `agents`, and add `weight` times each one's values to each node's tables."""

    def _count_replicates(self, node: Node) -> int:
        return self.replicate_count

    def _run_job(
        self, sequence: SharedSequence, targets: list[tuple[Node, Tables]], group: int | None
    ) -> None:
        node = targets[0][0]
        members = range(self._count_replicates(node))
        if group is not None and len(members) > 1:
            members = members[group::GROUP_COUNT]
        max_item_count = max(trial.stimuli.test_types.shape[1] for trial in sequence.trials)
        chunk_size = min(
            _MAX_PREDICTIVE_ELEMENTS >> max_item_count,
            ceil(_MAX_PARTICLES_PER_CHUNK / node.get(PARTICLES.name, 1)),
        )
        for start in range(0, len(members), chunk_size):
            agents = AgentKeys(sequence.seed, (("", members[start : start + chunk_size]),))
            self._add_replicates(sequence, targets, agents, 1 / len(members))


@dataclass(frozen=True)
class LearnerSimulator(ReplicateSimulator):
    """Tables of responses, before perseveration and lapses unless `simulates_errors`.

    "target" is each row's probability of "yes" or of the right output; "response", under `predict`,
    is that of the recorded output; and "certainty" has the histograms of the rated responses.
    """

    belief_names = (STRENGTH, FORGETTING.name, PARTICLES.name)

    space: ProgramHypothesisSpace
    simulates_errors: bool

    @property
    def has_ratings(self) -> bool:
        return self.data.rated is not None and self.cohort.rater is None

    def _count_replicates(self, node: Node) -> int:
        """A replicate with more particles costs more and varies less, so there are fewer."""
        if self.replicate_count == 1:
            return 1
        count = self.replicate_count / sqrt(node.get(PARTICLES.name, 1))
        return GROUP_COUNT * ceil(count / GROUP_COUNT)

    def _get_table_shapes(self) -> dict[str, tuple[int, ...]]:
        has_feedback = self.task.has_feedback
        names = ["target"] if has_feedback else ["target", "response"]
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(names, self.data.responses.shape)
        if self.has_ratings:
            class_count = ratings.count_mismatch_classes(has_feedback=has_feedback)
            shapes["certainty"] = (self.data.query_count, class_count, ratings.BIN_COUNT)
        return shapes

    def _add_replicates(
        self,
        sequence: SharedSequence,
        targets: list[tuple[Node, Tables]],
        agents: AgentKeys,
        weight: float,
    ) -> None:
        responders = [
            _Responder(self.cohort, node, agents.get_keys(), has_feedback=self.task.has_feedback)
            for node, _ in targets
        ]
        predictives = self._iterate_predictives(sequence, targets[0][0], agents)
        for trial, predictive in zip(sequence.trials, predictives, strict=True):
            for responder, (_, tables) in zip(responders, targets, strict=True):
                check_cancelled()
                belief, intended = responder.advance_trial(predictive)
                if self.simulates_errors:
                    intended = responder.apply_errors(intended)
                totals = weight * intended.sum(axis=0)
                if self.task.has_feedback:
                    tables["target"][trial.rows] += totals @ _list_item_bits(len(totals))
                else:
                    rows = trial.rows[:, 0]
                    tables["target"][rows] += totals[self.data.true_outputs[rows]]
                    tables["response"][rows] += totals[trial.responses]
                if self.has_ratings and len(trial.query_responses):
                    class_weights = ratings.compute_class_weights(
                        intended, trial.query_responses, has_feedback=self.task.has_feedback
                    )
                    certainties = responder.compute_certainties(belief, trial.query_responses)
                    histograms = ratings.sum_certainty_histograms(certainties, class_weights)
                    tables["certainty"][trial.queries] += weight * histograms

    def _iterate_predictives(
        self, sequence: SharedSequence, node: Node, agents: AgentKeys
    ) -> Iterator[Floats]:
        """The predictives to which `agents` respond on each trial, as (agents, outcomes)."""
        replicate_count, rule = len(agents), self.cohort.update_rule
        if not self.space.method.is_stochastic:  # every replicate has the same belief
            agents = AgentKeys(sequence.seed, (("", range(1)),))
        parameters, rows = _broadcast_node(node, len(agents)), slice(0, len(agents))
        tempering = Tempering(
            parameters.specified[STRENGTH],
            probe_tempering(rule, {}).is_budgeted,
            parameters.get_specified(FORGETTING),
        )
        state = self.space.create_belief_state(agents, rule)
        state.set_parameters(parameters)
        state.begin_block(1)
        for number, trial in enumerate(sequence.trials, 1):
            state.prepare_trial(number, _create_examples(trial, agents), trial.stimuli.test_types)
            if not self.task.has_feedback:
                state.update_beliefs(rows, tempering, compute_kl=False)
            predictive = state.compute_predictive(rows)
            if len(agents) < replicate_count:
                predictive = predictive.repeat(replicate_count, axis=0)
            yield predictive
            if self.task.has_feedback and number < len(sequence.trials):
                state.update_beliefs(rows, tempering, compute_kl=False)


@dataclass(frozen=True)
class RaterSimulator(ReplicateSimulator):
    """The one table, "certainty", has one class: the rater's copy is independent of the learner."""

    belief_names = (RATER_NOISE.name,)

    def _get_table_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"certainty": (self.data.query_count, 1, ratings.BIN_COUNT)}

    def _add_replicates(
        self,
        sequence: SharedSequence,
        targets: list[tuple[Node, Tables]],
        agents: AgentKeys,
        weight: float,
    ) -> None:
        rater = self.task.create_rater(self.cohort, agents)
        assert rater is not None
        rater.begin_block(1, _broadcast_node(targets[0][0], len(agents)))
        for number, trial in enumerate(sequence.trials, 1):
            check_cancelled()
            rater.prepare_trial(number, _create_examples(trial, agents), trial.stimuli.test_types)
            predictive = rater.update_beliefs(
                slice(0, len(agents)), responds_first=self.task.has_feedback
            )
            for node, tables in targets if len(trial.query_responses) else ():
                certainties = rate_outputs(
                    predictive, trial.query_responses, node[RATER_TRUST.name]
                )
                class_weights = np.full((1, *certainties.shape), weight)
                histograms = ratings.sum_certainty_histograms(certainties, class_weights)
                tables["certainty"][trial.queries] += histograms


class _Responder:
    """The choice model and confidence measure of some replicates, at one node, through a block."""

    def __init__(self, cohort: Cohort, node: Node, keys: Keys, *, has_feedback: bool) -> None:
        self._model, self._measure = cohort.choice_model, cohort.measure
        self._has_feedback, parameters = has_feedback, _broadcast_node(node, len(keys))
        self._has_samples = SAMPLES.name in node
        if self._has_samples:
            # The kernel rounds to the nearest count. An estimated one mixes its floor and ceiling.
            leaves = iterate_leaves(cohort.specified_parameters[SAMPLES.name])
            is_estimated = any(isinstance(value, Free) for _, value in leaves)
            offsets = (
                draw_uniforms(keys, derive_stream("sample count")) - 0.5 if is_estimated else 0
            )
            samples = parameters.get_values(SAMPLES) + offsets
            parameters = replace(
                parameters, specified={**parameters.specified, SAMPLES.name: samples}
            )
        previous_responses = np.full(len(keys), NO_RESPONSE, np.int32)
        self._context = ResponseContext(
            1, 0, keys, parameters, {}, previous_responses=previous_responses
        )
        self._previous_probabilities: Floats | None = None
        self._past_sum, self._running_sum = np.zeros((2, len(keys)))

    def advance_trial(self, predictive: Floats) -> tuple[Floats, Floats]:
        """The belief that is rated, and the probability of intending each output."""
        context, belief = self._context, predictive
        context.trial += 1
        item_count = predictive.shape[1].bit_length() - 1 if self._has_feedback else 0
        if item_count or self._has_samples:
            belief = np.empty_like(predictive)
            create_sampler(context, {"predictive": belief}, item_count).sample_responses(predictive)
        if self._measure == RUNNING_MEASURE:
            self._sample_history(predictive, item_count)
        is_matching = self._model.samples_in_kernel and not self._model.chooses_mode
        if is_matching and TEMPERATURE.name not in context.parameters.specified:
            return belief, belief
        if self._model.samples_in_kernel or not item_count:
            return belief, self._model.choose_from_frequencies(belief, context.parameters)
        intended = np.ones_like(belief)  # a user's choice model judges each item separately
        for bits in _list_item_bits(belief.shape[1]).T:
            marginals = belief @ np.column_stack([1 - bits, bits])
            choices = self._model.choose_from_frequencies(marginals, context.parameters)
            intended *= choices[:, bits.astype(int)]
        return belief, intended

    def apply_errors(self, intended: Floats) -> Floats:
        """Each response's probability, marginalized over the replicate's previous response."""
        previous = self._previous_probabilities
        if previous is not None and previous.shape != intended.shape:
            previous = None
        self._previous_probabilities = self._model.apply_errors(
            intended, self._context.parameters, previous, is_item=False
        )
        return self._previous_probabilities

    def compute_certainties(self, belief: Floats, responses: Ints) -> Floats:
        """Each replicate's certainty had it given each response, as (responses, replicates)."""
        if self._measure == "response_probability":
            return belief.T[responses]
        if self._measure == RUNNING_MEASURE:
            return (self._past_sum + belief.T[responses]) / self._context.trial
        columns = compute_measures(belief, np.zeros(len(belief), np.int32))
        return np.array(
            [
                compute_certainty(
                    self._measure,
                    columns | {"response": np.full(len(belief), response)},
                    belief.shape[1],
                )
                for response in responses
            ]
        )

    def _sample_history(self, predictive: Floats, item_count: int) -> None:
        """Sample each replicate's own response, over which a running mean is marginalized."""
        context, probabilities = self._context, np.empty(len(predictive))
        responses = np.empty(len(predictive), np.int32)
        context.outputs = {"response": responses, "response_probability": probabilities}
        source = methodcaller("sample_responses", predictive)
        self._model.sample_from_source(source, context, predictive.shape[1], item_count)
        context.previous_responses = responses
        self._past_sum, self._running_sum = self._running_sum, self._running_sum + probabilities


def _broadcast_node(node: Node, agent_count: int) -> ParameterValues:
    specified = {name: broadcast_constant(value, agent_count) for name, value in node.items()}
    return ParameterValues(agent_count, specified)


def _create_examples(trial: SharedTrial, agents: AgentKeys) -> Examples:
    sequence_indices = np.zeros(len(agents), np.int32)
    return Examples(sequence_indices, trial.stimuli.example_types, trial.stimuli.labels)


def _list_item_bits(outcome_count: int) -> Array:
    """Whether each output has each item pass, as floats of shape (outcomes, items)."""
    item_indices = np.arange(outcome_count.bit_length() - 1)
    return (np.arange(outcome_count)[:, None] >> item_indices & 1).astype(float)
