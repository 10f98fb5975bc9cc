"""Decorators and primitives shared by the Numba peers."""

import numpy as np
from numba import njit
from numba.extending import intrinsic

jit = njit(fastmath=True, error_model="numpy", cache=True)
# For functions that allocate nothing: reference counting on their arrays would slow them.
jit_without_refcounts = njit(fastmath=True, error_model="numpy", cache=True, _nrt=False)
jit_inline = njit(fastmath=True, error_model="numpy", inline="always")


@jit_inline
def generate_bits(counter):
    """SplitMix64 (Steele, Lea & Flood 2014), which is much faster than Numba's own generator."""
    z = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@intrinsic
def popcount(_context, word):
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])
