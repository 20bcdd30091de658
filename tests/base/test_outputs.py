"""An output replaces only what is empty or of its own kind, and never an input."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from disasters import contents
from opspec import OpspecError
from opspec.base.outputs import FileKind, Output, require_distinct

NOTE = FileKind("a note", (r"\A# note$", "^old note"))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "old", [None, b"", b" \n", b"# note\n1", b"\xef\xbb\xbf# note\r\n1", b"\xff\nold note"]
)
def test_what_is_empty_or_of_its_kind_is_replaced_or_discarded(old):
    if old is not None:
        Path("a").write_bytes(old)
    output = Output(Path("a"), NOTE, "--note")
    output.write("# note\n2")
    assert contents(Path()) == {"a": b"# note\n2"}
    output.discard()
    output.discard()
    assert contents(Path()) == {}


@pytest.mark.parametrize("theirs", [b"mine", b"\0\xff", b" " * 5000 + b"mine", b"my\n# note\n"])
@pytest.mark.parametrize("name", ["a", "missing/../a"])
def test_a_strangers_file_is_left_even_if_it_comes_during_the_work(theirs, name):
    output = Output(Path(name), NOTE, "--note")
    Path("a").write_bytes(theirs)
    for attempt in (lambda: output.write("# note"), lambda: Output(Path(name), NOTE, "--note")):
        with pytest.raises(OpspecError, match=re.escape(f"--note: {name} is not a note")):
            attempt()
    output.discard()
    assert contents(Path()) == {"a": theirs}


@pytest.mark.parametrize("name", ["a", "soft", "hard", "sub/../a", "missing/../hard", "absent"])
def test_an_input_is_refused_by_any_name(name):
    Path("a").write_text("# note")
    Path("soft").symlink_to("a")
    Path("hard").hardlink_to("a")
    Path("sub").mkdir()
    with pytest.raises(OpspecError, match=r"--note: .* is one of the command's inputs"):
        Output(Path(name), NOTE, "--note", iter([Path("absent"), Path("a").absolute()]))


def test_a_folder_is_refused():
    with pytest.raises(OpspecError, match=r"--note takes the name of a file, and \. is a folder"):
        Output(Path(), NOTE, "--note")


def test_two_outputs_cannot_share_a_file_but_can_a_device():
    Path("link").symlink_to("a")
    with pytest.raises(OpspecError, match="--a and --link would both write link"):
        require_distinct(Output(Path(name), NOTE, f"--{name}") for name in ("a", "b", "link"))
    require_distinct([Output(Path(os.devnull), NOTE, "--note")] * 2)


def test_a_pipe_is_written_to_and_never_read_or_removed():
    os.mkfifo(pipe := Path("pipe"))
    output = Output(pipe, NOTE, "--note")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_text)
        output.write("text")
        output.discard()
        assert (read.result(), output.is_stream, pipe.is_fifo()) == ("text", True, True)


@pytest.mark.parametrize("before", ["", "## Build\n"])
def test_a_jobs_summary_keeps_what_the_step_wrote(monkeypatch, before):
    Path("summary").write_text(before)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(Path("summary").absolute()))
    Output(Path("summary"), NOTE, "--note").write("text")
    assert Path("summary").read_text() == before + "text"


def test_a_log_behind_a_descriptor_keeps_its_lines():
    with Path("log").open("wb", buffering=0) as log:
        log.write(b"before\n")
        Output(Path(f"/dev/fd/{log.fileno()}"), NOTE, "--note").write("text\n")
        log.write(b"after\n")
    assert Path("log").read_text() == "before\ntext\nafter\n"
