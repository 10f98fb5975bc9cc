"""Analyses that need no likelihood: regression, meta-analysis and confidence."""
