import csv
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from boundedbayes import Cohort, InputError, check
from boundedbayes.data import read_table

CANONICAL_CSV = "participant,age,score\n006,4.5,-0.25\nZoë,30,1.386\n6,,inf\n"
COLUMN_NAMES = ["participant", "age", "score"]
FILE_VARIANTS = {
    "canonical": CANONICAL_CSV.encode(),
    "bom and crlf": CANONICAL_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "cp1252": CANONICAL_CSV.encode("cp1252"),
    "utf-16 with tabs": CANONICAL_CSV.replace(",", "\t").encode("utf-16"),
    "decimal commas": CANONICAL_CSV.replace(",", ";").replace(".", ",").encode(),
    "title": f"Beads study, by age\nExported in May\n\n{CANONICAL_CSV}".encode(),
    "empty rows": CANONICAL_CSV.replace("\n", "\n\n,,\n").encode(),
    "header case": CANONICAL_CSV.replace("participant,age", "Subject ID, AGE ").encode(),
    "padded": CANONICAL_CSV.replace(",", " , ").replace("-", "−").encode(),
    "full-width digits": CANONICAL_CSV.replace("-", "−").replace("30", "\uff13\uff10").encode(),
    "combining accents": CANONICAL_CSV.replace("ë", "e\u0308").encode(),
    "repeated header": CANONICAL_CSV.replace("Zoë", "participant,age,score\nZoë").encode(),
    "from R": b'"","participant","age","score"\n"1","006",4.5,-0.25\n'
    + '"2","Zoë",30,1.386\n"3","6",NA,Inf\n'.encode(),
}


def assert_canonical_values(table):
    assert list(table.parse_labels("participant")) == ["006", "Zoë", "6"]
    assert_array_equal(table.parse_numbers("age"), [4.5, 30, np.nan])
    assert_array_equal(table.parse_numbers("score"), [-0.25, 1.386, np.inf])


def write_file(tmp_path, text, name="data.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize("expect", [COLUMN_NAMES, []])
@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_text_variants_give_same_table(tmp_path, variant, expect):
    (tmp_path / "data.csv").write_bytes(FILE_VARIANTS[variant])
    assert_canonical_values(read_table(tmp_path / "data.csv", expect=expect))


def test_workbook_parquet_frame_and_result_give_same_table(tmp_path):
    frame = pd.read_csv(write_file(tmp_path, CANONICAL_CSV), dtype={"participant": str})
    with pd.ExcelWriter(tmp_path / "data.xlsx") as writer:
        pd.DataFrame({"Notes": ["pilot"]}).to_excel(writer, sheet_name="About")
        frame.to_excel(writer, sheet_name="Data", startrow=2, startcol=1, index=False)
    (tmp_path / "run").mkdir()
    frame.to_parquet(tmp_path / "run/trials.parquet")
    result = type("Result", (), {"trials": frame.rename(columns={"participant": "agent"})})()
    for source in (
        tmp_path / "data.xlsx",
        tmp_path / "run",
        frame.set_index("participant"),
        result,
    ):
        assert_canonical_values(read_table(source, expect=COLUMN_NAMES))


def test_workbook_with_two_data_sheets_is_rejected(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as writer:
        for name in ("May", "June"):
            pd.DataFrame({"age": [4]}).to_excel(writer, sheet_name=name)
    with pytest.raises(InputError, match="'May', 'June'"):
        read_table(tmp_path / "data.xlsx", expect=COLUMN_NAMES)


def test_directory_uses_file_names_as_participants(tmp_path):
    write_file(tmp_path, "Age,score\n4,1\n", "006.csv")
    write_file(tmp_path, "score;age\n2;5\nx;5\n", "6.csv")
    write_file(tmp_path, "agent,age\nAda,7\n", "extra.csv")
    write_file(tmp_path, "Collected in May.", "README.txt")
    table = read_table(tmp_path)
    assert list(table.parse_labels("participant")) == ["006", "6", "6", "Ada"]
    assert list(table.parse_numbers("age")) == [4, 5, 5, 7]
    with pytest.raises(InputError, match=r"6\.csv, line 3: score is 'x'"):
        table.parse_numbers("score")
    with pytest.raises(InputError, match=r"extra\.csv has no 'score'"):
        table.require_columns("score")


def test_values_are_numeric_only_if_conversion_is_lossless(tmp_path):
    table = read_table(write_file(tmp_path, "Room,n,x,group\n01,1,0.5,a\n1,2,NA,NA\n"))
    covariates = table.parse_other_columns([])
    assert list(covariates["room"]) == ["01", "1"]
    assert covariates["n"].dtype == np.int64
    assert covariates["x"].isna().tolist() == covariates["group"].isna().tolist() == [False, True]


def test_utf_8_is_not_decoded_as_another_encoding(tmp_path):
    table = read_table(write_file(tmp_path, "id,llr\n" + "1,−0.405465\n" * 20))
    assert set(table.parse_numbers("llr")) == {-0.405465}


def test_labels_sort_numerically():
    labels = read_table(pd.DataFrame({"id": [10, 9, None]})).parse_labels("id")
    assert list(labels.categories) == ["9", "10"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nid,age\n1,4\n\n2,four\n", "line 6: age is 'four'"),
        ("id,age\n1,4\n2,4,5\n3,5\n", "line 3: there are more cells"),
        ("id,age\n" + "1,4\n" * 60 + "2,4,5\n", "line 62"),
        ('id,age\n1,"1,200"\n', "decimals or thousands"),
        ("id,age,Age\n1,4,5\n", "2 columns that could be 'age'"),
        ("id,years\n1,4\n", "--column age=HEADER"),
        ("id,age\n1,4\nTotal,4\n", "line 3: 'Total' marks a summary"),
        ('id,note,age\n1,"a\n\nb",4\n2,c,four\n', "line 5: age is 'four'"),
        ('id,age,note\n1,4,a\n2,5,"b\n3,6,c\n', "line 3: a quotation mark is never closed"),
        pytest.param("age" + ",x" * 100_000 + "\n1\n", "100,001 columns", id="column limit"),
        ("\n\n", "is empty"),
        ("id,age\n", "no rows"),
        ("", "is empty"),
        ("PK\3\4\0\0", "not text"),
    ],
)
def test_error_message_names_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write_file(tmp_path, text), expect=["age"]).parse_numbers("age")


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_corrupt_or_missing_file_raises_input_error(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)
    with pytest.raises(InputError, match=name):
        read_table(write_file(tmp_path, CANONICAL_CSV, name))


def test_mapped_header_must_exist(tmp_path):
    path = write_file(tmp_path, CANONICAL_CSV)
    assert read_table(path, columns={"llr": "SCORE"}).find_header("llr") == "score"
    with pytest.raises(InputError, match="Did you mean 'score'"):
        read_table(path, columns={"llr": "scores"})


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("element_count", [12, 3000])
def test_multiline_cells_do_not_affect_other_columns(tmp_path, delimiter, quoting, element_count):
    stimulus = (
        '\n<div class="chip"\n style="float:left;\n  width:1px;\n  ">\n</div>' * element_count
    )
    frame = pd.DataFrame({"participant": ["006", "Zoë", "6"], "stimulus": stimulus})
    frame = frame.assign(age=[4.5, 30, None], score=[-0.25, 1.386, np.inf])
    frame.to_csv(tmp_path / "data.csv", sep=delimiter, quoting=quoting, index=False)
    table = read_table(tmp_path / "data.csv", expect=COLUMN_NAMES)
    assert_canonical_values(table)
    assert set(table.frame["stimulus"]) == {stimulus.strip()}


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("title", ["", "Beads study\nExported in May\n\n"])
def test_wide_file_with_long_headers_keeps_all_columns(tmp_path, delimiter, title):
    headers = [f"urns.{index}.player.reported_probability" for index in range(776)]
    expected = pd.DataFrame(np.arange(3 * 776).reshape(3, 776), columns=headers).astype(str)
    write_file(tmp_path, title + expected.to_csv(sep=delimiter, index=False))
    pd.testing.assert_frame_equal(read_table(tmp_path / "data.csv").frame, expected)


@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
def test_commas_inside_unquoted_cells_are_not_delimiters(tmp_path, delimiter):
    text = "id;show;age\n1;a, b, c, d;4,5\n2;a, b, c, d;5,5\n".replace(";", delimiter)
    assert list(read_table(write_file(tmp_path, text)).parse_numbers("age")) == [4.5, 5.5]


def test_all_missing_columns_are_listed():
    table = read_table(pd.DataFrame({"age": [4], "observation": ["red"]}))
    table.require_columns("age", ("llr", "observation"))
    with pytest.raises(InputError, match="no 'participant' column and no 'report' or 'response'"):
        table.require_columns("participant", ("llr", "observation"), ("report", "response"))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"])
def test_spreadsheet_error_is_rejected_only_in_used_columns(tmp_path, suffix, error):
    frame = pd.DataFrame({"participant": ["a", error], "age": [4, error], "score": ["#N/A", 2]})
    path = tmp_path / f"data{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path, index=False)
    table = read_table(path)
    assert_array_equal(table.parse_other_columns([])["score"], [np.nan, 2])
    for parse in (table.parse_numbers, table.parse_labels, table.infer_values):
        with pytest.raises(InputError, match=f"3: age is '{re.escape(error)}'"):
            parse("age")


def test_opendocument_error_is_rejected(tmp_path):
    rows = [
        '<table:table-cell office:value-type="string"><text:p>age</text:p></table:table-cell>',
        '<table:table-cell office:value-type="float" office:value="4"/>',
        '<table:table-cell table:formula="of:=1/0" office:value-type="string" '
        'office:string-value="" calcext:value-type="error"><text:p>#DIV/0!</text:p>'
        "</table:table-cell>",
    ]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Data">{body}</table:table>')
    with pytest.raises(InputError, match="row 3: age is '#DIV/0!'"):
        read_table(tmp_path / "data.ods").parse_numbers("age")


def test_long_integer_ids_stay_distinct_or_are_rejected(tmp_path):
    ids = [2**60 + 1, 2**60 + 2, None]
    pq.write_table(pa.table({"participant": ids}), tmp_path / "data.parquet")
    frames = [pd.DataFrame({"participant": ids}, dtype=dtype) for dtype in ("Int64", object)]
    for source in (tmp_path / "data.parquet", *frames):
        labels = read_table(source).parse_labels("participant")
        assert list(labels.categories) == [str(ids[0]), str(ids[1])]
        assert list(labels.codes) == [0, 1, -1]
    rounded = pd.DataFrame({"participant": ids}, dtype=float)
    rounded.to_excel(tmp_path / "data.xlsx", index=False)
    excel_csv = write_file(tmp_path, "participant\n1.15292E+18\n")
    for source in (rounded, tmp_path / "data.xlsx", excel_csv):
        with pytest.raises(InputError, match="Store the IDs as text"):
            read_table(source).parse_labels("participant")


@pytest.mark.parametrize("signature", [b"MATLAB 5.0", b"$FL2", b"PK\3\4", b"%PDF-1.7", b"\x1f\x8b"])
def test_binary_file_gives_one_message(tmp_path, caplog, signature):
    (tmp_path / "data.bin").write_bytes(signature + np.random.default_rng(1).bytes(5000))
    with pytest.raises(InputError, match="not text"):
        read_table(tmp_path / "data.bin")
    assert not caplog.records


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("participant,age\na,4\nb,5\nAges are in years\n", "line 4: 'Ages are"),
        ("participant,span\na,4\nb,5\n\n* pilot\nSource: lab\n", "line 5"),
        ("span,group\n4,a\n5,b\nSpans are digits, by the manual\n", "line 4"),
        ("participant\na\nb\nCollected in May\n", "line 4"),
        ("participant,span,group\na,4,x\nb,5,y\nPreliminary\n", "line 4"),
        ("participant,age\na,4\nb,\nc,5\n", "line 3: age is empty"),
        ("participant,span\na,4\nb,#REF!\n", "line 3: span is '#REF!'"),
    ],
)
def test_invalid_population_row_is_rejected_with_its_line(tmp_path, text, message):
    cohort = {"table": str(write_file(tmp_path, text))}
    with pytest.raises(InputError, match=f"data.csv, {message}"):
        check({"task": {"kind": "bookbag"}, "population": [cohort]})


def test_population_table_may_have_names_and_missing_covariates(tmp_path):
    path = write_file(tmp_path, "participant,age,span\nAda,4,1\nBo,5,2\nCy,6,\nMary Ann,7,3\n")
    assert Cohort(table=str(path)).size == 4


def test_footnote_under_edge_list_is_rejected_with_its_line(tmp_path):
    network = {"edges": str(write_file(tmp_path, "source,target\n0,1\nFrom the survey\n"))}
    with pytest.raises(InputError, match=r"data\.csv, line 3"):
        check({"task": {"kind": "bookbag"}, "population": [{"size": 2}], "network": network})
