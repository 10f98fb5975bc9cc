"""Operations on a run that the survey times: saving, loading, reporting, replaying and so on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import boundedbayes as bb
from benchmarks.interfaces import run_scenario

# Takes a scenario and an output directory, does the untimed set-up, and returns the call to time.
type Preparer = Callable[[dict, Path], Callable[[], object]]


class Operation(NamedTuple):
    prepare: Preparer
    feature: str = "Bookbag"  # a key of FEATURES


class ParameterSettingAgent(bb.LearnerAgent):
    def step(self) -> None:
        if not self.correct:
            self.lam *= 1.1


def _apply_to_result(operation: Callable[[bb.Result, Path], object]) -> Preparer:
    return lambda scenario, path: partial(operation, bb.run(scenario, progress=False), path)


def _apply_to_directory(operation: Callable[[Path], object]) -> Preparer:
    return lambda scenario, path: partial(operation, bb.run(scenario, progress=False).save(path))


def _get_stimuli(result: bb.Result, _: Path) -> object:
    return result.stimuli


def _replay_result(result: bb.Result, _: Path) -> object:
    return bb.replay(result, threads=1)


def _collect_confidence(scenario: dict) -> None:
    model = bb.PopulationModel(scenario, threads=1)
    while model.running:
        model.step()
        model.agents.get("confidence")


def _prepare_subclass_run(scenario: dict, _: Path) -> Callable[[], object]:
    cohorts = [cohort | {"agent_class": ParameterSettingAgent} for cohort in scenario["population"]]
    return partial(run_scenario, scenario | {"population": cohorts})


OPERATIONS = {
    "`result.summary()`": Operation(_apply_to_result(lambda result, _: result.summary())),
    "`result.stimuli`, bookbag": Operation(_apply_to_result(_get_stimuli)),
    "`result.stimuli`, concepts": Operation(_apply_to_result(_get_stimuli), "`enumerate`"),
    "`result.save`, with the report": Operation(_apply_to_result(bb.Result.save)),
    "`result.to_csv`": Operation(_apply_to_result(bb.Result.to_csv)),
    "`bb.load`": Operation(_apply_to_directory(lambda path: bb.load(path).trials)),
    "`bb.report`": Operation(_apply_to_directory(bb.report)),
    "`bb.regress`": Operation(_apply_to_result(lambda result, _: bb.regress(result.trials))),
    "`bb.replay`, bookbag": Operation(_apply_to_result(_replay_result)),
    "`bb.replay`, concepts": Operation(_apply_to_result(_replay_result), "`enumerate`"),
    "Stepping, with `agents.get`": Operation(
        lambda scenario, _: partial(_collect_confidence, scenario)
    ),
    "A subclass that reads and sets": Operation(_prepare_subclass_run),
}
