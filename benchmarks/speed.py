"""How fast opspec runs and scales, as ratios within one run. docs/measured.md has the method.

python benchmarks/speed.py [PART]... [--target cpu] [--cases 500] [--against CHECKOUT]
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from opspec.backends.iree.devices import format_signature
from opspec.backends.iree.toolchain import find_toolchain
from opspec.base.threads import count_cores
from opspec.frontends.yaml.spec import YamlSpec
from opspec.run.settings import Settings
from opspec.run.targets import resolve_targets
from opspec.verdict.deriving import derive_criteria
from opspec_lowering.emit.linalg.style import Style

ROOT = Path(__file__).resolve().parent.parent
CACHE = ".cache"  # with no dot, pytest would look for tests in it, as it does not in a user's cache
# Each family crosses five variants with the sizes M and N, so no two cases have the same IR.
FAMILIES = {
    "elementwise": (
        "f: [relu, tanh, sigmoid, exp, abs]",
        "{a: 'f32[M, N]', b: 'f32[N]'}",
        "f(a * b + a)",
    ),
    "reduction": (
        "f: [reduce_sum, reduce_mean, reduce_max, reduce_min, softmax]",
        "{a: 'f32[M, N]'}",
        "f(a, 1)",
    ),
    "matmul": ("K: [3, 8, 16, 17, 32]", "{a: 'f32[M, K]', b: 'f32[K, N]'}", "a @ b"),
    "conv": (
        "C: [1, 2, 3, 4, 8]",
        "{a: 'f32[1, C, M, N]', b: 'f32[4, C, 3, 3]'}",
        "conv(a, b, padding=1)",
    ),
}
CONV3D = """
inputs: {x: 'f32[8, 32, 16, 16, 16]', w: 'f32[32, 32, 3, 3, 3]'}
graph: {y: 'conv(x, w, padding=1)'}
"""
GIBIBYTE = """
inputs: {x: 'f32[16, 16, 1024, 1024]', w: 'f32[16, 16, 3, 3]'}
graph: {y: 'conv(x, w, padding=1)'}
"""
# No kernel meets a tolerance of 0. The cases share one module, so no compile hides the difference.
WRONG = """
sweep: {N: SIZES}
inputs: {x: 'f32[64]'}
graph: {y: x * x}
tolerance: {f32: {scale: 0}}
"""
EMPTY_TESTS = """
import pytest

@pytest.mark.parametrize("n", range(COUNT))
def test_empty(n):
    pass
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    cpu_seconds: float


def cpu_seconds() -> float:
    """Of the children that have ended, and of theirs."""
    return sum(os.times()[2:4])


def write_suite(folder: Path, cases: int, dynamic: bool = False) -> list[Path]:
    pairs = [[m, n] for m in range(4, 29) for n in range(5, 35, 3)]
    chosen = [pairs[n * len(pairs) * 20 // cases] for n in range(cases // 20)]
    (folder / "specs").mkdir(parents=True)
    for name, (sweep, inputs, expression) in FAMILIES.items():
        if dynamic:
            inputs = re.sub(r"\b[MN]\b", r"dynamic(\g<0>)", inputs)
        text = f"sweep:\n  {sweep}\n  M, N: {chosen}\ninputs: {inputs}\ngraph:\n  y: {expression}\n"
        (folder / "specs" / f"{name}.yaml").write_text(text)
    return sorted((folder / "specs").iterdir())


def tree_memory(pid: int) -> int:
    """Proportional set size, which counts a page that processes share once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def pytest_run(
    folder: Path, passes: int, *options: str, memory: bool = False, ending: str = "passed"
) -> Cost:
    environment = os.environ | {"OPSPEC_CACHE_DIR": str(folder / CACHE)}
    with tempfile.TemporaryFile("w+") as log:
        start, worked, peak = time.perf_counter(), cpu_seconds(), 0
        command = [sys.executable, "-m", "pytest", "-q", *options]
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        while memory and child.poll() is None:
            peak = max(peak, tree_memory(child.pid))
            time.sleep(0.1)
        child.wait()
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if not re.search(rf"^{passes} {ending}", output, re.MULTILINE):
        sys.exit(f"expected {passes} {ending}:\n{output[-3000:]}")
    return Cost(seconds, peak, cpu_seconds() - worked)


def stock_tools(folder: Path, specs: Sequence[Path], target_name: str, sample: slice) -> float:
    """One iree-compile and one iree-run-module for each case, with its IR and data ready."""
    toolchain = find_toolchain()
    target = resolve_targets([target_name], Settings())[0]
    jobs = []
    cases = [case for path in specs for case in YamlSpec(path).cases()]
    for number, case in enumerate(cases[sample]):
        program, stem = case.program(), folder / str(number)
        Path(f"{stem}.mlir").write_text(program.mlir(Style(locations=False)))
        run = [toolchain.runner, f"--module={stem}.vmfb", f"--device={target.device.uri}"]
        for ref in program.graph.inputs:
            program.inputs[ref.name].tofile(f"{stem}.{ref.name}")
            run.append(f"--input={format_signature(ref.type)}=@{stem}.{ref.name}")
        expectation = derive_criteria(program).expectations[0]
        expectation.rounded.tofile(f"{stem}.y")
        run.append(f"--expected_output={format_signature(expectation.type)}=@{stem}.y")
        jobs.append([[toolchain.compiler, f"{stem}.mlir", *target.flags, f"-o={stem}.vmfb"], run])

    def both(commands: list[list[object]]) -> None:
        for command in commands:
            subprocess.run(list(map(str, command)), check=True, capture_output=True)

    start = time.perf_counter()
    with ThreadPoolExecutor(count_cores()) as pool:
        list(pool.map(both, jobs))
    return (time.perf_counter() - start) * len(cases) / len(jobs)


def stock(folder: Path, given: argparse.Namespace) -> None:
    """Small cases against the stock tools. With more than 2 cores, also against 2 jobs."""
    count, option = given.cases, f"--opspec-target={given.target}"
    specs = write_suite(folder, count)

    def warm(*options: str) -> float:
        runs = (pytest_run(folder, count, *options) for _ in range(given.repeats))
        return statistics.median(each.seconds for each in runs)

    # A shared machine's speed drifts, and the runs of one round see about the same.
    rounds = []
    for number in range(given.repeats):
        shutil.rmtree(folder / CACHE, ignore_errors=True)
        ours = [pytest_run(folder, count, option).seconds for _ in ("empty", "warm")]
        sample = slice(number % given.every, None, given.every)
        theirs = stock_tools(folder, specs, given.target, sample)
        rounds.append([*ours, theirs, *(theirs / each for each in ours)])
    first, again, baseline, *ratios = np.median(rounds, axis=0)
    print(f"{count} cases: {first:.1f} s with an empty cache, {again:.2f} s with a warm one")
    scaled = f" (from one case in {given.every})" if given.every > 1 else ""
    print(f"  stock tools: {baseline:.1f} s{scaled}; {ratios[0]:.1f}x and {ratios[1]:.1f}x")
    print("  each round, with an empty cache:", ", ".join(f"{each[3]:.1f}x" for each in rounds))
    if count_cores() > 2 and given.target == "cpu":
        two = warm(option, "--opspec-jobs=2")
        print(
            f"  warm with 2 jobs: {two:.2f} s; {count_cores()} jobs are {two / again:.1f}x faster"
        )
        # Its name keeps it out of the runs that do not ask for it.
        (folder / "empty.py").write_text(EMPTY_TESTS.replace("COUNT", str(count)))
        floor = warm("empty.py")
        print(f"  as many empty tests: {floor:.2f} s, so pytest leaves room for {two / floor:.1f}x")
        every, few = (
            pytest_run(folder, count, option, f"--opspec-seed={jobs}", f"--opspec-jobs={jobs}")
            for jobs in (count_cores(), 2)
        )
        times = f"{every.seconds:.2f} s, and {few.seconds:.2f} s with 2 jobs"
        print(f"  a new seed, so new references: {times}; {few.seconds / every.seconds:.1f}x")


def command_seconds(checkout: Path, *arguments: str) -> tuple[float, float]:
    """The wall time and the CPU time of `opspec` as that checkout has it, run in its root."""
    sources = [checkout / "framework", checkout / "lowering", os.environ.get("PYTHONPATH", "")]
    changes = {"PYTHONPATH": os.pathsep.join(map(str, sources))}
    start, worked = time.perf_counter(), cpu_seconds()
    command = [sys.executable, "-m", "opspec", *arguments]
    done = subprocess.run(command, cwd=checkout, env=os.environ | changes, capture_output=True)
    if done.returncode:
        sys.exit(f"opspec {' '.join(arguments)} failed in {checkout}:\n{done.stdout[-3000:]!r}")
    return time.perf_counter() - start, cpu_seconds() - worked


def against(given: argparse.Namespace, repeats: int, *arguments: str) -> str:
    """This checkout and the other in turn, after a run of each that fills the usual cache."""
    sides = [ROOT, given.against.absolute()]
    pairs = [[command_seconds(side, *arguments) for side in sides] for _ in range(repeats + 1)]
    ours, theirs = np.moveaxis(pairs[1:], 1, 0)
    # A shared machine's speed drifts, and the two runs of a pair see about the same.
    medians = np.median([ours, theirs, ours / theirs], axis=1).T
    kinds = zip(("wall", "CPU"), medians, strict=True)
    return "; ".join("{} {:.2f} s against {:.2f} s, {:.2f}x".format(k, *row) for k, row in kinds)


def small(folder: Path, given: argparse.Namespace) -> None:
    """Needs --against."""
    (path := folder / "one.yaml").write_text("inputs: {x: 'f32[8, 8]'}\ngraph: {y: relu(x @ x)}\n")
    print("check of a small spec:", against(given, 15, "check", str(path)))
    print("a warm run of one case:", against(given, 15, "run", str(path), "-q"))


def shipped(folder: Path, given: argparse.Namespace) -> None:
    """Needs --against. Each checkout runs its own specs."""
    run = "run", "specs", "-q", f"--target={given.target}", f"--shard=1/{given.every}"
    print("a warm run of the shipped specs:", against(given, given.repeats, *run))


def best(work: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def reference(folder: Path, given: argparse.Namespace) -> None:
    program = YamlSpec(folder / "conv3d.yaml", CONV3D).cases()[0].program()
    ours = best(lambda: derive_criteria(program))
    # The same 906 million multiplications in a shape that is best for BLAS.
    a, b = np.random.default_rng(0).random((2, 1024, 864))
    matmul = best(lambda: a @ b.T)
    print(f"conv3d reference with its bound: {ours * 1e3:.0f} ms")
    print(f"  1024 x 864 x 1024 float64 matmul: {matmul * 1e3:.1f} ms, {ours / matmul:.1f}x")


def scale(folder: Path, given: argparse.Namespace) -> None:
    costs = []
    for cases in (500, 5000):
        write_suite(folder / str(cases), cases, given.dynamic)
        costs.append(
            pytest_run(folder / str(cases), cases, f"--opspec-target={given.target}", memory=True)
        )
        print(f"{cases} cases: {costs[-1].seconds:.1f} s, {costs[-1].peak_bytes >> 20} MiB")
    few, many = costs
    print(f"  {many.seconds / few.seconds:.1f}x the time")
    print(f"  {many.cpu_seconds / few.cpu_seconds:.1f}x the CPU time")
    print(f"  {many.peak_bytes / few.peak_bytes:.2f}x the peak memory")


def memory(folder: Path, given: argparse.Namespace) -> None:
    (path := folder / "large.yaml").write_text(GIBIBYTE)
    graph = YamlSpec(path).cases()[0].program().graph
    tensors = 8 * sum(ref.type.size for ref in (*graph.inputs, *graph.outputs.values()))
    cost = pytest_run(folder, 1, path.name, "--opspec-max-memory=20G", memory=True)
    print(f"a conv with a 1 GiB input: {cost.peak_bytes / 2**30:.1f} GiB at the peak")
    print(f"  its tensors in float64: {tensors / 2**30:.1f} GiB, {cost.peak_bytes / tensors:.2f}x")


def startup(folder: Path, given: argparse.Namespace) -> None:
    (folder / "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")
    # xdist comes with opspec, so it counts against it.
    without = ("-p", "no:opspec", "-p", "no:xdist", "-p", "no:xdist.looponfail")
    pairs = [
        (pytest_run(folder, 1).seconds, pytest_run(folder, 1, *without).seconds) for _ in range(21)
    ]
    loaded, plain = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(
        f"pytest with no specs: {plain * 1e3:.0f} ms; with opspec {(loaded - plain) * 1e3:+.0f} ms"
    )


def listed(folder: Path, given: argparse.Namespace) -> None:
    """1,000 wrong results: with no entry, with one, with a list of ids, and with one each."""
    ids = [f"wrong[N{n}]" for n in range(1000)]
    conditions = {"one entry": ["true"], "one list of ids": [f"case in {ids}"]}
    conditions["an entry each"] = [f"N == {n}" for n in range(1000)]
    (folder / "wrong.opspec.yaml").write_text(WRONG.replace("SIZES", str(list(range(1000)))))

    def seconds(ending: str) -> float:
        option = f"--opspec-target={given.target}"
        return pytest_run(folder, 1000, option, ending=ending).cpu_seconds

    seconds("failed")  # fills the cache
    unlisted = seconds("failed")
    print(f"1,000 failures with no entry: {unlisted:.1f} CPU seconds")
    for name, wheres in conditions.items():
        entry = "- {spec: wrong, where: %s, wrong: {y: up to 100%%}, reason: r}\n"
        entries = "".join(entry % json.dumps(where) for where in wheres)
        (folder / "known-failures.yaml").write_text(f"failures:\n{entries}")
        cost = seconds("xfailed")
        print(f"  {name}: {cost:.1f} s, {cost / unlisted:.2f}x")


def main() -> None:
    alone, paired = (stock, reference, scale, memory, startup, listed), (small, shipped)
    parts = {part.__name__: part for part in (*alone, *paired)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--cases", type=int, default=500, help="for `stock`: a multiple of 20")
    parser.add_argument(
        "--every", type=int, default=1, help="one case in so many, for stock tools and `shipped`"
    )
    parser.add_argument("--repeats", type=int, default=3, help="of `stock` and `shipped`")
    parser.add_argument("--dynamic", action="store_true", help="for `scale`: cases share modules")
    parser.add_argument("--against", type=Path, help="a checkout of another release")
    given = parser.parse_args()
    chosen = [parts[name] for name in given.parts] or [*alone, *(paired if given.against else ())]
    if not given.against and set(chosen) & set(paired):
        parser.error("`small` and `shipped` need --against")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{count_cores()} cores, {given.target}, IREE {find_toolchain().version}")
    for part in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch), given)


if __name__ == "__main__":
    main()
