"""Beliefs over the programs of a grammar: their interface, and what builds on it."""
