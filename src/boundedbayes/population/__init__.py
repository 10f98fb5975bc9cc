"""The Mesa interface: a model and its agents, as views on the engine's arrays."""

from boundedbayes.population.agent import LearnerAgent
from boundedbayes.population.model import PopulationModel

__all__ = ["LearnerAgent", "PopulationModel"]
