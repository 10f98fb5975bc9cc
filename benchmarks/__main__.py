"""Run the benchmarks: `python -m benchmarks [--only SECTION ...] [--quick] [--write]`."""

import argparse
import os
import pkgutil
import sys
import time

from benchmarks.output import PAGE_PATH, format_table, read_section_table, write_section
from benchmarks.release_ratios import add_release_ratio
from benchmarks.timing import SINGLE_THREAD_VARIABLES, Timer

# These load NumPy, which must follow the setting of SINGLE_THREAD_VARIABLES.
lazy from benchmarks.chart import draw_chart
lazy from benchmarks.machine import describe_machine

# Each function takes a Timer, and yields table rows or PeerComparisons.
SECTIONS = {
    "bookbag": "bookbag:compare_independent_agents",
    "social": "bookbag:compare_social_learning",
    "enumerate": "concepts:compare_enumeration",
    "particles": "concepts:compare_particles",
    "accuracy": "accuracy:measure_accuracy",
    "targets": "targets:measure_targets",
    "studies": "studies:measure_studies",
    "fitting": "fitting:measure_fits",
    "concept-fit": "concept_fit:measure_concept_fit",
    "posterior": "posterior:compare_samplers",
    "survey": "survey:measure_features",
    "handling": "survey:measure_operations",
    "reading": "reading:measure_reading",
}
CHART_SECTIONS = ("bookbag", "social", "enumerate", "particles")
CHART_PATH = "figures/performance.png"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, not wall time")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, for the checks alone")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    if options.write and (options.quick or options.cpu_time):
        parser.error("--write cannot be combined with --quick or --cpu-time")

    os.environ.update(SINGLE_THREAD_VARIABLES)
    timer = Timer(is_quick=options.quick, uses_cpu_time=options.cpu_time)
    clock = _read_total_cpu_time if timer.uses_cpu_time else time.perf_counter
    for section in options.only:
        start, rows, printed_rows = clock(), [], []
        for result in pkgutil.resolve_name(f"benchmarks.{SECTIONS[section]}")(timer):
            rows.append(result if isinstance(result, dict) else result.to_row())
            printed_rows.append(add_release_ratio(rows[-1]))
            print(*printed_rows[-1].values(), sep="  ", file=sys.stderr)
        print(f"\n## {section} ({clock() - start:.0f} s)\n")
        print(format_table(printed_rows), end="\n\n", flush=True)
        if options.write:
            write_section(section, format_table(rows))
            write_section("machine", describe_machine())
            if section in CHART_SECTIONS:
                _update_chart()


def _read_total_cpu_time() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def _update_chart() -> None:
    rows = [row for section in CHART_SECTIONS for row in read_section_table(section)]
    draw_chart(rows, PAGE_PATH.parent / CHART_PATH)
    write_section("chart", f"![The rates in the four tables below]({CHART_PATH})")


if __name__ == "__main__":
    main()
