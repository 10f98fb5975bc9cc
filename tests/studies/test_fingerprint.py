import sys

import pytest

from boundedbayes.studies.fingerprint import compute_fingerprint

SCRIPT = """
import dataclasses, functools, numpy as np
lazy from math import tau as ANGLE
from boundedbayes.config.base import ConfigModel
RATE, TABLE = 0.5, np.arange(2000)
def compute_lam(age, floor=1):
    return floor if age in {"a", "b"} else compute_lam(age - 1) * RATE + TABLE[7] + ANGLE
def scale_lam(factor):
    return lambda age: factor * compute_lam(age)
class Agent:
    max_wait = 3
    @property
    def mood(self):
        return super().mood + 4
class Task(ConfigModel):
    trial_count: int = 11
    block_count: int = 1
    def count_rows(self) -> int:
        return self.trial_count * 12
@dataclasses.dataclass(frozen=True)
class Rule:
    gain: float = 0.13
    def compute_alpha(self):
        return self.gain / 14
values = [scale_lam(2), functools.partial(compute_lam, floor=6), Agent, np.exp, Agent().__eq__]
values += [Task(block_count=15), Rule()]
"""


def fingerprint_script(script):
    namespace = {"__name__": "__main__"}
    exec(script, namespace)
    return compute_fingerprint(namespace["values"])


def test_fingerprint_ignores_comments_and_line_numbers():
    assert fingerprint_script("# a comment\n\nunused = 1\n" + SCRIPT) == fingerprint_script(SCRIPT)


def test_fingerprint_is_unchanged_by_using_the_objects():
    usage = "Task().model_dump(), Task.model_json_schema(), ANGLE, Rule().compute_alpha()\n"
    assert fingerprint_script(SCRIPT + usage) == fingerprint_script(SCRIPT)


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("0.5", "0.6"),
        ("arange(2000)", "arange(2000) * (np.arange(2000) != 900)"),
        ("floor=1", "floor=2"),
        ("factor *", "factor +"),
        ("scale_lam(2)", "scale_lam(3)"),
        ('"b"', '"c"'),
        ("= 3", "= 5"),
        ("+ 4", "+ 5"),
        ("floor=6", "floor=7"),
        ("np.exp", "np.log"),
        ("import tau", "import pi"),
        ("= 11", "= 21"),
        ("* 12", "* 22"),
        ("0.13", "0.23"),
        ("/ 14", "/ 24"),
        ("=15", "=25"),
    ],
)
def test_fingerprint_changes_with_any_reachable_value(old_text, new_text):
    assert fingerprint_script(SCRIPT.replace(old_text, new_text)) != fingerprint_script(SCRIPT)


AGENT_SCRIPT = """
import dataclasses, enum, functools, math, typing
import boundedbayes as bb
class Mood(enum.Enum):
    CALM = 31
class Bounds(typing.NamedTuple):
    low: float = 0.32
@dataclasses.dataclass
class Settings:
    delays: list[int] = dataclasses.field(default_factory=lambda: [33])
class Agent(bb.LearnerAgent):
    lam: float = 3.4
    def step(self):
        self.lam = combine(self.kl, Mood.CALM.value) + Bounds().low + Settings().delays[0]
    def reset(self): return None
    @property
    def level(self): return 35
    @level.setter
    def level(self, value): self.lam = value * 36
@functools.cache
def combine(first, second):
    class Local:
        weight: int = 37
    if first:
        pass
    try:
        total = math.log(first) * combine_more.gain
    except ValueError:
        total = 0
    return max(first, second) + total + Local.weight
def combine_more(first, second): return 1
combine_more.gain = 38
values = [Agent]
"""
RESET_METHOD = "    def reset(self): return None\n"


@pytest.mark.parametrize(
    "edited_script",
    [
        AGENT_SCRIPT.replace("\n", "\n# A comment.\n\n"),
        "\n" * 300 + AGENT_SCRIPT,
        AGENT_SCRIPT.replace("def step(self):", "def step(self):\n        'A docstring.'"),
        AGENT_SCRIPT.replace("class Local:", "class Local:\n        'A docstring.'"),
        AGENT_SCRIPT.replace("max(first, second)", "max(\nfirst,\nsecond,\n)"),
        AGENT_SCRIPT.replace("def step(self):", "def step(self) -> None:"),
        AGENT_SCRIPT.replace("total", "subtotal"),
        AGENT_SCRIPT.replace(RESET_METHOD, "").replace("= 3.4\n", f"= 3.4\n{RESET_METHOD}"),
        AGENT_SCRIPT + "kl = lam = 'globals with the names of attributes'",
        AGENT_SCRIPT + "bb.run('bookbag', overrides={'population': [{'size': 1, "
        "'agent_class': Agent}], 'task.trials': 1})",
    ],
    ids=range(10),
)
def test_fingerprint_ignores_edits_that_preserve_behavior(edited_script):
    assert edited_script != AGENT_SCRIPT
    assert fingerprint_script(edited_script) == fingerprint_script(AGENT_SCRIPT)


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        *((number, f"{number}1") for number in ["31", "32", "33", "3.4", "35", "36", "37", "38"]),
        ("combine(first, second)", "combine(second, first)"),
        ("more(first, second)", "more(second, first)"),
        ("max(first, second)", "max(second, first)"),
        ("ValueError", "TypeError"),
        ("functools, math", "functools, cmath as math"),
    ],
)
def test_fingerprint_detects_edits_that_change_behavior(old_text, new_text):
    edited_script = AGENT_SCRIPT.replace(old_text, new_text)
    assert fingerprint_script(edited_script) != fingerprint_script(AGENT_SCRIPT)


@pytest.mark.parametrize(
    "script",
    [
        "import {0}.curves\nvalues = lambda: {0}.curves.compute_lam()",
        "lazy import {0}.curves\nvalues = lambda: {0}.curves.compute_lam()",
        "def values():\n    from {0} import curves\n    return curves.compute_lam()",
        "from {0} import curves\nvalues = lambda module=curves: module.compute_lam()",
    ],
)
def test_fingerprint_covers_functions_of_local_packages(tmp_path, monkeypatch, script):
    package_name, fingerprints = tmp_path.name, []
    (tmp_path / package_name).mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for prefix, lam in [("", 1), ("# A comment.\n", 1), ("", 2)]:
        source = f"{prefix}def compute_lam(): return {lam}"
        (tmp_path / package_name / "curves.py").write_text(source)
        fingerprints.append(fingerprint_script(script.format(package_name)))
        del sys.modules[package_name], sys.modules[f"{package_name}.curves"]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
