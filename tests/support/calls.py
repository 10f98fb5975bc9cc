"""A valid call of each public function, whose arguments can be replaced one at a time."""

from inspect import signature

import numpy as np

import boundedbayes as bb
from boundedbayes import lot
from support.scenarios import make_bookbag_scenario, make_concept_scenario

INVALID_VALUES = [None, -1, 0, 1.5, 10**9, 10**30, float("nan"), "", "x", b"x", object()]
INVALID_VALUES += [[], [1.5], ["x"], {1: 2}, {"x": "y"}, np.zeros((2, 2))]
ITEMS = ["big red circle"] * 8


def build_valid_calls(output_directory):
    """Map each call's name to its function and keyword arguments."""
    task = {"features": {"colour": ["red", "blue"]}, "concepts": ["red", "blue", "nothing"]}
    bookbag_scenario = make_bookbag_scenario(
        {"trials": 3}, size=6, lam={"free": 1}, report_noise=0.5
    )
    concept_scenario = make_concept_scenario(task | {"trials": 2, "group_size": 2}, size=3)
    age_curve = {"log_linear": {"intercept": {"free": 0}, "slope": {"free": -0.1}}}
    bookbag_result, concept_result = (
        bb.run(bookbag_scenario, out=output_directory),
        bb.run(concept_scenario),
    )
    grammar, program = lot.Grammar(), lot.parse("red")
    calls = {
        bb.load_scenario: [bookbag_scenario],
        bb.run: [bookbag_scenario],
        bb.check: [bookbag_scenario],
        bb.show: [bookbag_scenario],
        bb.PopulationModel: [bookbag_scenario],
        bb.load: [output_directory],
        bb.report: [output_directory],
        bb.export: [output_directory],
        bb.regress: [bookbag_result],
        bb.meta_analysis: [[1, 2], [1, 1]],
        bb.fit: [bookbag_scenario, bookbag_result],
        bb.compare: [bookbag_scenario, bookbag_result],
        bb.compare_age_effects: [bookbag_scenario, bookbag_result],
        bb.confidence: [concept_result],
        bb.replay: [concept_result],
        bb.participant_table: [concept_result],
        bb.plot_trial: [concept_result],
        bb.sweep: [bookbag_scenario, {"task.trials": [1]}],
        bb.recover: [bookbag_scenario],
        bb.power: [
            make_bookbag_scenario(size=6, age={"uniform": [4, 9]}, lam=age_curve, report_noise=1)
        ],
        bookbag_result.pieces: [],
        bookbag_result.save: ["saved"],
        bookbag_result.to_csv: ["tables"],
        bookbag_result.plot.learning_curves: [],
        lot.parse: ["red"],
        lot.Program: [program.opcodes],
        lot.Domain: [{"colour": ["red", "blue"]}],
        lot.Grammar: [],
        grammar.sample: [3],
        grammar.log_prior: ["red"],
        program.__call__: [ITEMS],
        program.log_likelihood: [ITEMS, [True] * 8],
    }
    calls_by_name = {
        function.__qualname__: (function, arguments) for function, arguments in calls.items()
    }
    particle_scenario = make_concept_scenario(task, size=1, inference={"particles": 3})
    for name, scenario in {
        "bags": bookbag_scenario,
        "enumerate": concept_scenario,
        "particles": particle_scenario,
    }.items():
        model = bb.PopulationModel(scenario)
        model.step()
        agent = next(iter(model.agents))
        calls_by_name[f"hypotheses of {name}"] = agent.hypotheses, []
    calls_by_name["setting lam"] = (lambda value: setattr(agent, "lam", value)), [1]
    return {
        name: (function, _bind_arguments(function, arguments))
        for name, (function, arguments) in calls_by_name.items()
    }


def _bind_arguments(function, arguments):
    parameter_names = signature(function).parameters
    small_workload = {"jobs": 1, "studies": 2, "folds": 2, "participants": 6}
    small_workload |= {"models": False} if function is bb.recover else {}
    return dict(zip(parameter_names, arguments, strict=False)) | {
        k: v for k, v in small_workload.items() if k in parameter_names
    }


def list_fuzzable_parameters(function):
    """`scheduler` is excluded because it is a network address, which a test must not generate."""
    return [name for name in signature(function).parameters if name not in ("scheduler", "options")]
