"""Constraints that span several sections of a scenario."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from boundedbayes.config import limits
from boundedbayes.config.base import ScenarioValidationError, locate_errors, require_known_name
from boundedbayes.config.distributions import find_extremes, validate_quantity
from boundedbayes.inference.base import TRUST
from boundedbayes.inference.concepts.methods import resolve_method
from boundedbayes.learners.cohort import Cohort
from boundedbayes.learners.settings import BUILT_IN_PARAMETERS, Parameters
from boundedbayes.scenario.columns import COMMON_COLUMNS, DESIGN_COLUMNS
from boundedbayes.scenario.design import Arm, Event
from boundedbayes.scenario.network import Network
from boundedbayes.tasks import Task


def validate_cohort(task: Task[Any], cohort: Cohort, *, has_network: bool) -> None:
    """Refuse a learner that cannot do this task."""
    task.validate_learner(cohort, has_network)
    if extension_names := cohort.parameter_specs.keys() - BUILT_IN_PARAMETERS.keys():
        columns = (*DESIGN_COLUMNS.values(), *COMMON_COLUMNS, *task.list_columns())
        for name in extension_names.intersection(column.name for column in columns):
            raise ScenarioValidationError(
                f"`{name}` is a column of the trials table. Rename the parameter."
            )
    for name, quantity in cohort.specified_parameters.items():
        with locate_errors(*cohort.get_parameter_key(name).split(".")):
            validate_parameter(task, cohort, name, find_extremes(quantity), has_network=has_network)


def validate_parameter(
    task: Task[Any],
    cohort: Cohort,
    name: str,
    extremes: tuple[float, float] | None,
    *,
    has_network: bool,
) -> None:
    """Refuse values of a parameter, between `extremes` if known, that this learner cannot use."""
    spec, rule = cohort.require_parameter(name), cohort.update_rule
    if extremes and spec in rule.parameters:
        rule.validate_extremes(name, extremes, resolve_method(cohort.inference).max_update_kl)
    if extremes == (spec.default, spec.default):
        return
    task.validate_parameter(cohort, spec, extremes)
    if spec is TRUST and not has_network:
        raise ScenarioValidationError("`trust` needs a `network`.")


@dataclass(frozen=True)
class DesignValidator:
    """Checks a scenario's conditions, population, events and network against each other."""

    arms: Sequence[Arm]
    is_paired: bool
    wave_count: int
    network: Network | None

    def validate_design(self, events: Sequence[Event]) -> None:
        self._validate_cohort_names()
        self._validate_size()
        for arm in self.arms:
            blocks = arm.task.resolve_blocks()
            for index, cohort in enumerate(arm.cohorts):
                with locate_errors("population", index):
                    validate_cohort(arm.task, cohort, has_network=self.network is not None)
                for position, block in enumerate(blocks):
                    if block.set:
                        with locate_errors("task", "blocks", position, "set"):
                            self._validate_changes(arm.task, cohort, block.set)
        for index, event in enumerate(events):
            with locate_errors("events", index):
                self._validate_event(event)
        if self.network:
            self._validate_network(self.network)

    @property
    def _cohorts(self) -> Sequence[Cohort]:
        return self.arms[0].cohorts

    def _validate_cohort_names(self) -> None:
        names: set[str] = set()
        for index, cohort in enumerate(self._cohorts):
            if cohort.cohort in names:
                raise ScenarioValidationError(
                    f"Two cohorts are named {cohort.cohort!r}.", "population", index, "cohort"
                )
            names.add(cohort.cohort)

    def _validate_size(self) -> None:
        arm_count, sizes = len(self.arms), [cohort.agent_count for cohort in self._cohorts]
        agent_count = sum(sizes) * (arm_count if self.is_paired else 1)
        blocks_by_arm = [arm.task.resolve_blocks() for arm in self.arms]
        step_count = self.wave_count * max(
            sum(block.repeat * block.trial_count for block in blocks) for blocks in blocks_by_arm
        )
        is_counterbalanced = any(arm.task.counterbalance for arm in self.arms)
        order_count = 2 * max(map(len, blocks_by_arm)) if is_counterbalanced else 1
        group_count = arm_count * len(sizes) * order_count
        group_unit = "combinations of cohort, condition and order"
        for count, limit, unit, key in [
            (agent_count, limits.MAX_AGENTS, "agents", "population"),
            (group_count, limits.MAX_GROUPS, group_unit, "population"),
            (step_count, limits.MAX_STEPS, "trials per agent", "task"),
            (agent_count * step_count, limits.MAX_ROWS, "rows", "population"),
        ]:
            if count > limit:
                raise ScenarioValidationError(
                    f"That is {count:,} {unit}; the limit is {limit:,}. Split the run.", key
                )
        if not self.is_paired and max(sizes) < arm_count:
            raise ScenarioValidationError(
                f"Too few agents to deal out over {arm_count} conditions.", "assignment"
            )

    def _validate_network(self, network: Network) -> None:
        if self.arms[0].condition is not None and not self.is_paired:
            raise ScenarioValidationError(
                "On a network, each condition needs all the agents: use paired.", "assignment"
            )
        if any(arm.task.counterbalance for arm in self.arms):
            raise ScenarioValidationError(
                "Neighbours go through the blocks together.", "task", "counterbalance"
            )
        size = sum(cohort.agent_count for cohort in self._cohorts)
        if network.nodes not in (None, size):
            raise ScenarioValidationError(
                f"The graph has {network.nodes} nodes and the population has {size} agents. "
                "It needs a node per agent.",
                "network",
            )
        if network.edges and (last := network.edges.pairs.max(initial=0)) >= size:
            raise ScenarioValidationError(
                f"An edge names agent {last}, but the {size} agents count from 0 to {size - 1}.",
                "network",
                "edges",
            )
        degree = network.get_degree(size)
        if degree > (max_degree := min(size - 1, limits.MAX_EDGES // size)):
            raise ScenarioValidationError(
                f"With {size:,} agents, the degree can be {max_degree:,} at most.", "network"
            )
        if network.generator == "regular" and size * degree % 2:
            raise ScenarioValidationError(
                "With an odd number of agents, the degree must be even.", "network", "degree"
            )

    def _validate_changes(self, task: Task[Any], cohort: Cohort, changes: Parameters) -> None:
        cohort.validate_covariates(changes)
        for name, quantity in changes.specified_parameters.items():
            with locate_errors(name):
                extremes = find_extremes(
                    validate_quantity(quantity, cohort.require_parameter(name))
                )
                validate_parameter(task, cohort, name, extremes, has_network=bool(self.network))

    def _validate_event(self, event: Event) -> None:
        for name in event.cohort:
            require_known_name("cohort", name, [c.cohort for c in self._cohorts], "cohort")
        conditions = [arm.condition for arm in self.arms if arm.condition is not None]
        for name in event.condition:
            require_known_name("condition", name, conditions, "condition")
        for arm in self.arms:
            if event.applies_to_condition(arm.condition):
                self._validate_event_timing(arm.task, event)
                for cohort in filter(event.applies_to_cohort, arm.cohorts):
                    self._validate_event_cohort(arm.task, cohort, event)

    def _validate_event_timing(self, task: Task[Any], event: Event) -> None:
        for order in task.list_block_orders():
            if event.block > (block_count := len(order) * self.wave_count):
                raise ScenarioValidationError(
                    f"Block {event.block} is past the end: the last is {block_count}.", "block"
                )
            block = order[(event.block - 1) % len(order)]
            if event.trial > block.trial_count:
                raise ScenarioValidationError(
                    f"Trial {event.trial} is past the end: the last is {block.trials}.", "trial"
                )
            task.validate_event(event.task_changes, block)

    def _validate_event_cohort(self, task: Task[Any], cohort: Cohort, event: Event) -> None:
        if event.age and "age" not in cohort.numeric_covariates:
            raise ScenarioValidationError(
                f"Cohort {cohort.cohort!r} has no age to select by.", "age"
            )
        if event.set:
            with locate_errors("set"):
                self._validate_changes(task, cohort, event.set)
        for name in event.multiply:
            if name not in cohort.specified_parameters:
                raise ScenarioValidationError(
                    f"Cohort {cohort.cohort!r} states no `{name}` to multiply. Give it one, or use "
                    "`set`.",
                    "multiply",
                    name,
                )
