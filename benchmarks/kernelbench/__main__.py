"""Whether KernelBench's problems match themselves under opspec.check, and slips in them do not.

CHECKOUT is a copy of github.com/ScalingIntelligence/KernelBench. Its problems are run as code.
With --jobs, set OMP_NUM_THREADS=1.
"""

import json
import multiprocessing
import re
import signal
import time
import warnings
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import click
import torch
from shrinking import is_float, load_problem
from slips import choose_slip, passes_kernelbench, plant

import opspec

MODES = ("f32", "bf16", "grad", "slips")


class OutOfTime(BaseException):
    """Not an Exception, which `check` would take for the kernel's."""


def stop(*_):
    raise OutOfTime


def judge(path, mode, record):
    problem = load_problem(path)
    dtype = torch.bfloat16 if mode == "bf16" else torch.float32
    model, inputs = problem.build(dtype), problem.draw(dtype)
    kernel = problem.build(dtype)
    if mode == "grad":
        inputs = [x.requires_grad_() if is_float(x) else x for x in inputs]
    if mode == "slips":
        if not (chosen := choose_slip(problem, path.name)):
            return "no slip applies", ""
        kernel = plant(kernel, *chosen)
        passes = passes_kernelbench(problem, plant(problem.build(), *chosen), problem.build())
        record |= {"slip": chosen[0], "caught_by_kernelbench": not passes}
    verdict = opspec.check(kernel, model, inputs, grad=mode == "grad")
    return verdict.status, str(verdict)


def run(task, seconds):
    path, mode = task
    record, start = {"problem": name_problem(path), "mode": mode}, time.process_time()
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with warnings.catch_warnings(action="ignore"):
            status, text = judge(path, mode, record)
    except OutOfTime:
        status, text = "out of time", ""
    except opspec.SpecError as error:
        status, text = "refused", error.rule
    except Exception as error:  # one problem's fault should not hide the others' results
        status, text = "error", f"{type(error).__name__}: {error}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return record | {
        "status": status,
        "text": text,
        "seconds": round(time.process_time() - start, 1),
    }


def name_problem(path):
    return f"{path.parent.name.removeprefix('level')}/{path.stem}"


def report_matches(mode, records):
    causes = defaultdict(list)
    for each in (each for each in records if each["status"] != "passed"):
        is_stopped = each["status"] in ("refused", "error")
        why = f": {each['text'].partition('. ')[0][:100]}" if is_stopped else ""
        causes[each["status"] + why].append(each["problem"])
    passed = len(records) - sum(map(len, causes.values()))
    print(f"{mode}: {passed} of {len(records)} match themselves")
    for cause, problems in sorted(causes.items()):
        print(f"  {len(problems)} {cause}: {', '.join(sorted(problems))}")


def report_slips(records):
    """A slip is caught only by a wrong result. One in a problem that is refused is not counted."""
    planted = [each for each in records if "slip" in each and each["status"] != "refused"]
    print("| Slip | Planted | Caught | By KernelBench's check |\n|---|---|---|---|")
    for kind in [*sorted({each["slip"] for each in planted}), "all"]:
        own = [each for each in planted if kind in (each["slip"], "all")]
        ours = Counter(each["status"] for each in own)["wrong_result"]
        theirs = sum(each["caught_by_kernelbench"] for each in own)
        print(f"| {kind} | {len(own)} | {ours} | {theirs} |")
    for each in (each for each in planted if each["status"] != "wrong_result"):
        print(f"  {each['status']}: {each['slip']} in {each['problem']}")


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", default="", help="A pattern for the problems' names, such as ^2/.")
@click.option("--mode", "modes", type=click.Choice(MODES), multiple=True, default=MODES)
@click.option("--seconds", default=120, show_default=True, help="Of CPU time, for one check.")
@click.option("--jobs", default=1)
@click.option("--log", type=click.File("w"), help="Gets a line of JSON for each check.")
def main(checkout, only, modes, seconds, jobs, log):
    # The models of level 3 take longest, so they start first.
    paths = sorted(checkout.glob("KernelBench/level[123]/*.py"), reverse=True)
    tasks = [(p, mode) for p in paths if re.search(only, name_problem(p)) for mode in modes]
    if not tasks:
        raise click.ClickException(f"{checkout}/KernelBench/level1 to level3 have no such problem")
    # Loads all of PyTorch's tracing once, and not in each worker.
    opspec.check(torch.relu, torch.relu, (torch.randn(4),))
    records = defaultdict(list)
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        for record in pool.imap_unordered(partial(run, seconds=seconds), tasks):
            records[record["mode"]].append(record)
            if log:
                print(json.dumps(record), file=log, flush=True)
    for mode in modes:
        report_slips(records[mode]) if mode == "slips" else report_matches(mode, records[mode])


if __name__ == "__main__":
    main()
