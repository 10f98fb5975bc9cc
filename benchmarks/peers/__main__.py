"""Entry point in the peers' environment: `python -m benchmarks.peers {execute,versions}`."""

import argparse
import pickle
import sys
from importlib.metadata import version

from benchmarks.peers.runner import execute_request

parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
parser.add_argument("action", choices=["execute", "versions"])
if parser.parse_args().action == "execute":
    pickle.dump(execute_request(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
else:
    print(", ".join(f"{name} {version(name)}" for name in ("NumPy", "Numba", "Mesa", "NumPyro")))
