"""Write the pages that come from the code: the scenario reference, its JSON Schema, and the API.

Run it with `make docs`. A test fails if the committed pages are out of date.
"""

import inspect
import json
import runpy
from annotationlib import Format
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit

import boundedbayes as bb
from boundedbayes import lot
from boundedbayes.config.base import KEY_ALIASES
from boundedbayes.learners.settings import BUILT_IN_PARAMETERS

HEADER = "<!-- Written by docs/generate.py. Edit the docstrings, then run `make docs`. -->\n"
SCENARIO_SECTIONS = [
    ("Top level", bb.Scenario, None),
    ("`task`, of kind `bookbag`", bb.Bookbag, None),
    ("A bookbag block", bb.BookbagBlock, None),
    ("`task`, of kind `concept`", bb.Concept, None),
    ("`task.grammar`", bb.GrammarSettings, None),
    ("`task.layout`", bb.Layout, None),
    ("A trial of `task.script`", bb.ScriptedTrial, None),
    ("A concept block", bb.ConceptBlock, None),
    ("A cohort of `population`", bb.Cohort, bb.Learner),
    ("Learner settings", bb.Learner, bb.Parameters),
    ("Learner parameters", bb.Parameters, None),
    ("Forms of a parameter", bb.Parameter, None),
    ("`log_linear`", bb.LogLinear, None),
    ("`inference`", bb.Particles, None),
    ("`rater`", bb.Rater, None),
    ("A condition", bb.Condition, None),
    ("An event", bb.Event, None),
    ("`waves`", bb.Waves, None),
    ("`network`", bb.Network, None),
    ("`hooks`", bb.Hooks, None),
    ("A custom task", bb.CustomTask, None),
    ("A custom block", bb.CustomBlock, None),
]
INTRODUCTION = """\
# Scenario reference

A scenario is a YAML 1.2 or JSON file, a dict, or the constructors named below. It states only what
differs from the defaults. Keys may be in any letter case. Any number in a learner parameter or a
grammar weight can be `free`, for [`fit`](fitting.md) to estimate, or `{free: 0.5}`, which also
simulates as 0.5. Paths are relative to the scenario file. A `kind` may also name your own
[task](extending/task.md), [rule](extending/rule.md) or
[response model](extending/response-model.md), once Python has imported its class.

For completion in an editor, copy [scenario.schema.json](scenario.schema.json) beside your file and
start the file with `# yaml-language-server: $schema=scenario.schema.json`. The schema has only the
built-in tasks.
"""
API_SECTIONS = {
    "Simulate": "run load_scenario check show PopulationModel LearnerAgent",
    "Results": "Result load report export replay participant_table plot_trial",
    "Analyse": "regress meta_analysis confidence fit Fit PosteriorFit Contrast compare Comparison "
    "compare_age_effects AgeEffects",
    "Studies": "sweep Sweep recover Recovery power Power",
    "Extensions": "ParameterSpec UpdateRule Exponents ChoiceModel ObservationTask",
    "Other": "dashboard Free InputError",
}
CLASSES_WITH_SIGNATURES = {
    bb.PopulationModel,
    bb.ParameterSpec,
    bb.Exponents,
    lot.Domain,
    lot.Grammar,
}
# The extension classes also have members that only the engine calls.
OVERRIDABLE_MEMBERS = {
    bb.UpdateRule: "compute_exponents update_beliefs",
    bb.ChoiceModel: "compute_choice_probabilities",
    bb.ObservationTask: "list_hypotheses get_prior compute_log_likelihood list_observations "
    "sample_observation parse_observation",
    bb.ParameterSpec: "",
    bb.Exponents: "",
}


class FileSchemaGenerator(GenerateJsonSchema):
    """Omits the values that only Python can supply, such as functions."""

    def handle_invalid_for_json_schema(self, schema, error_info):
        raise PydanticOmit

    def is_subclass_schema(self, schema):
        raise PydanticOmit

    def tagged_union_schema(self, schema):
        return self.union_schema({"type": "union", "choices": list(schema["choices"].values())})


def render_json_schema():
    schema = bb.Scenario.model_json_schema(schema_generator=FileSchemaGenerator)
    for definition in schema["$defs"].values():
        keys = definition.get("properties", {})
        keys |= {alias: keys[name] for alias, name in KEY_ALIASES.items() if name in keys}
    return json.dumps(schema, indent=1, ensure_ascii=False) + "\n"


def get_summary(documented):
    """The first paragraph of the docstring, on one line."""
    return " ".join((inspect.getdoc(documented) or "").split("\n\n")[0].split())


def format_default(name, field, model):
    if field.is_required():
        return "required"
    value = BUILT_IN_PARAMETERS[name].default if model is bb.Parameters else field.default
    if field.default_factory or value in (None, (), ""):
        return ""
    return "`" + json.dumps(value).replace('"', "") + "`"


def list_enum_values(schema, definitions):
    """The strings that `schema` enumerates, through unions, arrays and type aliases."""
    if "$ref" in schema:
        return list_enum_values(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    branches = [*schema.get("anyOf", ()), *([schema["items"]] if schema.get("items") else ())]
    return schema.get("enum") or [
        value for branch in branches for value in list_enum_values(branch, definitions)
    ]


def format_choices(name, model):
    schema = model.model_json_schema(schema_generator=FileSchemaGenerator)
    values = list_enum_values(schema["properties"].get(name, {}), schema.get("$defs", {}))
    return f" One of: {', '.join(values)}." if values else ""


def render_scenario_page():
    lines = [HEADER + INTRODUCTION]
    for title, model, base in SCENARIO_SECTIONS:
        model.model_rebuild()
        suffix = " It also takes the keys of the next section." if base else ""
        lines += [f"## {title}\n", f"`bb.{model.__name__}`. {get_summary(model)}{suffix}\n"]
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        names = [name for name in model.model_fields if not base or name not in base.model_fields]
        for name in sorted(names, key=lambda name: name == "counterbalance"):
            field = model.model_fields[name]
            meaning = " ".join(field.description.split()) + format_choices(name, model)
            lines.append(f"| `{name}` | {format_default(name, field, model)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def format_signature(name, function):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def list_members(cls):
    """The public attributes by name, including those inherited from this package's classes."""
    if cls in OVERRIDABLE_MEMBERS:
        return {name: getattr(cls, name) for name in OVERRIDABLE_MEMBERS[cls].split()}
    return {
        name: inspect.getattr_static(cls, name)
        for base in cls.__mro__
        if base.__module__.startswith("boundedbayes.")
        for name in vars(base)
        if not name.startswith("_")
    }


def format_entry(name, value):
    is_class = inspect.isclass(value)
    has_signature = not is_class or value in CLASSES_WITH_SIGNATURES
    heading = format_signature(name, value) if has_signature else f"`{name}`"
    lines = [f"- {heading}<br>{get_summary(value)}"]
    for member_name, member in list_members(value).items() if is_class else ():
        if not getattr(member, "__doc__", None):  # `get_summary` would inherit Mesa's
            continue
        summary = get_summary(member)
        if inspect.isfunction(member):
            lines.append(f"  - {format_signature('.' + member_name, member)}: {summary}")
        elif hasattr(member, "__get__") and not isinstance(member, staticmethod | classmethod):
            lines.append(f"  - `.{member_name}`: {summary}")
    return lines


def render_api_page():
    listed_names = {
        *" ".join(API_SECTIONS.values()).split(),
        *(model.__name__ for _, model, _ in SCENARIO_SECTIONS),
    }
    if missing_names := set(bb.__all__) - listed_names:
        raise SystemExit(
            f"Add {sorted(missing_names)} to API_SECTIONS or SCENARIO_SECTIONS in {__file__}."
        )
    lines = [
        HEADER + "# Python API\n",
        "`import boundedbayes as bb`. `help(bb.run)` explains each argument. The constructors of a",
        "scenario are in the [scenario reference](scenario.md).",
    ]
    for title, names in API_SECTIONS.items():
        lines.append(f"\n## {title}\n")
        for name in names.split():
            lines += format_entry(f"bb.{name}", getattr(bb, name))
    lines.append("\n## The language of thought\n\n`from boundedbayes import lot`.\n")
    for name in ("parse", "Program", "Grammar", "Domain"):
        lines += format_entry(f"lot.{name}", getattr(lot, name))
    return "\n".join(lines) + "\n"


COMBINATIONS_SCRIPT = Path(__file__).parents[1] / "tests" / "support" / "combinations.py"
PAGES = {
    "scenario.md": render_scenario_page,
    "scenario.schema.json": render_json_schema,
    "api.md": render_api_page,
    "combinations.md": runpy.run_path(str(COMBINATIONS_SCRIPT))["render_combinations_page"],
}

if __name__ == "__main__":
    for file_name, render_page in PAGES.items():
        Path(__file__).with_name(file_name).write_text(render_page(), encoding="utf-8")
