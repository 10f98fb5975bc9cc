"""A scenario as a Mesa model."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import mesa
from mesa.discrete_space import Network
lazy import networkx as nx

from boundedbayes._core.errors import InputError, wrap_user_errors
from boundedbayes._core.memory import require_memory
from boundedbayes._core.validation import validate_arguments
from boundedbayes.population.agent import LearnerAgent, install_attributes
from boundedbayes.population.last_trial_cache import LastTrialCache
from boundedbayes.scenario import ScenarioSource, load_scenario
from boundedbayes.simulation.agent_group import AgentGroup
from boundedbayes.simulation.engine import Simulation
from boundedbayes.simulation.event_selection import validate_event_selections
from boundedbayes.simulation.memory_estimate import MESA_AGENT_BYTES
lazy from boundedbayes.results.result import Result


class PopulationModel(mesa.Model[Any, Any]):
    """A population of learners. Each step is one trial, and gives the rows that `bb.run` does.

    Parameters
    ----------
    scenario
        A bundled name, a path, a dict or a `Scenario`.
    rng
        The seed. By default, the scenario's.
    threads
        By default, one per processor. Results do not depend on it.
    overrides
        Values by dotted key, such as ``{"task.trials": 10}``.

    Notes
    -----
    Mesa agents are created on first use of `agents`, and the network's cells on first use of
    `space`, so a model that only steps pays for neither.
    """

    @validate_arguments
    def __init__(
        self,
        scenario: ScenarioSource,
        *,
        rng: int | None = None,
        threads: int | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        loaded = load_scenario(scenario, seed=rng, overrides=overrides)
        self.simulation = Simulation(loaded, threads=threads)
        validate_event_selections(self.simulation.scenario, is_replicated=True)
        self._learner_agents: list[LearnerAgent] | None = None
        self._accepted_ranges: dict[tuple[AgentGroup, str], tuple[float, float]] = {}
        self._space: Any = None
        super().__init__(rng=self.simulation.scenario.seed)
        self.agent_id_counter = self.simulation.agent_count  # for agents that are not learners
        for cohort in loaded.population:
            if not issubclass(cohort.agent_class or LearnerAgent, LearnerAgent):
                raise InputError(f"{cohort.agent_class} must be a subclass of bb.LearnerAgent.")

    def step(self) -> None:
        """Run the next trial. Does nothing if `running` is false, as it is after the last one."""
        if self.running and self.simulation.is_running:
            try:
                self._run_trial()
            except InputError as error:
                error.result = Result.from_simulation(self.simulation, error)
                raise
        if not self.simulation.is_running:
            self.running = False

    def run_for(self, duration: float) -> None:
        """Run for `duration` steps, or until `running` is false."""
        self.run_until(self.time + duration)

    def run_until(self, end_time: float) -> None:
        """Run until `time` is `end_time`, or until `running` is false."""
        while self.running:
            (next_event,) = self._event_list.peek_ahead(1)
            super().run_until(min(next_event.time, end_time))
            if next_event.time >= end_time:
                break

    def result(self) -> Result:
        """The trials so far."""
        return Result.from_simulation(self.simulation)

    @property
    def next_trial(self) -> tuple[int, int] | None:
        """The block and trial of the next step, for the first agent that has one left."""
        groups = (group for group in self.simulation.groups if not group.is_finished)
        return next((group.next_trial for group in groups), None)

    @property
    def agents(self) -> Any:
        """All agents, as a Mesa AgentSet."""
        self._create_agents()
        return super().agents

    @agents.setter
    def agents(self, agents: Any) -> None:
        raise AttributeError("Mesa manages `agents`. Store your own under another attribute name.")

    @property
    def agents_by_type(self) -> Any:
        self._create_agents()
        return super().agents_by_type

    @property
    def agent_types(self) -> list[type]:
        return list(self.agents_by_type)

    @property
    def space(self) -> Any:
        """The social network as Mesa's `Network`, or None. A cell connects to those it hears."""
        if self._space is None and (network := self.simulation.scenario.network):
            with _pause_garbage_collection():
                self._create_space(is_directed=network.is_one_way)
        return self._space

    def latest(self, agent: int, column: str) -> Any:
        """A recorded column's value on an agent's latest trial."""
        self._create_agents()
        return self._last_trial[column][agent]

    def register_agent(self, agent: Any) -> None:
        """A learner's `unique_id` is its `agent` number. Other agents are numbered after them."""
        if not isinstance(agent, LearnerAgent):
            self._create_agents()  # so that learners precede it in `agents`
            super().register_agent(agent)
            return
        if agent._is_withdrawn:
            raise InputError(
                f"Agent {agent.agent} was removed, and cannot be registered again. "
                "Call `agent.stop()` to leave only the current block."
            )
        next_id, self.agent_id_counter = self.agent_id_counter, agent.agent
        super().register_agent(agent)
        self.agent_id_counter = next_id

    def deregister_agent(self, agent: Any) -> None:
        """A deregistered learner runs no further trials."""
        if isinstance(agent, LearnerAgent):
            agent._group.withdraw_agent(agent._index)
            agent._is_withdrawn = True
        super().deregister_agent(agent)

    def remove_all_agents(self) -> None:
        """Remove every agent. The rows so far stay in the result."""
        self._create_agents()
        remove_from_model: Callable[[], None] = super().remove_all_agents  # unannotated in Mesa
        remove_from_model()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._learner_agents is not None:  # perhaps in a process that has made no agents yet
            self._install_attributes()

    def _run_trial(self) -> None:
        simulation, scenario = self.simulation, self.simulation.scenario
        step, hooks = simulation.completed_steps + 1, scenario.hooks
        if scenario.needs_agents:
            self._create_agents()
        if hooks and hooks.before_trial:
            with wrap_user_errors(f"Before step {step}, the hook"):
                hooks.before_trial(self)
        simulation.advance_steps(1)
        if self._learner_agents is not None:
            participants = self._last_trial.read_new_rows()
            if any(cohort.agent_class for cohort in scenario.population):
                with wrap_user_errors(f"After step {step}, an agent's `step`"):
                    for number in participants.tolist():
                        if not (agent := self._learner_agents[number])._is_withdrawn:
                            agent.step()
        if hooks and hooks.after_trial:
            with wrap_user_errors(f"After step {step}, the hook"):
                hooks.after_trial(self)

    def _create_agents(self) -> None:
        if self._learner_agents is not None:
            return
        count = self.simulation.agent_count
        require_memory(
            MESA_AGENT_BYTES * count,
            f"Making {count:,} Mesa agents",
            "Read `model.result()` in place of `model.agents`, or use fewer agents.",
        )
        self._install_attributes()
        self._learner_agents = []
        self._last_trial = LastTrialCache(self.simulation)
        self._last_trial.read_new_rows()
        with _pause_garbage_collection():
            for group in self.simulation.groups:
                agent_class = group.spec.cohort.agent_class or LearnerAgent
                self._learner_agents += [agent_class(self, group, i) for i in range(group.size)]

    def _install_attributes(self) -> None:
        scenario = self.simulation.scenario
        columns = scenario.list_recordable_columns()
        self._parameter_names = frozenset(scenario.list_parameter_specs())
        self._other_rule_parameters = self._parameter_names.difference(columns)
        for agent_class in {cohort.agent_class or LearnerAgent for cohort in scenario.population}:
            install_attributes(agent_class, self._parameter_names, columns)

    def _create_space(self, *, is_directed: bool) -> None:
        graph: nx.Graph[int] = nx.DiGraph() if is_directed else nx.Graph()
        graph.add_nodes_from(range(self.simulation.agent_count))
        for group in self.simulation.groups:
            if group.network and group.network.first_node == 0:
                edges = group.network.buffer.graph.list_edges() + group.spec.first_agent
                graph.add_edges_from(edges[:, ::-1].tolist())
        self._space = Network(graph, random=self.random, layout=None)  # a layout takes seconds
        for agent in self.agents:
            if isinstance(agent, LearnerAgent):
                agent.cell = self._space[agent.agent]


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """The collector would traverse the growing heap again and again, and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
