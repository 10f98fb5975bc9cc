"""Belief states: one class per inference method, each holding many agents in arrays."""
