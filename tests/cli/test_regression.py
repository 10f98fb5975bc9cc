import json

import pytest

from support.command import run_command

# Odds are multiplied by the square root of each likelihood ratio (16, 1/256, 81), so α = 1/2.
REPORTS_CSV = """Urn study;;;;
Child;Block;Trial;LLR;ProbEstimate
01;1;0;;10
01;1;1;2,772588722;16
01;1;2;-5,545177444;4
1;1;0;;10
1;1;1;4,394449155;18
"""


def run_regress(tmp_path, *options):
    (tmp_path / "urns.csv").write_text(REPORTS_CSV)
    columns = ["--column", "participant=child", "--column", "report=ProbEstimate"]
    return run_command("regress", tmp_path / "urns.csv", *columns, *options)


def test_json_output_has_the_estimates(tmp_path):
    exit_status, stdout, _ = run_regress(tmp_path, "--scale", "0:20", "--json")
    result = json.loads(stdout)
    assert exit_status == 0
    assert [result[key] for key in ("alpha", "beta", "n", "people")] == pytest.approx(
        [0.5, 1, 3, 2]
    )
    assert [result["alpha_se"], result["beta_se"]] == pytest.approx([0, 0], abs=1e-6)


def test_text_output_reports_the_rows_used_and_the_clipping(tmp_path):
    _, stdout, _ = run_regress(
        tmp_path, "--scale", "report=0:20", "--clip", "0.01", "--by", "child"
    )
    assert "Used 3 of 5 rows" in stdout
    assert "[0.01, 0.99]" in stdout
    assert "Read ProbEstimate on the 21-point scale of 0 to 20 (stated)." in stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "line 7"),
        (["--scale", "big"], "'big'"),
        (["--scale", "20"], "1:20"),
        (["--scale", "20:0"], "not 20:0"),
    ],
)
def test_invalid_scale_exits_with_2(tmp_path, options, message):
    exit_status, _, stderr = run_regress(tmp_path, *options)
    assert exit_status == 2
    assert message in stderr
    assert "--scale" in stderr


@pytest.mark.parametrize(("trials", "report_count"), [(["0", "1"], 2), (["0", "1", "2"], 3)])
def test_repeated_where_selects_any_of_its_values(tmp_path, trials, report_count):
    filters = [argument for trial in trials for argument in ("--where", f"Trial={trial}")]
    _, stdout, _ = run_regress(tmp_path, "--scale", "0:20", "--json", *filters)
    assert json.loads(stdout)["n"] == report_count
