import pandas as pd
import pytest
from pydantic import BaseModel

from boundedbayes._core.errors import InputError
from boundedbayes.storage.stored_result import StoredResult, parse_metadata


class DemoMetadata(BaseModel):
    title: str


class DemoResult(StoredResult):
    KIND = "demo"

    def __init__(self, title):
        self.title = title

    @classmethod
    def _list_file_names(cls):
        return []

    def _write_files(self, staging):
        staging.metadata["title"] = self.title

    @classmethod
    def _read_files(cls, directory, manifest):
        return cls(parse_metadata(DemoMetadata, directory, manifest).title)

    def _list_display_blocks(self):
        return [self.title, pd.DataFrame({"x": [0.5]}), "a <note>"]

    def html(self):
        return f"page of {self.title}"


def test_save_writes_metadata_and_report(tmp_path):
    directory = DemoResult("one").save(tmp_path / "out")
    assert DemoResult._load_directory(directory).title == "one"
    assert (directory / "report.html").read_text() == "page of one"
    assert DemoResult._rebuild_report(directory) == "page of one"


def test_invalid_metadata_error_names_key(tmp_path):
    with pytest.raises(InputError, match="no valid 'title'"):
        DemoResult._load_directory(DemoResult(None).save(tmp_path))


def test_display_forms_keep_block_order_and_emphasize_only_heading():
    result = DemoResult("one")
    assert repr(result) == "one\n\n    x\n0.500\n\na <note>"
    html = result._repr_html_()
    assert html.count("<strong>") == 1
    assert html.index("<strong>one</strong>") < html.index("0.500") < html.index("a &lt;note&gt;")
