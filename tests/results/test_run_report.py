from html.parser import HTMLParser
from types import SimpleNamespace

import pandas as pd
import pytest

import boundedbayes as bb
from boundedbayes.plotting.html_report import HtmlReport
from boundedbayes.plotting.style import create_axes
from boundedbayes.results import report_data, subsampling
from support.scenarios import make_bookbag_scenario, make_concept_scenario

MARKUP = '<script>x</script>"><b>$^$ 子'


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    @property
    def figure_titles(self):
        return [attributes["alt"] for tag, attributes in self.tags if tag == "img"]


def run_and_parse_report(directory, cohort, **scenario_keys):
    task = {"kind": "bookbag", "trials": 4}
    population = [{"cohort": "a", "size": 40, **cohort}, {"cohort": "b", "size": 10}]
    bb.run({"seed": 1, "task": task, "population": population, **scenario_keys}, out=directory)
    return ParsedPage((directory / "report.html").read_text(encoding="utf-8"))


def test_html_report_escapes_every_block():
    page = HtmlReport(MARKUP, subtitle=MARKUP, badge=MARKUP).add_section(MARKUP)
    page.add_paragraph(MARKUP).add_note(MARKUP).add_code(MARKUP).add_key_values({MARKUP: MARKUP})
    page.add_table(pd.DataFrame({MARKUP: [MARKUP]}), caption=MARKUP)
    page.add_figure(create_axes().figure, title=MARKUP, caption=MARKUP)
    parsed = ParsedPage(page.render_html())
    assert not {"script", "b"} & {tag for tag, _ in parsed.tags}
    assert parsed.text.count(MARKUP) == 15
    assert parsed.figure_titles == [MARKUP]


def test_report_is_self_contained_and_has_applicable_figures(tmp_path):
    cohort = {"cohort": MARKUP, "age": {"uniform": [4, 9]}, "lam": 2}
    page = run_and_parse_report(tmp_path, cohort, name=MARKUP)
    assert page.figure_titles == [
        "Learning curves",
        "λ by age",
        "Belief against Bayes",
        "Confidence",
        "Calibration",
    ]
    assert "Simulated data" in page.text
    assert "kind: bookbag" in page.text
    assert "script" not in {tag for tag, _ in page.tags}
    links = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert all(link.startswith("data:") for link in links)


def test_subsampled_report_has_note_and_is_reproducible(tmp_path, monkeypatch):
    monkeypatch.setattr(subsampling, "MAX_PLOTTED_ROWS", 100)
    page = run_and_parse_report(tmp_path, {}, record=["belief"])
    assert page.figure_titles == ["Learning curves"]
    assert "25 of the 50 agents" in page.text
    original_bytes = (tmp_path / "report.html").read_bytes()
    (tmp_path / "report.html").unlink()
    assert bb.report(tmp_path).read_bytes() == original_bytes


def test_cohorts_with_overlapping_ages_get_separate_figure(tmp_path):
    population = [{"cohort": name, "size": 20, "age": {"uniform": [4, 9]}} for name in "ab"]
    page = run_and_parse_report(tmp_path, {}, population=population, record=["correct"])
    assert "Learning curves by cohort" in page.figure_titles


def test_block_types_and_waves_get_separate_figures(tmp_path):
    task = {"kind": "bookbag", "trials": 2, "blocks": [{"name": "calm"}, {"name": "load"}]}
    page = run_and_parse_report(
        tmp_path, {}, task=task, waves={"years": [0, 1]}, record=["kl", "block_type", "wave"]
    )
    assert page.figure_titles[1:] == ["Learning curves by type of block", "Learning curves by wave"]


def test_fit_to_simulated_data_is_labeled(tmp_path):
    learner = {"lam": {"free": 1}, "report_noise": 0.3, "covariates": {"span": 1}}
    scenario = make_bookbag_scenario({"trials": 5}, size=10, **learner)
    run = bb.run(scenario, out=tmp_path / "run")
    assert "Simulated data" in bb.compare(scenario, run, models=["lam"], folds=0).html()
    bb.fit(scenario, run, out=tmp_path / "fit")
    assert "Simulated data" in bb.report(tmp_path / "fit").read_text(encoding="utf-8")

    for source in [tmp_path / "run", bb.export(tmp_path / "run"), run.trials.query("agent > 1")]:
        assert "The data are simulated." in bb.regress(source).notes
    run.trials.assign(span=1).to_csv(tmp_path / "trials.csv")
    assert "Simulated data" not in bb.fit(scenario, tmp_path / "trials.csv").html()


@pytest.mark.parametrize("protocol", ["predict", "feedback"])
def test_fit_to_simulated_concept_data_is_labeled(protocol):
    features = {"colour": ["red", "blue"], "size": ["big", "small"]}
    task = {"features": features, "concepts": ["red"], "group_size": 2, "protocol": protocol}
    scenario = make_concept_scenario(task, size=40, lam={"free": 2})
    assert "Simulated data" in bb.fit(scenario, bb.run(scenario)).html()


@pytest.mark.parametrize("record", [None, ["ratio", "report"]])
def test_column_selection_does_not_change_report(tmp_path, monkeypatch, record):
    design = {"conditions": ["a", "b"], "waves": {"years": [0, 1]}, "record": record}
    task = {"blocks": [{"name": "x"}, {"name": "y"}], "trials": 2}
    result = bb.run(make_bookbag_scenario(task, age={"uniform": [4, 9]}, lam=1, top=design))
    rebuilt = bb.report(result.save(tmp_path / "few")).read_bytes()
    monkeypatch.setattr(report_data, "select_report_columns", list)
    assert (result.save(tmp_path / "all") / "report.html").read_bytes() == rebuilt


def test_only_simulated_responses_are_labeled_simulated():
    scenario = make_bookbag_scenario({"trials": 5}, size=10, report_noise=0.3)
    run, sweep = bb.run(scenario), bb.sweep(scenario, jobs=1, progress=False)
    responses = {name: run.trials[name].to_numpy() for name in ["llr", "prior", "report"]}
    participant_data = run.stimuli.assign(**responses)
    for source, is_simulated in [
        (participant_data, False),
        (SimpleNamespace(trials=participant_data), False),
        (sweep, True),
        (sweep.trials, True),
    ]:
        assert ("The data are simulated." in bb.regress(source).notes) == is_simulated
