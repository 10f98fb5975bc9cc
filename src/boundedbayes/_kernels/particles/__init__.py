"""Kernels of programs and particle belief states."""
