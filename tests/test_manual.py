import re

import pytest

import opspec
from support import ROOT, code_blocks

# The spec in extending.md needs its op, so test_extension.py runs it.
PAGES = [ROOT / "README.md", *sorted({*ROOT.glob("docs/*.md")} - {ROOT / "docs/extending.md"})]
SPECS = [
    pytest.param(block, page, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, block in enumerate(code_blocks(page.read_text(encoding="utf-8"), "yaml"))
    if "\ngraph:" in block
]


@pytest.mark.parametrize(("text", "page"), SPECS)
def test_every_spec_in_the_manual_lowers(text, page, tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text(text, encoding="utf-8")
    for name in re.findall(r"^mlir: (\S+)", text, re.M):
        (tmp_path / name).write_text(code_blocks(page.read_text(encoding="utf-8"), "mlir")[0])
    cases = opspec.load(path).cases()
    assert cases
    assert all("func.func" in case.mlir() for case in cases)
