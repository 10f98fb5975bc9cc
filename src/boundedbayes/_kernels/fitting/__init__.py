"""Kernels of specialised likelihoods and quadrature."""
