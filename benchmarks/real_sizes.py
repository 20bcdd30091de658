"""Times a verdict at real sizes against the same kernel in float64 PyTorch and `allclose`.

The verdict is `case.check` with one data set. Each kernel has a process of its own, so that its
peak memory is its own. Exits with 1 if a right result fails or a wrong element passes.
"""

import argparse
import math
import multiprocessing
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import torch
import torch.nn.functional as F

import opspec
from opspec.base.threads import count_cores
from opspec.harness.arrays import to_numpy

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


@dataclass(frozen=True)
class Kernel:
    function: Callable
    dtype: str
    shapes: dict  # of each input; a str among its extents is the number of rows, which may grow
    graph: str = ""  # if there is none, the function is traced


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def normalise(x, w):
    wide = x if x.dtype == torch.float64 else x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def attend(q, k, v):
    return (q @ k.mT / 128**0.5).softmax(-1) @ v


def attend_in_window(q, k, v):
    places = torch.arange(q.shape[-2], device=q.device)
    behind = places[:, None] - places
    return F.scaled_dot_product_attention(q, k, v, (behind >= 0) & (behind < 512), enable_gqa=True)


@cache
def build_llama(dtype: torch.dtype, device: torch.device) -> torch.nn.Module:
    """Of 6 layers and 5.3 million weights. Needs transformers."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 1024, "hidden_size": 256, "intermediate_size": 704}
    config = LlamaConfig(**sizes, num_hidden_layers=6, num_attention_heads=4, use_cache=False)
    return LlamaForCausalLM(config).eval().requires_grad_(False).to(device, dtype)


def run_llama(x):
    """It is given the embeddings of its tokens, so that their dtype can choose the model's."""
    return build_llama(x.dtype, x.device)(inputs_embeds=x).logits


HEADS = dict.fromkeys("qkv", (1, "8", 2048, 128))
GATED = dict.fromkeys("gu", ("2048", 14336))
TABLE = {
    "matmul": Kernel(torch.matmul, "bf16", {"a": ("4096", 4096), "b": (4096, 4096)}, "a @ b"),
    "convolution": Kernel(
        lambda x, w: F.conv2d(x, w, padding=1),
        "f16",
        {"x": ("32", 64, 56, 56), "w": (64, 64, 3, 3)},
        "conv(x, w, padding=1)",
    ),
    "swiglu": Kernel(lambda g, u: F.silu(g) * u, "bf16", GATED, "swish(g) * u"),
    "rms_norm": Kernel(
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        "bf16",
        {"x": ("8192", 4096), "w": (4096,)},
        "rms_norm(x, w, epsilon=1e-6)",
    ),
    "softmax": Kernel(lambda x: x.softmax(-1), "f32", {"x": ("256", 128256)}, "softmax(x)"),
    "attention": Kernel(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        "bf16",
        HEADS,
        "attention(q, k, v, causal=true)",
    ),
    "llama": Kernel(run_llama, "f32", {"x": ("1", 32, 256)}),
}
OTHERS = {
    "layer_norm": Kernel(
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        "bf16",
        {"x": ("8192", 4096), "w": (4096,), "b": (4096,)},
    ),
    "written_rms_norm": Kernel(normalise, "bf16", {"x": (4, "2048", 4096), "w": (4096,)}),
    "group_norm": Kernel(
        lambda x, w, b: F.group_norm(x, 32, w, b),
        "f16",
        {"x": ("8", 320, 64, 64), "w": (320,), "b": (320,)},
    ),
    "geglu": Kernel(lambda g, u: F.gelu(g) * u, "bf16", GATED),
    "rope": Kernel(
        rotate, "bf16", {"x": ("4", 32, 2048, 128), "cos": (2048, 128), "sin": (2048, 128)}
    ),
    "log_softmax": Kernel(lambda x: x.log_softmax(-1), "f32", {"x": ("256", 128256)}),
    "cross_entropy": Kernel(
        lambda x: F.cross_entropy(x, torch.arange(len(x), device=x.device)),
        "f32",
        {"x": ("256", 128256)},
    ),
    "batched_matmul": Kernel(torch.matmul, "f16", dict.fromkeys("ab", ("64", 512, 512))),
    "head": Kernel(F.linear, "bf16", {"x": ("32", 2048), "w": (128256, 2048)}),
    "depthwise": Kernel(
        lambda x, w: F.conv2d(x, w, padding=3, groups=96),
        "f32",
        {"x": ("8", 96, 56, 56), "w": (96, 1, 7, 7)},
    ),
    "pooling": Kernel(lambda x: F.avg_pool2d(x, 3, 2, 1), "f16", {"x": ("32", 64, 112, 112)}),
    "grouped_attention": Kernel(
        attend_in_window, "f16", HEADS | dict.fromkeys("kv", (1, "2", 2048, 128))
    ),
    "written_attention": Kernel(
        lambda q, k, v: (q @ k.mT / 128**0.5).softmax(-1) @ v, "f32", HEADS
    ),
}


def make_case(kernel: Kernel, growth: float) -> tuple[opspec.Case, list[torch.Tensor]]:
    shapes = {
        name: [max(round(int(n) * growth), 1) if isinstance(n, str) else n for n in shape]
        for name, shape in kernel.shapes.items()
    }
    if not kernel.graph:
        torch.manual_seed(0)
        inputs = [torch.empty(s, dtype=DTYPES[kernel.dtype]).normal_() for s in shapes.values()]
        if kernel.function is run_llama:
            run_llama(*inputs)  # a model cannot be built during a trace
        return opspec.trace(kernel.function, inputs), inputs
    lines = [f"  {name}: normal({kernel.dtype}{shape})" for name, shape in shapes.items()]
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "kernel.yaml")
        spec.write_text("\n".join(["inputs:", *lines, "graph:", f"  y: {kernel.graph}"]))
        (case,) = opspec.load(spec).cases()
        arrays = case._program.inputs.values()  # `inputs` would copy them
    codes = (torch.from_numpy(x.view(f"i{x.itemsize}")) for x in arrays)
    return case, [x.view(DTYPES[kernel.dtype]) for x in codes]


def run_kernel(kernel: Kernel, inputs: list[torch.Tensor], device: str) -> torch.Tensor:
    """A CPU may take minutes for a 16-bit product, so there it is in f32 and then rounded."""
    is_product = kernel.function in (torch.matmul, F.linear) or "q" in kernel.shapes
    if device == "cpu" and (is_product or kernel.dtype == "f16"):
        return kernel.function(*(x.float() for x in inputs)).to(inputs[0].dtype)
    return kernel.function(*(x.to(device) for x in inputs)).cpu()


def measure(work: Callable, clock: Callable[[], float]) -> tuple[object, float, int]:
    """Gives what the work returns, its seconds, and the most memory that it added."""
    process, done, peaks = psutil.Process(), threading.Event(), []

    def watch() -> None:
        while not done.wait(0.01):
            peaks.append(process.memory_info().rss)

    before, watcher = process.memory_info().rss, threading.Thread(target=watch)
    watcher.start()
    start = clock()
    try:
        result = work()
        seconds = clock() - start
    finally:
        done.set()
        watcher.join()
    return result, seconds, max([before, *peaks]) - before


def check_afresh(case: opspec.Case, y: torch.Tensor, allow: tuple) -> opspec.Verdict:
    case._oracle = case._oracle.copy_without_criteria()
    (name,) = case._program.graph.outputs
    return case.check({name: y}, allow)


def misses_wrong_elements(case: opspec.Case, y: torch.Tensor, allow: tuple) -> bool:
    """Moves the first, the last and two other elements in turn, by about half the RMS."""
    flat, rms = y.view(-1), y.view(-1)[:: y.numel() // 4096 + 1].double().square().mean().sqrt()
    (name,) = case._program.graph.outputs
    for place in (0, y.numel() - 1, *np.random.default_rng(0).integers(y.numel(), size=2)):
        right = flat[place].clone()
        flat[place] = right + (rms / 2 + right.abs() / 10)
        verdict = case._oracle.judge({name: to_numpy(y)}, frozenset(allow), diagnose=False)
        flat[place] = right
        if [each.count for each in verdict.findings] != [1]:
            return True
    return False


def time_kernel(name: str, growth: float, is_compared: bool, options: argparse.Namespace) -> dict:
    kernel, clock = (TABLE | OTHERS)[name], time.process_time if options.cpu else time.perf_counter
    case, inputs = make_case(kernel, growth * options.share)
    y = run_kernel(kernel, inputs, options.device).contiguous()
    allow = tuple(options.allow)

    def compare_in_float64() -> bool:
        return torch.allclose(
            y.double(), kernel.function(*(x.double() for x in inputs)), 1e-2, 1e-2
        )

    ours, theirs = [], []
    for _ in range(options.repeats):
        ours.append(measure(lambda: check_afresh(case, y, allow), clock))
        theirs += [measure(compare_in_float64, clock)[1]] if is_compared else []
    verdict, _, memory = ours[0]  # later rounds may find memory that was freed and kept
    found = {"seconds": min(each[1] for each in ours), "memory": memory, "is_right": verdict.ok}
    if not verdict.ok:
        print(f"{name}: {verdict}", file=sys.stderr)
    elif is_compared and options.faults and misses_wrong_elements(case, y, allow):
        print(f"{name}: a wrong element was not reported as the only one", file=sys.stderr)
        found["is_right"] = False
    return found | {"float64": min(theirs, default=math.nan), "used": verdict.used}


def time_apart(*arguments) -> dict:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(time_kernel, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("kernels", nargs="*", metavar="KERNEL", help=f"others, or of: {', '.join(TABLE | OTHERS)}")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="computes the judged outputs")
    add("--faults", action="store_true", help="plant single wrong elements, as cuda always does")
    add("--growth", type=int, default=10, help="also with so many times the rows; 1 for not")
    add("--repeats", type=int, default=2, help="the best of these counts")
    add("--share", type=float, default=1.0, help="of the rows, for a quick look")
    add("--cpu", action="store_true", help="count CPU time, on a busy machine")
    add("--allow", action="append", default=[], metavar="LIBERTY")
    options = parser.parse_args()
    options.faults |= options.device == "cuda"
    names = [
        n for each in options.kernels or TABLE for n in (OTHERS if each == "others" else [each])
    ]
    if unknown := set(names) - {*TABLE, *OTHERS}:
        parser.error(f"there is no kernel {', '.join(unknown)}")
    print(f"{count_cores()} cores, PyTorch {torch.__version__}, outputs from {options.device}")
    larger = f" | Time at {options.growth}x the rows | Memory then" * (options.growth > 1)
    heading = f"| Kernel | Verdict | float64 | Ratio | Tolerance used | Memory{larger} |"
    print(heading, "|---" * (heading.count("|") - 1) + "|", sep="\n")
    is_right = True
    for name in names:
        own = time_apart(name, 1, True, options)
        ratio, is_right = own["seconds"] / own["float64"], is_right and own["is_right"]
        cells = [name, f"{own['seconds']:.2f} s", f"{own['float64']:.2f} s", f"{ratio:.2f}x"]
        cells += [f"{own['used']:.2f}", f"{own['memory'] >> 20} MiB"]
        if options.growth > 1:
            grown = time_apart(name, options.growth, False, options)
            cells += [f"{grown['seconds'] / own['seconds']:.1f}x", f"{grown['memory'] >> 20} MiB"]
            is_right &= grown["is_right"]
        print(f"| {' | '.join(cells)} |", flush=True)
    if options.faults and is_right:
        print("Each passes, and fails with one wrong element at each of four places")
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
