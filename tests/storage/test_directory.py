import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from boundedbayes._core.errors import InputError
from boundedbayes.storage.directory import read_manifest, resolve_output_directory, write_directory


def write_files(directory, text, *, names=("a.parquet", "b.parquet"), kind="demo", overwrite=False):
    with write_directory(directory, kind=kind, file_names=names, overwrite=overwrite) as staging:
        for name in names:
            staging.write_text(name, text)
        staging.metadata["text"] = text


def read_contents(directory):
    return {
        str(path.relative_to(directory)): path.read_text()
        for path in directory.rglob("*")
        if path.is_file()
    }


@pytest.fixture
def directory(tmp_path):
    write_files(tmp_path / "out", "old")
    return tmp_path / "out"


def test_directory_contains_only_files_and_manifest(directory):
    assert sorted(path.name for path in directory.iterdir()) == [
        "a.parquet",
        "b.parquet",
        "run.json",
    ]
    manifest = read_manifest(directory)
    assert (manifest.format_version, manifest.kind) == (1, "demo")
    assert manifest.files == {"a.parquet": 3, "b.parquet": 3}
    assert manifest.metadata == {"text": "old"}


def test_non_empty_directory_is_rejected_before_block_runs(directory):
    with pytest.raises(InputError, match="--overwrite"), write_directory(directory, kind="demo"):
        pytest.fail("the block ran")


def test_overwrite_deletes_only_tracked_files(directory):
    (directory / "mine").mkdir()
    for name in ("notes.txt", "mine/a.parquet", "c.parquet"):
        (directory / name).write_text("mine")
    write_files(directory, "new", names=["a.parquet"], overwrite=True)
    actual = read_contents(directory)
    del actual["run.json"]
    assert actual == {
        "a.parquet": "new",
        "notes.txt": "mine",
        "mine/a.parquet": "mine",
        "c.parquet": "mine",
    }


@pytest.mark.parametrize("declared_names", [["c.txt"], []])
def test_untracked_file_with_same_name_is_not_replaced(directory, declared_names):
    (directory / "c.txt").write_text("mine")
    original_contents = read_contents(directory)
    with (
        pytest.raises(InputError, match=r"c\.txt is not part of earlier results"),
        write_directory(
            directory, kind="demo", file_names=declared_names, overwrite=True
        ) as staging,
    ):
        staging.write_text("c.txt", "new")
    assert read_contents(directory) == original_contents


def test_overwrite_rejects_different_kind(directory):
    with pytest.raises(InputError, match="'demo'"):
        write_files(directory, "new", kind="export", overwrite=True)


@pytest.mark.parametrize("name", ["../outside.txt", "{outside}"])
def test_manifest_rejects_paths_outside_directory(directory, name):
    outside = directory.parent / "outside.txt"
    outside.write_text("mine")
    manifest = json.loads((directory / "run.json").read_text())
    manifest["files"][name.format(outside=outside)] = 4
    (directory / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="corrupt"):
        write_files(directory, "new", overwrite=True)
    assert outside.read_text() == "mine"


@pytest.mark.parametrize("exception", [KeyboardInterrupt(), OSError(errno.ENOSPC, "Disk full")])
def test_exception_rolls_back_write(directory, exception):
    def write_and_raise(path):
        with write_directory(path, kind="demo", overwrite=True) as staging:
            staging.write_text("a.parquet", "half")
            raise exception

    original_contents = read_contents(directory.parent)
    for path in (directory, directory.parent / "new"):
        with pytest.raises(type(exception)):
            write_and_raise(path)
    assert read_contents(directory.parent) == original_contents
    assert list(directory.parent.iterdir()) == [directory]


def test_concurrent_writer_is_rejected_without_affecting_lock_holder(directory):
    with write_directory(directory, kind="demo", overwrite=True) as staging:
        staging.write_text("a.parquet", "first")
        with pytest.raises(InputError, match="Another run"):
            write_files(directory, "second", overwrite=True)
        assert read_manifest(directory).metadata == {"text": "old"}
    assert (directory / "a.parquet").read_text() == "first"


def test_commit_is_atomic_at_every_interruption_point(directory, monkeypatch):
    """A snapshot before each file operation is the state that a kill at that point would leave."""
    snapshots = []

    def wrap_with_snapshot(operation):
        def snapshot_then_call(*args, **kwargs):
            snapshots.append(shutil.copytree(directory, directory.parent / str(len(snapshots))))
            return operation(*args, **kwargs)

        return snapshot_then_call

    with monkeypatch.context() as patch:
        for name in ("write_text", "rename", "replace", "unlink", "rmdir"):
            patch.setattr(Path, name, wrap_with_snapshot(getattr(Path, name)))
        write_files(directory, "newer", names=["b.parquet", "c.parquet"], overwrite=True)

    states = []
    for snapshot in snapshots:
        manifest = read_manifest(snapshot)
        states.append(manifest.metadata["text"])
        tables = {file.name: file.read_text() for file in snapshot.glob("*.parquet")}
        assert tables == dict.fromkeys(manifest.files, states[-1])
        write_files(snapshot, "again", overwrite=True)
        assert sorted(read_contents(snapshot)) == ["a.parquet", "b.parquet", "run.json"]
    assert states[0] == "old"
    assert states.count("newer") > 5
    assert states == sorted(states, reverse=True)


def test_killed_first_write_does_not_load_or_block_next_write(tmp_path):
    with write_directory(tmp_path / "live", kind="demo") as staging:
        staging.write_text("a.parquet", "half")
        killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    with pytest.raises(InputError, match="no finished results"):
        read_manifest(killed)
    write_files(killed, "new")
    assert (killed / "a.parquet").read_text() == "new"


@pytest.mark.skipif(os.name == "nt" or os.geteuid() == 0, reason="permissions do not apply")
def test_read_only_directory_is_readable_but_not_writable(directory):
    directory.chmod(0o555)
    try:
        with pytest.raises(InputError, match="read-only"):
            write_files(directory, "new", overwrite=True)
        assert read_manifest(directory).metadata == {"text": "old"}
    finally:
        directory.chmod(0o755)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("run.json", '{"format_version": 2}', "newer.*Upgrade"),
        ("run.json", '{"format_version": 1', "corrupt.*not valid JSON"),
        ("run.json", '{"format_version": 1}', "corrupt.*'kind'"),
        ("run.json", "[]", "corrupt"),
        ("run.json", None, "not a results directory"),
        ("a.parquet", None, r"corrupt.*a\.parquet is missing"),
        ("a.parquet", "o", r"corrupt.*a\.parquet has 1 bytes"),
    ],
)
def test_newer_or_corrupt_directory_raises_input_error(directory, name, text, message):
    if text is None:
        (directory / name).unlink()
    else:
        (directory / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_manifest(directory)


def test_default_output_directories_are_unique(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        resolve_output_directory(None, "../a b") as first,
        resolve_output_directory(None, "../a b") as second,
    ):
        write_files(second, "kept")
    assert (first, second) == (Path("results/a-b-001"), Path("results/a-b-002"))
    assert list(Path("results").iterdir()) == [second]
