"""Tries opspec's verdict on libraries' right kernels, and on kernels of ours with one mistake each.

A seeded quarter of the problems is held out. They run only with --held-out, and only their totals
are shown, so that nothing is tuned on them. Needs torch, onnx and onnxruntime. Compiles nothing.
"""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
from catalogue import PROBLEMS
from examination import examine
from tables import print_right, print_shares, print_wrong
from tqdm import tqdm


def main() -> None:
    parser = argparse.ArgumentParser(prog="python benchmarks/outside", description=__doc__)
    parser.add_argument("--only", choices=("right", "wrong"))
    parser.add_argument("--cuda", action="store_true", help="also run PyTorch on the GPU")
    parser.add_argument("--held-out", action="store_true", help="also count the held-out problems")
    parser.add_argument("-k", default="", metavar="TEXT", help="problems whose name holds this")
    parser.add_argument("-j", type=int, default=min(os.cpu_count() or 1, 16), help="processes")
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="each shown result and its report"
    )
    options = parser.parse_args()
    names = [name for name in PROBLEMS if options.k in name]
    names = [name for name in names if options.held_out or not PROBLEMS[name].is_held_out]
    if not names:
        parser.error(f"no problem's name holds {options.k!r}")
    if options.j < 1:
        parser.error("-j must be at least 1")
    if options.cuda and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")

    devices = ("cpu", "cuda") if options.cuda else ("cpu",)
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(options.j, multiprocessing.get_context("spawn")) as pool:
        batches = pool.map(partial(examine, only=options.only, devices=devices), names)
        results = [r for batch in tqdm(batches, total=len(names), disable=None) for r in batch]

    print(f"{len(names)} problems, PyTorch {torch.__version__}")
    held_out = [each for each in results if PROBLEMS[each.problem].is_held_out]
    shown = [each for each in results if not PROBLEMS[each.problem].is_held_out]
    if right := [each for each in shown if each.right]:
        print_right(right)
    if wrong := [each for each in shown if not each.right]:
        print_wrong(wrong)
    print_shares(
        {
            "Forward": [each for each in results if not each.problem.startswith("backward")],
            "Backward": [each for each in results if each.problem.startswith("backward")],
            "All": results,
            "Held out": held_out,
        }
    )
    if options.json:
        options.json.write_text(json.dumps([asdict(each) for each in shown], indent=1))


if __name__ == "__main__":
    main()
