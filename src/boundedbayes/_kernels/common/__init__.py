"""Kernels that several belief states share."""
