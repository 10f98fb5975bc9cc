"""Kernels of finite belief states."""
