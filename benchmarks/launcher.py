"""Run a command, and print its wall time, CPU time and peak memory in bytes.

A child inherits its parent's peak resident size, so the parent must be a small process.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    subprocess.run(sys.argv[1:], check=True)
    wall_seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    print(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * bytes_per_unit)
