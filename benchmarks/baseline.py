"""Compare this build's speed with another's: `python -m benchmarks.baseline PYTHON`.

PYTHON is the interpreter of an environment in which the other build is installed. Each section
runs in a new process under each interpreter in turn, and each row keeps its minimum time.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import NamedTuple

from benchmarks.output import ROOT, Row, format_duration, format_table
from benchmarks.timing import SINGLE_THREAD_VARIABLES

MAX_RATIO = 1.10
# Processes per build. Slow sections have fewer, to keep a full run within about six minutes.
ROUND_COUNTS = {
    "bookbag": 3,
    "social": 2,
    "enumerate": 2,
    "particles": 3,
    "threads": 2,
    "stepping": 3,
    "start-up": 3,
    "saving": 2,
    "fits": 3,
    "concept-fit": 1,
    "power": 2,
    "sweep": 2,
    "survey": 2,
}


class Build(NamedTuple):
    python: str
    environment: dict[str, str]

    def run_python(self, *arguments: str) -> str:
        return subprocess.check_output(
            [self.python, *arguments], cwd=ROOT, env=self.environment, text=True
        )

    def locate_package(self) -> str:
        return self.run_python("-c", "import boundedbayes as bb; print(bb.__path__[0])").strip()

    def time_section(self, section: str, is_quick: bool) -> dict[str, float]:
        size = "quick" if is_quick else "full"
        output = self.run_python("-m", "benchmarks.baseline_cases", section, size)
        return json.loads(output.splitlines()[-1])


class RowComparison(NamedTuple):
    section: str
    name: str
    current_seconds: float
    baseline_seconds: float

    @property
    def ratio(self) -> float:
        return self.current_seconds / self.baseline_seconds

    @property
    def is_slower(self) -> bool:
        return self.ratio > MAX_RATIO

    def to_row(self) -> Row:
        return {
            "Section": self.section,
            "Row": self.name,
            "Current": format_duration(self.current_seconds),
            "Baseline": format_duration(self.baseline_seconds),
            "Ratio": f"{self.ratio:.2f}",
            "": "**slower**" if self.is_slower else "",
        }


def compare_section(
    section: str, current: Build, baseline: Build, round_count: int, is_quick: bool
) -> Iterator[RowComparison]:
    current_times, baseline_times = {}, {}
    schedule = [(current, current_times), (baseline, baseline_times)]
    for _ in range(round_count):
        for build, min_times in schedule:
            for name, seconds in build.time_section(section, is_quick).items():
                min_times[name] = min(seconds, min_times.get(name, inf))
        schedule.reverse()  # so that drift in the machine's speed favors neither build
    for name, seconds in current_times.items():
        yield RowComparison(section, name, seconds, baseline_times[name])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.baseline", description=__doc__)
    parser.add_argument("python", metavar="PYTHON")
    parser.add_argument("--only", nargs="+", choices=ROUND_COUNTS, default=list(ROUND_COUNTS))
    parser.add_argument("--rounds", type=int, help="processes per build and section")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, as a smoke test")
    options = parser.parse_args()
    baseline_python = shutil.which(options.python)
    if baseline_python is None:
        parser.error(f"PYTHON must be an executable, not {options.python!r}")
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")

    environment = os.environ | SINGLE_THREAD_VARIABLES
    current = Build(sys.executable, environment)
    # Resolving the symlink would leave the virtual environment, and PYTHONPATH would shadow it.
    baseline = Build(
        str(Path(baseline_python).absolute()),
        {name: value for name, value in environment.items() if name != "PYTHONPATH"},
    )
    print(f"Current: {current.locate_package()}\nBaseline: {baseline.locate_package()}\n")

    comparisons = []
    for section in options.only:
        round_count = options.rounds or (1 if options.quick else ROUND_COUNTS[section])
        for comparison in compare_section(section, current, baseline, round_count, options.quick):
            comparisons.append(comparison)
            print(*comparison.to_row().values(), sep="  ", file=sys.stderr)
    print(format_table([comparison.to_row() for comparison in comparisons]))
    slower_count = sum(comparison.is_slower for comparison in comparisons)
    print(f"\n{slower_count} of {len(comparisons)} rows have a ratio above {MAX_RATIO:.2f}.")


if __name__ == "__main__":
    main()
