"""Files and folders are replaced whole or not at all."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from disasters import Disasters, contents
from opspec import OpspecError
from opspec.base import files

_START = "from pathlib import Path; from opspec.base import files\n"
_FILE = _START + "files.write_file(Path('out/a'), 'new' * 999)"
_FOLDER = (
    _START
    + """
with files.build_folder(Path('out'), lambda old: None) as new:
    (new / 'a').write_text('new' * 999)
    (new / 'b').write_text('new' * 999)
"""
)
_FILES = _START + "files.write_files({Path('out/b'): 'new', Path('out/a'): 'new' * 999})"


@pytest.mark.parametrize("code", [_FILE, _FILES, _FOLDER], ids=["file", "files", "folder"])
def test_a_disaster_leaves_the_old_or_the_new_and_no_draft_for_good(tmp_path, code):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").write_text("old")
    (tmp_path / ".opspec-mine.partial").write_text("mine")
    old, seen = contents(tmp_path), set()

    def assert_each_file_is_whole(found):
        is_between_renames = code == _FOLDER and "out" not in found
        assert is_between_renames or all(found.get(n) in (old.get(n), new[n]) for n in new)

    with Disasters(tmp_path, code=code, preload=["opspec.base.files", "filelock"]) as disasters:
        assert disasters.run().status == 0
        new = contents(tmp_path)
        for struck in disasters.each():
            if struck.status == 0:
                assert contents(tmp_path) == new
                continue
            if struck.disaster.kind == "full":
                assert "OpspecError: cannot write out" in struck.output
                assert contents(tmp_path) == old
            else:
                assert struck.status < 0
                assert_each_file_is_whole(contents(tmp_path))
                for folder in (tmp_path, tmp_path / "out"):
                    files.remove_abandoned(folder)
                found = contents(tmp_path)
                assert found in (old, new) or (code == _FILES and found == old | {"out/b": b"new"})
            seen.add(struck.disaster.kind)
            assert disasters.run().status == 0
            assert contents(tmp_path) == new
    assert seen == {"kill", "full"}


def test_the_mode_and_a_link_are_kept(tmp_path):
    (real := tmp_path / "real").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to("real")
    files.write_file(link, "a\r\nb")
    assert (link.is_symlink(), real.read_bytes()) == (True, b"a\r\nb")
    with files.open_scratch_folder(tmp_path) as scratch:
        for path in (link, real):
            (scratch / "ready").write_text(path.name)
            files.write_file(path, scratch / "ready")
            assert (link.is_symlink(), real.read_text()) == (True, path.name)
    assert real.stat().st_mode & 0o777 == 0o640


def test_what_is_new_has_the_usual_mode(tmp_path):
    (tmp_path / "plain").mkdir()
    (tmp_path / "plain/file").touch()
    with files.build_folder(tmp_path / "built") as new:
        files.write_file(new / "file", b"")
    for name in (".", "file"):
        assert len({(tmp_path / each / name).stat().st_mode for each in ("plain", "built")}) == 1


def test_a_pipe_is_written_to_and_stays(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_text)
        files.write_file(pipe, "text")
        assert (read.result(), pipe.is_fifo()) == ("text", True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [(".", "Is a directory"), ("file/below", "Not a directory"), ("loop", "Too many levels")],
)
def test_an_error_names_the_path_and_the_cause(tmp_path, name, cause):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OpspecError, match=f"cannot write {tmp_path / name}: {cause}"):
        files.write_file(tmp_path / name, "text")


def test_a_read_only_file_is_neither_replaced_nor_removed(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_text("old")
    path.chmod(0o444)
    # Root may write anything.
    monkeypatch.setattr(os, "access", lambda name, _: os.lstat(name).st_mode & 0o200)
    for attempt in (files.require_writable, lambda path: files.write_file(path, "new")):
        with pytest.raises(OpspecError, match="Permission denied"):
            attempt(path)
    with pytest.raises(PermissionError):
        files.remove_file(path)
    assert contents(tmp_path) == {"a": b"old"}


def test_a_draft_in_use_is_not_taken_for_abandoned(tmp_path):
    with files.open_scratch_folder(tmp_path) as scratch, files.lock_folder(tmp_path):
        (scratch / "work").touch()
        before = contents(tmp_path)
        files.remove_abandoned(tmp_path)
        assert contents(tmp_path) == before
    assert contents(tmp_path) == {}


def test_a_folder_that_fills_meanwhile_is_left_alone(tmp_path):
    with (
        pytest.raises(OpspecError, match="out exists"),
        files.build_folder(tmp_path / "out") as new,
    ):
        (new / "a").touch()
        files.write_file(tmp_path / "out/mine", "mine")
    assert contents(tmp_path) == {"out": None, "out/mine": b"mine"}


def test_writers_at_once_do_not_disturb_each_other(tmp_path):
    (count := tmp_path / "count").write_text("0")

    def write(number):
        with files.build_folder(tmp_path / "out", lambda old: None) as new:
            for name in "ab":
                (new / name).write_text(str(number))
                files.write_file(tmp_path / "last", str(number))
        with files.lock_folder(tmp_path):
            files.write_file(count, str(int(count.read_text()) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(100)))
    found = contents(tmp_path)
    assert set(found) == {"count", "last", "out", "out/a", "out/b"}
    assert (found["count"], found["out/a"]) == (b"100", found["out/b"])
