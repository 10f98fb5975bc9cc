"""Compiled kernels. Their sources are in ext/; the stubs beside this file give their types."""
