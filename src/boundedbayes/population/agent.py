"""One learner, as a Mesa agent."""

from collections.abc import Callable, Iterable
from inspect import getattr_static
from math import inf, nan
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from mesa.discrete_space import CellAgent

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes._core.validation import validate_arguments
from boundedbayes.learners.settings import Learner
from boundedbayes.scenario.columns import AGENT_COLUMNS
from boundedbayes.simulation.agent_group import AgentGroup

_MESA_CELL_PROPERTY = getattr_static(CellAgent, "cell")


class LearnerAgent(CellAgent):
    """A view on one learner. Subclass it, and override `step`, to add behaviour.

    Every learner parameter is an attribute, such as ``agent.lam``; setting one takes effect on
    the next trial. So is every covariate, and every recorded column, such as
    ``agent.confidence``, with its value on the agent's latest trial (NaN or None before the
    first).

    Attributes
    ----------
    agent : int
        The agent's number in the result's tables, from 0. It is also Mesa's `unique_id`.
    """

    _is_withdrawn = False

    def __init__(self, model: Any, group: AgentGroup, index: int) -> None:
        self._group, self._index, self._number = group, index, group.spec.first_agent + index
        self._last_trial = model._last_trial
        super().__init__(model)

    @classmethod
    def create_agents(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises `InputError`, because the scenario defines every learner."""
        raise InputError(
            f"{cls.__name__} agents cannot be added to a model. Set `size` and `agent_class` in "
            "the scenario's cohort, or subclass `mesa.Agent` for an agent that runs no trials."
        )

    @classmethod
    def from_dataframe(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises `InputError`, as `create_agents` does."""
        cls.create_agents()

    def step(self) -> None:
        """Called after each of the agent's trials, with that trial's columns up to date."""

    def stop(self) -> None:
        """Leave the current block. The agent comes back for the next one."""
        self._group.deactivate_agent(self._index)

    def remove(self) -> None:
        """Leave the study. The agent's rows so far stay in the result."""
        remove_from_model: Callable[[], None] = super().remove  # unannotated in Mesa
        remove_from_model()

    @validate_arguments
    def hypotheses(self, count: int = 5) -> pd.Series:
        """The probabilities of the agent's best hypotheses now, by bag name or program."""
        top = self._group.runner.belief_state.list_top_hypotheses(self._index, max(count, 0))
        return pd.Series(dict(top), name="probability", dtype=float).rename_axis("hypothesis")

    def predictive(self) -> pd.Series:
        """The agent's probabilities now: of each bag, or each output on the latest test group."""
        runner = self._group.runner
        values, names = (
            runner.compute_predictive(self._index),
            runner.hypothesis_space.response_names,
        )
        index = None if names is None else list(names)
        return pd.Series(values, index, name="probability").rename_axis("response")

    @property
    def neighbours(self) -> list[LearnerAgent]:
        """The agents that this one hears."""
        if self._group.network is None:
            return []
        return [agent for cell in self.cell.connections.values() for agent in cell.agents]

    @property
    def cell(self) -> Any:
        """The agent's node in `model.space`, if there is a network."""
        _ = self.model.space
        return self._mesa_cell

    @cell.setter
    def cell(self, cell: Any) -> None:
        _MESA_CELL_PROPERTY.fset(self, cell)

    @property
    def agent(self) -> int:
        return self._number

    @property
    def cohort(self) -> str:
        return self._group.spec.get_cohort(self._index).cohort

    @property
    def condition(self) -> str | None:
        return self._group.spec.arm.condition

    @property
    def age(self) -> float:
        """In years, as of the current wave; NaN if the cohort has no age."""
        ages = self._group.parameters.covariates.get("age")
        return nan if ages is None else float(ages[self._index])

    @property
    def active(self) -> bool:
        """Whether the agent is still in the current block."""
        return self._group.active is None or bool(self._group.active[self._index])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "model":
            raise AttributeError(name)
        parameters = self._group.parameters
        if name in parameters.covariates:
            return parameters.covariates[name].item(self._index)
        if name in (recordable := self._group.scenario.list_recordable_columns()):
            raise AttributeError(f"`{name}` is not recorded. Add it to the scenario's `record`.")
        known_names = [*parameters.specs, *recordable, *parameters.covariates]
        raise AttributeError(f"Agents have no {name!r}. {suggest_name(name, known_names)}")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.agent} of {self.cohort!r}>"


class _EngineAttribute(property):
    """A parameter or column. It is many times quicker than `__getattr__` and `__setattr__`."""


class _ClassDefault:
    """Replaces a subclass's own `lam = 1`, which would keep assignments from the learner."""

    def __init__(self, name: str, default: Any) -> None:
        self._name, self._class_default = name, default

    def __get__(self, agent: LearnerAgent | None, owner: type | None = None) -> Any:
        return self if agent is None else self._class_default

    def __set__(self, agent: LearnerAgent, value: Any) -> None:
        getattr(LearnerAgent, self._name).fset(agent, value)


def install_attributes(
    agent_class: type[LearnerAgent], parameters: Iterable[str], columns: Iterable[str]
) -> None:
    """Make a scenario's parameters and columns attributes of its agents."""
    for name in (*parameters, *columns, *Learner.model_fields):
        if name in AGENT_COLUMNS or isinstance(vars(LearnerAgent).get(name), _EngineAttribute):
            continue
        if hasattr(LearnerAgent, name) or name in ("model", "unique_id", "pos"):
            raise InputError(f"`{name}` is an attribute of Mesa agents. Rename the parameter.")
        setattr(LearnerAgent, name, _create_attribute(name))
    for name in parameters:
        if not hasattr(default := getattr(agent_class, name), "__get__"):
            setattr(agent_class, name, _ClassDefault(name, default))


def _create_attribute(name: str) -> property:
    """In turn: the agent's parameter, a recorded column, another rule's parameter, or free."""

    def get_value(agent: LearnerAgent) -> Any:
        parameters = agent._group.parameters
        if name in parameters.specs:
            return parameters.get_values(name).item(agent._index)
        try:
            return agent._last_trial[name][agent._number]
        except KeyError:
            if name in agent.model._other_rule_parameters:
                return nan
            return vars(agent)[name] if name in vars(agent) else agent.__getattr__(name)

    def set_value(agent: LearnerAgent, value: Any) -> None:
        model = vars(agent).get("model")
        if model is not None and name in model._parameter_names:
            _set_parameter(agent, name, value)
        elif model is not None and name in model.simulation.table:
            raise AttributeError(f"`{name}` is a recorded result, so it cannot be set.")
        elif name in Learner.model_fields:
            raise AttributeError(f"`{name}` is fixed for the run. Set it in the scenario's cohort.")
        else:
            agent.__dict__[name] = value

    return _EngineAttribute(get_value, set_value)


def _set_parameter(agent: LearnerAgent, name: str, value: Any) -> None:
    if not isinstance(value, (float, Real)):  # `Real` alone is slow to test
        raise InputError(f"`{name}` must be a number, not {value!r:.60}.")
    group, accepted_ranges, number = agent._group, agent.model._accepted_ranges, float(value)
    low, high = accepted_ranges.get((group, name), (inf, -inf))
    if low <= number <= high:  # validation is slow, and accepts all between two accepted values
        group.parameters.set_values(name, agent._index, np.array(number))
    else:
        group.set_parameter(name, agent._index, np.array(number))
        accepted_ranges[group, name] = min(low, number), max(high, number)
