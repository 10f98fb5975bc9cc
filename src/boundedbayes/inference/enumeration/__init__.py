"""Beliefs over every truth table of a grammar."""
