"""Beliefs over a finite list of hypotheses, such as bags."""
