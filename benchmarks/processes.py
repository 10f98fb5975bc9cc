"""The time and peak memory of a Python subprocess."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import Timer

LAUNCHER_PATH = Path(__file__).with_name("launcher.py")


class ProcessUsage(NamedTuple):
    seconds: float
    peak_megabytes: float
    stdout_tokens: list[str]


def measure_python(timer: Timer, *arguments: object) -> ProcessUsage:
    command = list(map(str, [sys.executable, LAUNCHER_PATH, sys.executable, *arguments]))
    completed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    *stdout_tokens, wall_seconds, cpu_seconds, peak_bytes = completed.stdout.split()
    seconds = float(cpu_seconds if timer.uses_cpu_time else wall_seconds)
    return ProcessUsage(seconds, float(peak_bytes) / 1e6, stdout_tokens)


def measure_command(timer: Timer, *arguments: object) -> ProcessUsage:
    """Measure the `boundedbayes` command with these `arguments`."""
    return measure_python(timer, "-m", "boundedbayes", *arguments)
