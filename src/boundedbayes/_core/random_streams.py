"""Keyed random streams.

A draw depends only on a key (the agent) and a stream (the purpose, block and trial), so threads,
chunking and other agents cannot change it. Stream labels determine every seeded result: never
rename one.
"""

from functools import lru_cache
from hashlib import blake2b

from boundedbayes._core.array_types import Keys
from boundedbayes._kernels.common.random_streams import (
    derive_member_keys,
    draw_categories,
    draw_log_normals,
    draw_normals,
    draw_uniform_rows,
    draw_uniforms,
)

__all__ = [
    "derive_keys",
    "derive_member_keys",
    "derive_stream",
    "draw_categories",
    "draw_log_normals",
    "draw_normals",
    "draw_uniform_rows",
    "draw_uniforms",
]


@lru_cache(maxsize=4096)
def derive_stream(*labels: str | int) -> int:
    """The 64-bit identifier of a stream, such as ``derive_stream("response", block, trial)``."""
    text = "\0".join(map(str, labels))
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def derive_keys(seed: int, family: str, indices: range) -> Keys:
    """One key for each of these members of a family, such as a cohort."""
    return derive_member_keys(derive_stream(seed, family), indices)
