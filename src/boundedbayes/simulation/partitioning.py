"""Partition a scenario's agents into groups that share a learner, a condition and a block order."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from boundedbayes._core.agent_keys import ALL_ROWS, AgentKeys
from boundedbayes._core.array_types import Array, Bools
from boundedbayes.config.distributions import list_covariates
from boundedbayes.learners.cohort import Cohort
from boundedbayes.scenario import Scenario
from boundedbayes.scenario.design import Arm
from boundedbayes.simulation.column_buffers import CategoryEncoder
from boundedbayes.tasks import Block

_MAX_MERGED_COHORT_SIZE = 5000


class GroupSpec(NamedTuple):
    """A group's position in the design."""

    arm: Arm
    cohorts: tuple[Cohort, ...]
    order_index: int
    blocks: Sequence[Block]
    agents: AgentKeys
    first_agent: int

    @property
    def cohort(self) -> Cohort:
        """The first cohort. Any others differ from it in their numbers alone."""
        return self.cohorts[0]

    @property
    def trials_per_wave(self) -> int:
        return sum(block.trial_count for block in self.blocks)

    def get_cohort(self, row: int) -> Cohort:
        return self.cohorts[int(self.agents.get_cohort_index(row))]

    def encode_cohorts(self, encoder: CategoryEncoder, rows: slice) -> Array | int:
        """Each agent's cohort, as its code among the population's."""
        if len(self.cohorts) == 1:
            return encoder.codes[self.cohort.cohort]
        codes = encoder.encode_names([cohort.cohort for cohort in self.cohorts])
        return np.asarray(codes[self.agents.get_cohort_index(rows)])

    def select_cohorts(self, names: Collection[str]) -> Bools:
        is_named = np.array([cohort.cohort in names for cohort in self.cohorts])
        return np.broadcast_to(is_named[self.agents.get_cohort_index(ALL_ROWS)], len(self.agents))


class _Assignment(NamedTuple):
    """The members of one cohort who get one block order."""

    cohort: Cohort
    order_index: int
    members: range

    def get_merge_key(self) -> object:
        """Equal for neighbours that can be one group, which saves a step's overhead for each."""
        cohort = self.cohort
        if cohort.table or len(self.members) > _MAX_MERGED_COHORT_SIZE:
            return object()
        quantities = cohort.drawn_covariates | cohort.specified_parameters
        dependencies = [(name, list_covariates(value)) for name, value in quantities.items()]
        numeric_keys = {"cohort", "size", "age", "covariates", "rule", "response", *quantities}
        settings = [(key, value) for key, value in vars(cohort).items() if key not in numeric_keys]
        classes = type(cohort.update_rule), type(cohort.choice_model)
        return self.order_index, dependencies, settings, classes


def partition_agents(scenario: Scenario) -> list[GroupSpec]:
    """The groups, in the order of their agents' numbers: by condition, cohort and block order.

    Members are assigned in rotation, so that a larger cohort leaves earlier members unchanged.
    """
    specs, first_agent, arms = [], 0, scenario.list_arms()
    for arm_index, arm in enumerate(arms):
        orders = arm.task.list_block_orders()
        in_arm = slice(arm_index, None, len(arms)) if scenario.assignment == "split" else ALL_ROWS
        assignments = [
            _Assignment(cohort, index, range(cohort.agent_count)[in_arm][index :: len(orders)])
            for cohort in arm.cohorts
            for index in range(len(orders))
        ]
        non_empty = (assignment for assignment in assignments if assignment.members)
        for _, mergeable in groupby(non_empty, _Assignment.get_merge_key):
            cohorts, (order_index, *_), members = zip(*mergeable, strict=True)
            names = (cohort.cohort for cohort in cohorts)
            agents = AgentKeys(scenario.seed or 0, tuple(zip(names, members, strict=True)))
            blocks = orders[order_index]
            specs.append(GroupSpec(arm, cohorts, order_index, blocks, agents, first_agent))
            first_agent += len(agents)
    return specs
