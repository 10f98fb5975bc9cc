"""Run a peer in its own environment: Numba needs NumPy < 2.6, and boundedbayes NumPy ≥ 2.6."""

import os
import pickle
import subprocess
from pathlib import Path

from benchmarks.output import ROOT
from benchmarks.peers.runner import PeerRequest, PeerResult

PEERS_PYTHON = Path(os.environ.get("PEERS_PYTHON", ROOT / ".venv-peers/bin/python")).absolute()


def run_peer(request: PeerRequest) -> PeerResult:
    return pickle.loads(_call_runner("execute", pickle.dumps(request)))


def get_peer_versions() -> str:
    return _call_runner("versions").decode().strip()


def _call_runner(action: str, stdin: bytes = b"") -> bytes:
    if not PEERS_PYTHON.exists():
        raise FileNotFoundError(
            f"The peers' interpreter {PEERS_PYTHON} does not exist. Run `make bench`, or set "
            "PEERS_PYTHON to an interpreter that has benchmarks/peers/requirements.txt installed."
        )
    command = [PEERS_PYTHON, "-m", "benchmarks.peers", action]
    return subprocess.run(command, cwd=ROOT, input=stdin, stdout=subprocess.PIPE, check=True).stdout
