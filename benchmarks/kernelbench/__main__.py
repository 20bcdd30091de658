"""Whether KernelBench's problems match themselves under opspec.check, and slips in them do not.

CHECKOUT is a copy of github.com/ScalingIntelligence/KernelBench. Its problems are run as code.
With --jobs, set OMP_NUM_THREADS=1.
"""

import json
import multiprocessing
import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import click
from judging import name_problem, run, start_worker

MODES = ("f32", "bf16", "grad", "slips")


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
@click.option("--device", default="cpu", show_default=True)
@click.option("--jobs", default=1)
@click.option("--log", type=click.File("w"), help="Gets a line of JSON for each check.")
def main(checkout, only, modes, seconds, device, jobs, log):
    paths = sorted(checkout.glob("KernelBench/level[123]/*.py"))
    tasks = [(p, mode) for mode in modes for p in paths if re.search(only, name_problem(p))]
    if not tasks:
        raise click.ClickException(f"{checkout}/KernelBench/level1 to level3 have no such problem")
    records = defaultdict(list)
    with multiprocessing.get_context("spawn").Pool(jobs, start_worker, [device]) as pool:
        for record in pool.imap_unordered(partial(run, seconds=seconds, device=device), tasks):
            records[record["mode"]].append(record)
            if log:
                print(json.dumps(record), file=log, flush=True)
    for mode in modes:
        report_slips(records[mode]) if mode == "slips" else report_matches(mode, records[mode])


if __name__ == "__main__":
    main()
