import errno
import os

import pytest

import boundedbayes as bb
from boundedbayes.storage.directory import write_directory

fcntl = pytest.importorskip("fcntl")
SCENARIO = {"task": {"kind": "bookbag", "trials": 2}, "population": [{"size": 2}]}


def disable_flock(monkeypatch, error_number):
    def raise_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_error)


@pytest.mark.parametrize("function", [bb.run, bb.sweep])
@pytest.mark.parametrize("error_name", ["ENOLCK", "ENOTSUP", "EOPNOTSUPP"])
def test_unsupported_lock_is_refused_with_remedy(function, error_name, tmp_path, monkeypatch):
    disable_flock(monkeypatch, getattr(errno, error_name))
    with pytest.raises(bb.InputError, match=r"does not support file locks.*local disk"):
        function(SCENARIO, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*flock")
def test_lock_file_excludes_second_writer_without_flock(tmp_path, monkeypatch):
    disable_flock(monkeypatch, errno.ENOSYS)
    with write_directory(tmp_path, kind="run"), pytest.raises(bb.InputError, match="Another run"):
        bb.run(SCENARIO, out=tmp_path, overwrite=True)
    bb.run(SCENARIO, out=tmp_path, overwrite=True)
    assert len(bb.load(tmp_path).trials) == 4


def test_checkpoint_path_may_contain_uri_characters(tmp_path):
    directory = tmp_path / "a?b#c %41 λ"
    assert len(bb.sweep(SCENARIO, out=directory, jobs=1).trials) == 4
    assert list(tmp_path.iterdir()) == [directory]
