"""Judges on the CPU each program that export.py wrote: judge.py DIR [NAME...]

A compile error is tried again with the stock compiler, on the file as it stands.
"""

import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import opspec
from opspec.backends.iree.toolchain import find_toolchain
from opspec.result.findings import FrontEndNotJudged


def fails_with_stock_compiler(path):
    flags = "--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host"
    command = [find_toolchain().compiler, path, *flags]
    return subprocess.run(command, capture_output=True).returncode != 0


def judge(path):
    """Its status, whose its meaning is, and why if that is not the best of both."""
    weights = path.with_suffix(".irpa")
    try:
        cases = opspec.load(path, parameters=[f"model={weights}"] * weights.exists()).cases()
        outcome = min((case.run() for case in cases), key=lambda each: each.status == "passed")
    except opspec.SpecError as error:
        return "bad_spec", "none", str(error)
    if outcome.status == "compile_error":
        whose = "stock too" if fails_with_stock_compiler(path) else "only ours"
        return f"compile_error ({whose})", "none", outcome.headline
    notes = [each.why for each in outcome.findings if isinstance(each, FrontEndNotJudged)]
    why = "" if outcome.status == "passed" else outcome.headline
    return outcome.status, "IREE's" if notes else "ours", " ".join([why, *notes[:1]])


def main(folder, *names):
    counts = Counter()
    for path in sorted(Path(folder).glob("*.mlir*")):
        if not names or any(map(path.match, names)):
            start = time.monotonic()
            status, meaning, why = judge(path)
            counts[status, meaning] += 1
            seconds = time.monotonic() - start
            print(f"{path.name:34}{status:14} {meaning:7}{seconds:4.0f} s {why[:200]}", flush=True)
    for (status, meaning), count in counts.most_common():
        print(f"{count:3} {status}; the meaning is {meaning}")


if __name__ == "__main__":
    main(*sys.argv[1:])
