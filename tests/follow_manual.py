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
FOLLOWED = [
    page
    for page in PAGES
    if any(each.is_followed or "file" in each.marks for each in blocks_of(page))
]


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


def bring(name, folder):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)


@pytest.mark.parametrize("page", FOLLOWED, ids=lambda page: page.stem)
def test_the_page_can_be_followed(page, tmp_path):
    for block in blocks_of(page):
        where, marks = f"{page.name}:{block.line}", block.marks
        for name in marks.get("given", "").split():
            bring(name, tmp_path)
        if "file" in marks:
            (tmp_path / marks["file"]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / marks["file"]).write_text(block.text, encoding="utf-8")
            if marks["file"] == "pyproject.toml":
                require(where, ["opspec", "tolerances"], tmp_path, 0)
        elif block.is_followed and block.language == "python":
            require(where, [sys.executable, "-c", block.text], tmp_path, 0)
        elif block.is_followed:
            statuses = [int(each) for each in marks.get("exit", "0").split()]
            for number, (command, shown) in enumerate(block.commands()):
                status = statuses[min(number, len(statuses) - 1)]
                require(where, ["bash", "-ec", command], tmp_path, status, shown)
