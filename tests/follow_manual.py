"""Follows each page of the manual from an empty folder: pytest tests/follow_manual.py

It takes some minutes, so plain pytest leaves it out.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from manual import PAGES, blocks_of, first_missing
from support import ROOT

ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST")},
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}
RUN = {"sh", "console", "python"}
FOLLOWED = [page for page in PAGES if any(block.language in RUN for block in blocks_of(page))]


def require(where, command, folder, status, shown=()):
    ended = subprocess.run(
        command,
        cwd=folder,
        env=ENVIRONMENT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=900,
        check=False,
    )
    told = f"{where}: {command[-1]}\n{ended.stdout}"
    assert ended.returncode == status, told
    assert first_missing(shown, ended.stdout) is None, told


@pytest.mark.parametrize("page", FOLLOWED, ids=lambda page: page.stem)
def test_the_page_can_be_followed(page, tmp_path):
    for block in blocks_of(page):
        where, marks = f"{page.name}:{block.line}", block.marks
        if marks.get("folder") == "clone":
            shutil.copytree(ROOT / "specs", tmp_path / "specs", dirs_exist_ok=True)
        if "file" in marks:
            (tmp_path / marks["file"]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / marks["file"]).write_text(block.text, encoding="utf-8")
        elif "needs" in marks or "tested by" in marks or block.language not in RUN:
            continue
        elif block.language == "python":
            require(where, [sys.executable, "-c", block.text], tmp_path, 0)
        else:
            for command, shown in block.commands():
                status = int(marks.get("exit", 0))
                require(where, ["bash", "-c", command], tmp_path, status, shown)
