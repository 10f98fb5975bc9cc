"""The manual's examples run, its links resolve, and its generated pages are current."""

import inspect
import json
import re
import runpy
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import boundedbayes as bb
from boundedbayes.config import limits
from boundedbayes.scenario import bundled, parse_value

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(set(DOCS.rglob("*.md")) - set(DOCS.glob("figures/*.md")))]
PAGE_GENERATORS = runpy.run_path(str(DOCS / "generate.py"))["PAGES"]


def get_relative_path(page):
    return page.relative_to(ROOT).as_posix()


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def parametrize_pages(language):
    pages = [page for page in PAGES if extract_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=get_relative_path)


@parametrize_pages("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text("\n".join(extract_code_blocks(page, "python")), "utf-8")
    namespace = runpy.run_path(str(script), run_name="__main__")
    module_names = [
        getattr(inspect.getmodule(value), "__name__", "") for value in namespace.values()
    ]
    assert any(module_name.startswith("boundedbayes") for module_name in module_names)


@parametrize_pages("yaml")
def test_yaml_examples_are_valid(page):
    for text in extract_code_blocks(page, "yaml"):
        settings = parse_value(text)
        if settings.keys() & {"task", "population"}:
            defaults = {"task": {"kind": "concept"}, "population": [{"size": 1}]}
            assert bb.check(defaults | settings).rows > 0


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=get_relative_path)
def test_links_resolve(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]


def test_the_example_of_choices_among_three_bags_is_valid_data(tmp_path):
    _, example = extract_code_blocks(DOCS / "data.md", "text")
    data_path = tmp_path / "choices.csv"
    data_path.write_text(example, "utf-8")
    bags = {
        "A": {"red": 8, "green": 1, "blue": 1},
        "B": {"red": 1, "green": 8, "blue": 1},
        "C": {"red": 1, "green": 1, "blue": 8},
    }
    scenario = {
        "seed": 1,
        "task": {"kind": "bookbag", "bags": bags, "trials": 5},
        "population": [{"size": 40, "lam": {"free": 1}, "lapse": 0, "forgetting": 0}],
    }
    fit = bb.fit(scenario, bb.run(scenario))
    alpha = 1 / (1 + fit.estimates.loc["lam", "estimate"])
    cumulative_counts = np.array([[2, 0, 1], [2, 1, 3], [3, 1, 5]])  # red, green, blue
    weights = 8.0 ** (alpha * cumulative_counts)
    expected = weights[:, 0] / weights.sum(axis=1)
    assert fit.predict(data_path)["p_first"].to_numpy() == pytest.approx(expected)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page for page in PAGES[1:] if f"({get_relative_path(page)})" not in readme] == []


@pytest.mark.parametrize("name", [name for name in PAGE_GENERATORS if name.endswith(".md")])
def test_generated_pages_are_current(name):
    assert (DOCS / name).read_text("utf-8") == PAGE_GENERATORS[name](), "run `make docs`"


def test_the_json_schema_has_every_key():
    def list_schema_keys(text):
        return {
            name: list(definition.get("properties", ()))
            for name, definition in json.loads(text)["$defs"].items()
        }

    committed = (DOCS / "scenario.schema.json").read_text("utf-8")
    assert list_schema_keys(committed) == list_schema_keys(
        PAGE_GENERATORS["scenario.schema.json"]()
    ), "run `make docs`"


@pytest.mark.parametrize("name", bundled())
def test_json_schema_accepts_scenarios_and_rejects_misspelled_keys(name):
    schema = json.loads((DOCS / "scenario.schema.json").read_text("utf-8"))
    validator = jsonschema.Draft202012Validator(schema)
    for text in (bb.show(name), bb.show(name, resolved=True)):
        scenario = json.loads(json.dumps(parse_value(text)))
        validator.validate(scenario)
        scenario["population"][0]["lamda"] = 1
        assert not validator.is_valid(scenario)


def test_every_column_and_limit_is_documented():
    columns = (DOCS / "columns.md").read_text("utf-8")
    for name in bundled():
        assert [
            column
            for column in bb.load_scenario(name).list_recorded_columns()
            if f"`{column}`" not in columns
        ] == []
    page = (DOCS / "limits.md").read_text("utf-8")
    maximums = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert [name for name, value in maximums.items() if f" {value:,} " not in page] == []
