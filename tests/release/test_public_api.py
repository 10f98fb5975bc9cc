"""Every name, parameter, command and option in the manual of release 0.2.0 still exists.

`record.py` parses manual/api.json from docs/api.md and docs/scenario.md. The names that the other
pages give in prose are listed here.
"""

import inspect
import json
import pkgutil
import re
import runpy
import sys
from functools import cache
from operator import attrgetter

import pytest
from release.cases import build_bookbag, build_scenario, run_scenario
from release.directory_cases import FORMAT_1_DIRECTORY
from release.fit_cases import POOLED_STUDY, analyse_confidence
from release.snapshots import RELEASE_DIRECTORY

import boundedbayes as bb
from boundedbayes import lot
from boundedbayes.data import read_reports
from boundedbayes.lot.tables import truth_tables
from boundedbayes.scenario import bundled

API = json.loads((RELEASE_DIRECTORY / "manual" / "api.json").read_text("utf-8"))
MODULE_FUNCTIONS = [
    "boundedbayes.data:read_reports",
    "boundedbayes.data:read_choices",
    "boundedbayes.data:read_judgments",
    "boundedbayes.data:read_table",
    "boundedbayes.lot.tables:truth_tables",
    "boundedbayes.scenario:bundled",
]
# By owner: attributes, and methods with their keyword parameters in parentheses.
PROSE_MEMBERS = {
    "bb.Result": "trials agents stimuli scenario diagnostics plot.learning_curves(measure,by,ax) "
    "plot.belief(by,ax) plot.lam_by_age(ax) plot.confidence(by,ax) plot.calibration(by,ax)",
    "bb.PopulationModel": "running run_model() simulation.scenario",
    "bb.LearnerAgent": "cohort lam kl belief confidence correct response cell.neighborhood",
    "bb.Fit": "estimates participants curves rows log_likelihood aic bic n usage warnings notes "
    "no_lam_fits scenario scenario.free plot.by_age() plot.participants() plot.predictions() "
    "plot.updates()",
    "bb.Comparison": "table estimates",
    "bb.Sweep": "trials agents runs failures save(path) to_csv(folder)",
    "bb.Recovery": "estimates participants comparisons plot.parameter(name) "
    "plot.participants(name) plot.confusion()",
    "bb.Power": "studies",
    "confidence analysis": "trials usage predictors(level) aic(level) wordings() learning() "
    "split_half(splits,seed) points(level) save() plot.ratings() plot.learning_curves() "
    "plot.regressions(level)",
    "regression": "alpha alpha_se beta beta_se groups",
    "reports": "usage frame usable",
    "lot": "FILTERS",
    "lot.Program": "__call__(items) __len__() __hash__()",
    "lot.Grammar": "expected_size size_cap.nodes size_cap.mass_dropped",
    "lot.Domain": "items",
    "truth tables": "__len__() omitted mass program() reweighed()",
}
STUDY_OPTIONS = "--out --jobs --scheduler --seed --set --overwrite"
COMMAND_OPTIONS = {
    "run": "--out --overwrite --seed --threads --set",
    "list": "",
    "show": "--resolved",
    "check": "--set",
    "report": "",
    "export": "--out",
    "sweep": f"--vary --replicates {STUDY_OPTIONS}",
    "dashboard": "--port --seed --set",
    "confidence": "--level --noise --scenario --column --scale --out --overwrite --threads",
    "fit": "--per-participant --compare --predict --column --scale --ends --first --out "
    "--overwrite --set",
    "recover": f"--studies --no-models --responses {STUDY_OPTIONS}",
    "power": "--participants --trials --studies --significance --no-null --responses "
    + STUDY_OPTIONS,
    "regress": "--by --intercept --clip --column --scale --json",
}


def build_model():
    network = {"generator": "complete"}
    model = bb.PopulationModel(build_scenario(build_bookbag(), [{"size": 3}], network=network))
    model.step()
    return model


# None selects the released "concept" for concept data, which were all that the release took.
EQUIVALENT_DEFAULTS = {"bb.confidence": {"level": "None"}}
INSTANCE_FACTORIES = {
    "bb": lambda: bb,
    "lot": lambda: lot,
    "bb.PopulationModel": build_model,
    "bb.LearnerAgent": lambda: get_instance("bb.PopulationModel").agents[0],
    "bb.Result": lambda: run_scenario(POOLED_STUDY),
    "bb.Fit": lambda: bb.fit(POOLED_STUDY, get_instance("bb.Result")),
    "bb.Comparison": lambda: bb.load(FORMAT_1_DIRECTORY / "comparison"),
    "bb.Sweep": lambda: bb.load(FORMAT_1_DIRECTORY / "sweep"),
    "bb.Recovery": lambda: bb.load(FORMAT_1_DIRECTORY / "recovery"),
    "bb.Power": lambda: bb.load(FORMAT_1_DIRECTORY / "power"),
    "confidence analysis": analyse_confidence,
    "regression": lambda: bb.regress(get_instance("bb.Result")),
    "reports": lambda: read_reports(get_instance("bb.Result").trials),
    "lot.Domain": lambda: lot.Domain({"size": ["big", "small"]}),
    "lot.Program": lambda: lot.parse("red"),
    "lot.Grammar": lambda: lot.Grammar(get_instance("lot.Domain")),
    "truth tables": lambda: truth_tables(get_instance("lot.Grammar")),
}


@cache
def get_instance(owner):
    return INSTANCE_FACTORIES[owner]()


@pytest.mark.parametrize("name", API["members"])
def test_reference_member_keeps_signature(name):
    owner, _, attribute = name.rpartition(".")
    assert hasattr(get_instance(owner), attribute)
    expected = API["members"][name]
    if expected is None:
        return
    signature = inspect.signature(getattr(get_instance(owner), attribute))
    parameters = signature.parameters
    positional = [key for key, value in parameters.items() if value.kind < value.VAR_POSITIONAL]
    assert positional[: len(expected["positional"])] == expected["positional"]
    # Raises TypeError if a documented keyword is gone, or a new parameter is required.
    signature.bind(**dict.fromkeys(expected["positional"] + expected["keyword_only"]))
    defaults = {key: parameters[key].default for key in expected["defaults"]}
    expected_defaults = expected["defaults"] | EQUIVALENT_DEFAULTS.get(name, {})
    assert {key: repr(value) for key, value in defaults.items()} == expected_defaults


def is_rejected_as_unknown(constructor, key):
    """The constructors take `**keys`, so only their error message shows which keys exist."""
    try:
        constructor(**{key: None})
    except bb.InputError as error:
        return "unknown key" in str(error).lower()
    return False


@pytest.mark.parametrize("name", API["constructors"])
def test_scenario_constructor_keeps_keys(name):
    constructor = getattr(bb, name)
    assert is_rejected_as_unknown(constructor, "nonexistent")
    keys = API["constructors"][name]
    assert [key for key in keys if is_rejected_as_unknown(constructor, key)] == []


@pytest.mark.parametrize("owner", PROSE_MEMBERS)
def test_documented_members_exist(owner):
    for member in PROSE_MEMBERS[owner].split():
        path, is_method, keywords = member.partition("(")
        value = attrgetter(path)(get_instance(owner))
        if is_method:
            parameters = inspect.signature(value).parameters
            assert set(re.findall(r"\w+", keywords)) <= set(parameters), member


@pytest.mark.parametrize("name", MODULE_FUNCTIONS)
def test_module_function_exists(name):
    assert callable(pkgutil.resolve_name(name))


def test_bundled_scenarios_exist():
    assert set(API["bundled"]) <= set(bundled())


def test_input_error_is_value_error():
    assert issubclass(bb.InputError, ValueError)


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_keeps_options(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["boundedbayes", command, "--help"])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_module("boundedbayes", run_name="__main__")
    assert exit_info.value.code == 0
    options = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
    assert {"--help", *COMMAND_OPTIONS[command].split()} <= options
