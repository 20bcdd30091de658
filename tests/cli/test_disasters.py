"""Runs, exports and reductions that are killed or meet a full disk."""

import pytest

from disasters import contents
from support import REJECTED, RIGHT, WRONG

OLD_PAGE = "<title>opspec: no failures</title></html>"


def users(found):
    """Less pytest's cache, and the draft of it that a killed pytest leaves."""
    return {name for name in found if not name.startswith((".pytest_cache", "pytest-cache-files"))}


def drafts(found):
    return [name for name in found if ".partial" in name]


@pytest.mark.parametrize(("force", "seed"), [(False, 0), (True, 1)], ids=["new", "forced"])
@pytest.mark.slow
def test_each_export_is_old_or_new_and_the_retry_works(forks, quick, force, seed):
    def folder(found, name):
        return {path: held for path, held in found.items() if path.startswith(name)}

    quick.write("a.yaml", f"sweep: {{n: [1, 2]}}\n{RIGHT}")
    quick.write("out/notes.txt", "mine")
    arguments = ["export", "a.yaml", "-o", "out", "--target=vmvx"]
    if force:
        assert quick.opspec(*arguments, "--seed=1").status == 0
        arguments.append("--force")
    old, kinds = contents(quick.path), set()
    with forks.on(quick.path, *arguments) as disasters:
        assert disasters.run().status == 0
        new = contents(quick.path)
        for struck in disasters.each(count=2, seed=seed):
            found = contents(quick.path)
            for name in ("a.yaml", "out/notes.txt", "out/a-n1", "out/a-n2"):
                # Between the two renames that replace a folder, the old one is set aside.
                is_aside = struck.status < 0 and any(p.endswith(f"/old/{name[4:]}") for p in found)
                assert is_aside or folder(found, name) in (folder(old, name), folder(new, name))
            if struck.status == 1:
                assert struck.blames_the_disk and not drafts(found), struck.output
            if struck.status:
                kinds.add(struck.disaster.kind)
            assert not disasters.survivors()
            retry = disasters.run()
            assert retry.status == 0 or "exists; --force" in retry.output
            assert contents(quick.path) == new
    assert kinds == {"kill", "full"}


@pytest.mark.slow
def test_a_runs_page_is_old_or_new_and_the_retry_works(forks, quick):
    quick.write("specs/wrong.yaml", WRONG)
    page = quick.write("page.html", OLD_PAGE)
    old = contents(quick.path)
    with forks.on(quick.path, "run", "--html=page.html") as disasters:
        for struck in disasters.each(count=2):
            assert struck.status and "Traceback" not in struck.output, struck.output
            assert not page.exists() or page.read_text().endswith("</html>")
            assert (quick.path / "specs/wrong.yaml").read_text() == WRONG
            assert not disasters.survivors()
            retry = disasters.run()
            assert "files: .pytest_cache/d/opspec-failures/wrong-cpu\n" in retry.output
            found = contents(quick.path)
            assert users(found) == old.keys() and not drafts(found)
            assert "<title>opspec: 1 failed<" in page.read_text()


def test_a_full_disk_leaves_no_green_page_and_fails_a_run_that_passed(forks, quick):
    quick.write("specs/a.yaml", REJECTED)
    page = quick.write("page.html", OLD_PAGE)
    arguments = ["run", "--html=page.html", "-p", "no:cacheprovider"]
    with forks.on(quick.path, *arguments) as disasters:
        for struck in disasters.each(["full"]):
            assert struck.status == 4 and struck.blames_the_disk
            assert not page.exists() or "<h1>Red" in page.read_text()
            assert not drafts(contents(quick.path))


def test_a_full_disk_keeps_an_earlier_reduction_whole(forks, quick):
    quick.write("a.yaml", WRONG)
    description = "Reduced from a. Fails on IREE 3.0.0 with --target cpu (wrong result)."
    quick.write("a.reduced.yaml", f"description: {description}\n{WRONG}")
    quick.write("a.reduced.md", "# [cpu] Wrong result in exp\n\n## What happened\n")
    old = contents(quick.path)
    arguments = ["reduce", "a.yaml", "--force", "--time=0.01s", "--jobs=1"]
    with forks.on(quick.path, *arguments) as disasters:
        for struck in disasters.each(["full"], count=1):
            assert struck.status == 1 and struck.blames_the_disk, struck.output
            assert contents(quick.path) == old
