"""Shows that batches, the cache and xdist change nothing but the time."""

import os
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import click

from opspec.backends.iree.grouping import build_batch
from opspec.backends.iree.session import emit_mlir, is_batchable
from opspec.base.cache import GROUP_PREFIX, digest_bytes
from opspec.base.threads import count_cores
from opspec.cli.commands.common import EXISTING, options, select_cases
from opspec.run.options import Options
from opspec.run.prepared import PreparedCase
from opspec.run.settings import Settings
from opspec.run.targets import resolve_targets
from opspec_lowering.ops import OPS

ROOT = Path(__file__).resolve().parent.parent
ENDINGS = ("failure", "error", "skipped")  # in JUnit, where a test has other children too
WAYS = {
    "grouped": [],
    "cached": [],
    "alone": ["--batch=1", "--no-cache"],
    "-n 2": ["-n2"],
}


@click.group(help=__doc__)
def main():
    pass


def endings(checkout, cache, report, *arguments):
    """By each test's id, how it ended."""
    sources = [checkout / "framework", checkout / "lowering", os.environ.get("PYTHONPATH", "")]
    changes = {"PYTHONPATH": os.pathsep.join(map(str, sources)), "OPSPEC_CACHE_DIR": str(cache)}
    command = [sys.executable, "-m", "opspec", "run", f"--junitxml={report}", *arguments]
    subprocess.run(command, cwd=checkout, env=os.environ | changes, capture_output=True)
    return {
        f"{test.get('classname')}::{test.get('name')}": next(
            (each.get("type", each.tag) for each in test if each.tag in ENDINGS), "passed"
        )
        for test in ElementTree.parse(report).iter("testcase")
    }


@main.command()
@click.argument("paths", nargs=-1)
@click.option("--target", default="cpu")
@click.option("--against", type=EXISTING, help="a checkout of another release, for the same tests")
@click.option("--cache", type=Path, help="an empty folder to leave the cache in")
def verdicts(paths, target, against, cache):
    """Runs the shipped specs in each way."""
    arguments, differences = [*(paths or ["specs"]), f"--target={target}"], 0
    ways = [(name, ROOT, more) for name, more in WAYS.items()]
    if against:
        ways.insert(1, ("the other release", against.absolute(), []))
    with tempfile.TemporaryDirectory() as scratch:
        first = {}
        for name, checkout, more in ways:
            kept, report = (cache or Path(scratch)).absolute(), Path(scratch, f"{name}.xml")
            ended = endings(checkout, kept, report, *arguments, *more)
            if "passed" not in ended.values():
                raise click.ClickException(f"{name}: no test passed, so nothing was compared")
            first = first or ended
            tests = first.keys() | ended.keys() if checkout == ROOT else first.keys() & ended.keys()
            changed = sorted(test for test in tests if first.get(test) != ended.get(test))
            counts = dict(Counter(ended.values()))
            click.echo(f"{name}: {counts}; {len(changed)} of {len(tests):,} tests differ")
            for test in changed:
                click.echo(f"  {test}: {first.get(test)}, and here {ended.get(test)}")
            differences += len(changed)
    raise SystemExit(bool(differences))


def dispatches_in(text, target, *flags):
    """The distinct dispatches without their names, and how many are made. None for an error."""
    command = [target.backend.toolchain.compiler, "-", *target.flags, *flags, "--compile-to=flow"]
    command += ["--mlir-print-local-scope", "--mlir-disable-threading"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    bodies = re.findall(r"^ {6}func\.func @\w+(\(.*?)^ {6}\}$", done.stdout, re.M | re.S)
    return None if done.returncode else (set(bodies), done.stdout.count("flow.dispatch @"))


def sample(paths, every, target):
    """One case in so many, and the first for each op. Gives their MLIR by its digest."""
    texts, ops = {}, set()
    for case in select_cases(paths):
        trial = PreparedCase(case, [target], Options())
        if trial.settled is not None or not is_batchable(trial.task(target)):
            continue
        own = {node.op for node in trial.program.graph.nodes}
        if own - ops or zlib.crc32(case.id.encode()) % every == 0:
            text = emit_mlir(trial.task(target))
            texts[digest_bytes(text.encode())] = text
            ops |= own
    return texts, ops


@main.command()
@click.argument("paths", nargs=-1, type=EXISTING)
@click.option("--every", default=1, help="take one case in so many, and one for each op")
@options("target", "fusion")
def dispatches(paths, every, target, fusion):
    """Compares each batch's dispatches with those that its cases get alone."""
    (target,) = resolve_targets(target, Settings(), fusion=fusion)
    texts, ops = sample(paths or [ROOT / "specs"], every, target)

    def difference(keys):
        batch = build_batch({key: texts[key] for key in keys}, target.flags, share_functions=True)
        together = dispatches_in("".join(batch.pieces), target, *batch.flags)
        apart = set().union(*(alone[key][0] for key in keys)), sum(alone[key][1] for key in keys)
        if together == apart and batch.functions[0].startswith(GROUP_PREFIX):
            return []
        half = len(keys) // 2
        parts = difference(keys[:half]) + difference(keys[half:]) if half else []
        return parts or ["".join(texts[key] for key in keys)]

    with ThreadPoolExecutor(count_cores()) as pool:
        found = pool.map(lambda text: dispatches_in(text, target), texts.values())
        alone = {key: each for key, each in zip(texts, found, strict=True) if each}
        keys = list(alone)
        batches = [keys[start : start + 32] for start in range(0, len(keys), 32)]
        differing = [text for each in pool.map(difference, batches) for text in each]
    click.echo("\n".join(differing), nl=False)
    families = {OPS[name].family for name in ops if name in OPS}
    click.echo(
        f"{len(alone):,} cases of {len(ops)} ops in {len(families)} families, with "
        f"{sum(count for _, count in alone.values()):,} dispatches of "
        f"{len(set().union(*(bodies for bodies, _ in alone.values()))):,} kernels: "
        f"{len(differing)} differ"
    )
    raise SystemExit(bool(differing))


if __name__ == "__main__":
    main()
