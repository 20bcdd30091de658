"""Updates that are killed, meet a full disk, or run at the same time."""

import subprocess
import sys
from pathlib import Path

import yaml

from disasters import Disasters, contents
from opspec.base import files

UPDATE = ["known-failures", "update", "--reason", "new"]


def after_a_run(suite):
    """An update then has one file to change, one to empty and one to make."""
    suite.write("top/a.yaml", Path("a.yaml").read_text())
    Path("a.yaml").unlink()
    suite.write("top/old/b.yaml")
    suite.write("new/c.yaml")
    suite.know("spec: a, where: N == 1", folder="top")
    suite.know("spec: b", folder="top/old")
    suite.run(ending)


def ending(test):
    return "passed" if test[0] == "b" or "N1" in test else "crash"


def users_files(folder):
    return {name: held for name, held in contents(folder).items() if ".pytest_cache" not in name}


def test_each_file_is_old_or_new_and_the_retry_finishes_or_asks_for_a_run(suite, tmp_path):
    after_a_run(suite)
    old, kinds = users_files(tmp_path), set()
    with Disasters(
        tmp_path, *UPDATE, preload=["opspec.cli.commands.known_failures", "filelock"]
    ) as disasters:
        assert disasters.run().status == 0
        new = users_files(tmp_path)
        assert sum(new[name] != old.get(name) for name in new) == 3
        for struck in disasters.each(count=12):
            found = users_files(tmp_path)
            assert all(found.get(name) in (old.get(name), new[name]) for name in new)
            if struck.status == 1:
                assert struck.blames_the_disk and found == old
            if struck.status:
                kinds.add(struck.disaster.kind)
            again = disasters.run()
            if all(found.get(name) == old.get(name) for name in new):
                assert again.status == 0, again.output
                assert users_files(tmp_path) == new
            else:
                assert again.status == 1 and "run the specs again" in again.output
                assert users_files(tmp_path) == {name: found[name] for name in new if name in found}
        assert not disasters.survivors()
    assert kinds == {"kill", "full"}


def test_a_new_run_finishes_an_update_that_was_killed_between_two_files(suite, tmp_path):
    after_a_run(suite)
    unwritten = Path("top/old/known-failures.yaml")
    old = unwritten.read_bytes()
    assert suite.update("--reason", "new").exit_code == 0
    new = users_files(tmp_path)
    unwritten.write_bytes(old)
    suite.run(ending)
    assert suite.update("--reason", "new").exit_code == 0
    assert users_files(tmp_path) == new


def test_updates_at_once_add_an_entry_once(suite, tmp_path):
    suite.run("crash")
    command = [sys.executable, "-m", "opspec", *UPDATE]
    with files.lock_folder(tmp_path):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        both = [subprocess.Popen(command, **pipes) for _ in range(2)]
    outputs = sorted(each.communicate()[0] for each in both)
    assert sorted(each.returncode for each in both) == [0, 1]
    assert "run the specs again" in outputs[0] and "added for 6 tests" in outputs[1]
    assert len(yaml.safe_load(suite.file.read_text())["failures"]) == 1


def test_a_file_that_was_edited_after_a_kill_is_not_overwritten(suite, tmp_path):
    after_a_run(suite)
    assert suite.update("--reason", "new").exit_code == 0
    suite.know("spec: b, where: N == 2", folder="top/old")
    before = users_files(tmp_path)
    assert "has changed since the last run" in suite.update("--reason", "new").stderr
    assert users_files(tmp_path) == before
