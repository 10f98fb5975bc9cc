"""Response models: choices, probability reports and confidence ratings."""

from boundedbayes.responses.choice import ChoiceModel
from boundedbayes.responses.maximizing import Maximizing
from boundedbayes.responses.probability_matching import ProbabilityMatching

__all__ = ["ChoiceModel", "Maximizing", "ProbabilityMatching"]
