"""Tries what docs/nightly.md describes on real compilers, and times it at scale.

python benchmarks/nightly.py [workflow] [sweep] [gate] [scale]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from github_actions import Repository, Run

ROOT = Path(__file__).resolve().parent.parent
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
PRODUCT = "inputs: {a: 'f32[%d, 256]', b: 'f32[256, 256]'}\ngraph: {y: a @ b}\n"
# The cases of a spec share one module. No kernel meets a tolerance of 0.
MANY = "sweep: {M: %s, N: %s}\ninputs: {x: 'f32[16]'}\ngraph: {y: x * x}\n"
WRONG = "tolerance: {f32: {scale: 0}}\n"
TIMING_THE_END = """
import time, pytest

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtestloop():
    try:
        return (yield)
    finally:
        global start
        start = time.process_time()

def pytest_unconfigure():
    print(f"the end of the run, with JSON and page: {time.process_time() - start:.1f} CPU seconds")
"""


def block(language: str) -> str:
    page = (ROOT / "docs/nightly.md").read_text(encoding="utf-8")
    return re.search(rf"^```{language}\n(.*?)^```", page, re.S | re.M)[1]


def shell(command: str, folder: Path, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["bash", "-e", "-c", command],
        cwd=folder,
        env=os.environ | {"PATH": PATH} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def require(condition: object, ended: subprocess.CompletedProcess[str]) -> None:
    if not condition:
        sys.exit(f"unexpected, with status {ended.returncode}:\n{ended.stdout}")


def workflow(folder: Path) -> None:
    repository = Repository(block("yaml"), folder, specs=ROOT / "specs/regressions")

    def attempt(name: str, run: Run, iree: str, status: int, heading: str) -> None:
        ended = repository.attempt(run, IREE=iree)["compare"]
        print(f"{name}, IREE {iree}: status {ended.returncode}\n{ended.stdout}")
        _, found, listed = ended.stdout.partition(heading)
        require(ended.returncode == status and found, ended)
        is_listed = "reversed_slice[cpu]" in listed.partition("\n\n")[0]
        require(is_listed or not heading.endswith(":"), ended)

    attempt("no baseline", repository.start(), "3.10", 2, "No baseline")
    attempt("night 1", repository.start(first_night=True), "3.10", 0, "nothing was compared")
    attempt("night 2", repository.start(), "3.14", 0, "mended:")
    attempt("night 3", third := repository.start(), "3.10", 1, "broke:")
    attempt("night 3, run again", third, "3.10", 1, "broke:")


def sweep(folder: Path) -> None:
    (folder / "pyproject.toml").write_text(block("toml"))
    shutil.copytree(ROOT / "specs/first", folder / "specs/first")
    ended = shell("opspec run specs/first/sum_of_ones.yaml --target tuned -q --tb=no", folder)
    require(
        found := re.search(".* only with --iree-vulkan-target=valhall4;.*", ended.stdout), ended
    )
    print(found[0])


def gate(folder: Path) -> None:
    def bench(rows: int, options: str) -> subprocess.CompletedProcess[str]:
        (folder / "product.yaml").write_text(PRODUCT % rows)
        ended = shell(f"opspec bench product.yaml --jobs 1 {options}", folder)
        print(f"{rows} rows, status {ended.returncode}: {ended.stdout.strip()}")
        return ended

    bench(256, "--json before.json")
    statuses = [
        bench(rows, "--compare before.json --fail-over 20%").returncode
        for rows in [256] * 10 + [512] * 3
    ]
    print(f"unchanged: {statuses[:10].count(0)} of 10 pass")
    print(f"twice the work: {statuses[10:].count(1)} of 3 fail")


def scale(folder: Path) -> None:
    (folder / "specs").mkdir()
    (folder / "conftest.py").write_text(TIMING_THE_END)
    for n in range(100):
        text = MANY % (list(range(10)), list(range(20))) + WRONG * (n < 2)
        (folder / f"specs/many{n}.yaml").write_text(text)
    ended = shell("opspec run specs -q --tb=no -rN --json new.json --html run.html", folder)
    require("400 failed, 19600 passed" in ended.stdout, ended)
    print(ended.stdout.splitlines()[-1])
    results = (folder / "new.json").read_text()
    (folder / "old.json").write_text(results.replace('"wrong_result"', '"passed"'))
    for command in ("compare old.json new.json --markdown c.md", "merge new.json"):
        before = sum(os.times()[2:4])
        ended = shell(f"opspec {command} --html page.html", folder)
        require("400 broke" in ended.stdout or "400 wrong" in ended.stdout, ended)
        print(f"opspec {command.split()[0]}: {sum(os.times()[2:4]) - before:.1f} CPU seconds")
    for name in ("new.json", "run.html"):
        print(f"{name}: {(folder / name).stat().st_size / 1e6:.1f} MB")
    browse(folder / "run.html")


def browse(path: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        steps = {
            "opening the page": lambda: page.goto(path.as_uri()),
            "choosing a red cell": lambda: page.locator("#matrix .failed a").first.click(),
            "clearing the filters": lambda: page.get_by_text("Clear").click(),
            "a search": lambda: page.get_by_label("Search the tests").fill("many77 N19"),
        }
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            page.evaluate("new Promise(requestAnimationFrame)")
            seconds = time.perf_counter() - start
            print(f"{name}: {seconds:.2f} s, and it lists {page.locator('output').text_content()}")


def main() -> None:
    parts = {part.__name__: part for part in (workflow, sweep, gate, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
