"""Estimates, intervals and tests of arithmetic expressions over the parameters of a fit."""
