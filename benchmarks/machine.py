"""A description of the hardware and library versions behind the measurements."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from benchmarks.peer_environment import get_peer_versions


def describe_machine() -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("NumPy", "pandas", "Mesa"))
    return (
        f"Measured on {os.cpu_count()} cores of {_describe_processor()}, under {platform.system()},"
        f" with Python {platform.python_version()}, {versions}."
        f" The peers use {get_peer_versions()}."
    )


def _describe_processor() -> str:
    with suppress(OSError, TypeError):  # /proc/cpuinfo is absent, or has no model name
        cpu_info = Path("/proc/cpuinfo").read_text()
        model_name = re.search(r"model name\s*: (.*)", cpu_info)[1]
        for flag, extension in [("avx512f", "AVX-512"), ("avx2", "AVX2")]:
            if flag in cpu_info:
                return f"{model_name} with {extension}"
        return model_name
    return platform.processor() or platform.machine()
