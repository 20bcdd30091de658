"""Whether PyTorch's results for its OpInfo samples agree with our reference of the traced op."""

import json
import multiprocessing
import re
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import click

from opspec.frontends.torch.aten import TABLE

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from opinfo_checks import OPS, Tally, check_op


def check(name, **how):
    try:
        return check_op(name, **how)
    except Exception as error:  # a fault of ours, which should not hide the other ops' results
        return Tally(name, differences=[f"{type(error).__name__}: {error}"])


def is_first_dtype(name, dtype, dtypes):
    taken = {str(each).removeprefix("torch.") for each in OPS[name].supported_dtypes("cpu")}
    return dtype == next((each for each in dtypes if each in taken), None)


def find_cause(refusal):
    return re.sub(r"^\w+\.\S+: ", "", refusal).partition(". ")[0][:110]


def report(title, tallies):
    agreed, unchecked = (sum(getattr(t, n) for t in tallies) for n in ("agreed", "unchecked"))
    differences = [(t.op, each) for t in tallies for each in t.differences]
    refusals = [(t.op, each) for t in tallies for each in t.refusals]
    print(
        f"{title}: {agreed:,} samples of {sum(t.agreed > 0 for t in tallies)} ops agree "
        f"({unchecked:,} with an unchecked element), {len(differences):,} differ, "
        f"{len(refusals):,} are refused"
    )
    for each in sorted((t for t in tallies if t.differences), key=lambda t: t.op):
        print(f"  {each.op} differs in {len(each.differences)}, as in {each.differences[0]}")
    causes = defaultdict(dict)
    for op, refusal in refusals:
        causes[find_cause(refusal)][op] = None
    for cause, ops in sorted(causes.items(), key=lambda item: -len(item[1])):
        print(f"  refused: {cause}: {', '.join(ops)}", flush=True)


@click.command(help=__doc__)
@click.argument("pattern", default="")
@click.option(
    "--dtype",
    "dtypes",
    default="float64,float32,int64",
    help="Each op gets the first that it takes.",
    show_default=True,
)
@click.option("--grad", is_flag=True, help="Judge autograd's gradients too.")
@click.option("--whole", is_flag=True, help="Round the floats, so that they tie.")
@click.option("--most", type=int, help="Samples of each op; by default all.")
@click.option("--jobs", default=1)
@click.option("--log", type=click.File("w"), help="Gets a line of JSON for each op.")
def main(pattern, dtypes, jobs, log, **how):
    dtypes = dtypes.split(",")
    names, entries = [name for name in OPS if re.search(pattern, name)], set()
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        for dtype in dtypes:
            chosen = [name for name in names if is_first_dtype(name, dtype, dtypes)]
            tallies = []
            for tally in pool.imap_unordered(partial(check, dtype=dtype, **how), chosen):
                tallies.append(tally)
                if log:
                    print(
                        json.dumps({"dtype": dtype, **vars(tally)}, default=sorted),
                        file=log,
                        flush=True,
                    )
            report(dtype, tallies)
            entries = entries.union(*(each.entries for each in tallies))
    print(f"They went through {len(entries)} of the table's {len(TABLE)} entries")
    if not pattern:
        print(f"  not through {', '.join(sorted(TABLE.keys() - entries))}")


if __name__ == "__main__":
    main()
