"""Kernels of enumerated belief states."""
