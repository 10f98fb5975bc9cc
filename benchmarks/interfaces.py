"""The three ways to run a scenario: `bb.run`, stepping the Mesa model, and the command."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import boundedbayes as bb
from boundedbayes.cli import main


def run_scenario(scenario: dict, threads: int = 1) -> pd.DataFrame:
    return bb.run(scenario, threads=threads, progress=False).trials


def step_model(scenario: dict) -> pd.DataFrame:
    model = bb.PopulationModel(scenario, threads=1)
    while model.running:
        model.step()
    return model.result().trials


def run_command(scenario: dict) -> None:
    """`boundedbayes run`, with its output directory and report, but in this process."""
    with TemporaryDirectory() as directory, redirect_stdout(io.StringIO()):
        scenario_path = Path(directory, "scenario.json")
        scenario_path.write_text(json.dumps(scenario))
        try:
            main(["run", str(scenario_path), "--threads", "1", "--out", f"{directory}/out"])
        except SystemExit as system_exit:
            if system_exit.code:
                raise
