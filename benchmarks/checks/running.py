"""Runs named calls of `opspec.check`, in several processes, and prints a line for each."""

import argparse
import fnmatch
import multiprocessing
import textwrap
import time
import traceback
from collections import Counter

import torch

import opspec
from opspec.result.findings import EagerIsWrong, Inherited


def run_check(job):
    name, make, seed = job
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    torch.compiler.reset()
    start = time.perf_counter()
    try:
        arguments, options = make()
        verdict = opspec.check(*arguments, **options)
    except Exception:
        return name, "error", "", time.perf_counter() - start, traceback.format_exc(limit=-3)
    is_pytorchs = any(isinstance(each, EagerIsWrong) for each in verdict.findings)
    inherited = [each for each in verdict.findings if isinstance(each, Inherited)]
    remark = "; ".join(f"{each.liberty} in {', '.join(each.ops)}" for each in inherited)
    status = "eager_is_wrong" if is_pytorchs else verdict.status
    return name, status, remark, time.perf_counter() - start, str(verdict)


def run_checks(description, list_checks):
    """`list_checks(device)` maps names to a function that makes a check, and the right status.

    Exits with 1 if any check has another.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the checks' names")
    parser.add_argument("--device", default="cuda" if torch.cuda.device_count() else "cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print every report")
    options = parser.parse_args()
    checks = list_checks(options.device)
    names = [n for n in checks if any(fnmatch.fnmatch(n, each) for each in options.patterns)]
    counts = Counter()
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        jobs = [(name, checks[name][0], options.seed) for name in names]
        for name, status, remark, seconds, report in pool.imap_unordered(run_check, jobs):
            is_right = status == checks[name][1]
            counts[checks[name][1], status] += 1
            print(f"{'ok' if is_right else 'NO'} {name:48} {status:14} {seconds:5.1f} s {remark}")
            if options.verbose or not is_right:
                print(textwrap.indent(report, "     "))
    for (expected, status), count in sorted(counts.items()):
        print(f"{count} that should be {expected}: {status}")
    raise SystemExit(any(expected != status for expected, status in counts))
