/* Compiler-specific attributes and intrinsics for which Cython has no syntax. */
#ifndef BOUNDEDBAYES_SIMD_H
#define BOUNDEDBAYES_SIMD_H
#include <stdint.h>
#include <string.h>

/* One clone of the function per instruction set, selected at load time by glibc's ifunc. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12 \
    && !defined(BOUNDEDBAYES_BASELINE)
/* By default, GCC turns a tile's short copies and fills into slow string instructions. */
#define BB_DISPATCH __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), \
                                   optimize("no-tree-loop-distribute-patterns")))
#else
#define BB_DISPATCH
#endif

#ifdef __GNUC__
/* GCC inlines into a clone only when forced. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define bb_popcount __builtin_popcountll
#define bb_prefetch __builtin_prefetch
#else
#include <intrin.h>
#define bb_popcount __popcnt64
#define bb_prefetch(address) ((void)(address))
#endif

typedef double* __restrict bb_row;

static CYTHON_INLINE double bb_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static CYTHON_INLINE uint64_t bb_to_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
#endif
