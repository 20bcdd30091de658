"""What can be said of the manual without running its commands, which follow_manual.py does."""

import re
import runpy

import pytest

import opspec
from manual import PAGES, RUN, blocks_of
from opspec.run.known.entries import read_entries
from support import ROOT

YAML = [
    pytest.param(page, block, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, block in enumerate(each for each in blocks_of(page) if each.language == "yaml")
    if "tested by" not in block.marks
]
A_GRAPH = "inputs: {x: f32}\ngraph: {y: relu(x)}\n"
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.mark.parametrize(("page", "block"), YAML)
def test_every_spec_lowers_and_every_entry_is_read(page, block, tmp_path):
    path = tmp_path / "spec.yaml"
    if block.text.startswith("failures:"):
        assert read_entries(path, block.text)
        return
    for each in blocks_of(page):
        if each.language == "mlir":
            (tmp_path / each.marks["file"]).write_text(each.text, encoding="utf-8")
    (tmp_path / "blocks.yaml").write_text("define: {twice(x): x * 2}")
    is_whole = re.search(r"^(graph|mlir):", block.text, re.M)
    path.write_text(block.text + ("" if is_whole else A_GRAPH), encoding="utf-8")
    cases = opspec.load(path).cases()
    assert cases
    assert all("func.func" in case.mlir() for case in cases)


@every_page
def test_no_block_is_left_untried(page):
    for block in blocks_of(page):
        assert set(block.marks) <= {"file", "given", "exit", "needs", "tested by"}, block
        assert block.language in {*RUN, "yaml", "text", ""} or block.marks, block
        assert (ROOT / block.marks.get("tested by", "")).exists(), block


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / name if name else page
        assert linked.exists(), name
        assert not anchor or anchor in anchors_of(linked), f"{name}#{anchor}"


def test_every_page_that_the_source_names_exists():
    folders = ("framework", "lowering", "specs", "benchmarks", "tests")
    for path in (each for folder in folders for each in (ROOT / folder).rglob("*")):
        if path.suffix in {".py", ".yaml", ".html", ".js"}:
            for name, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", path.read_text("utf-8")):
                assert (ROOT / name).exists(), f"{path}: {name}"
                assert not anchor or anchor in anchors_of(ROOT / name), f"{path}: {name}#{anchor}"


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## Manual\n")[2]
    assert set(re.findall(r"\(docs/([\w-]+\.md)", index)) == {page.name for page in PAGES[1:]}


def test_the_findings_are_those_of_the_specs():
    current = runpy.run_path(str(ROOT / "benchmarks/findings_table.py"))["make_page"]()
    for spec in ROOT.glob("specs/fuzzed/*.yaml"):
        assert spec.name == "known-failures.yaml" or f"/{spec.name})" in current, spec
    written = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    assert written == current, "run: python benchmarks/findings_table.py > docs/findings.md"
