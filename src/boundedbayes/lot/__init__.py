"""The language of thought: domains of items, grammars, and the programs that they generate."""

from boundedbayes.lot.domain import FILTERS, Domain
from boundedbayes.lot.grammar import Grammar
from boundedbayes.lot.parser import parse
from boundedbayes.lot.program import Program

__all__ = ["FILTERS", "Domain", "Grammar", "Program", "parse"]
