"""The seconds that `opspec.check` takes for small functions: python benchmarks/checks/latency.py"""

import statistics
import time

import torch
import torch.nn.functional as F

import opspec


def rms_norm(x, w):
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def draw(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def time_check(function, args, grad):
    """By the clock, and of the processor."""
    start = time.perf_counter(), time.process_time()
    assert opspec.check(function, function, args, grad=grad).ok
    return time.perf_counter() - start[0], time.process_time() - start[1]


def main():
    torch.manual_seed(0)
    functions = {
        "swiglu f32[8, 512]": (lambda a, b: F.silu(a) * b, draw((8, 512), (8, 512))),
        "softmax f32[8, 512]": (lambda x: x.softmax(-1), draw((8, 512))),
        "rms_norm bf16[8, 512]": (rms_norm, draw((8, 512), 512, dtype=torch.bfloat16)),
        "linear f32[64, 64]": (F.linear, draw((64, 64), (64, 64), 64)),
    }
    start = time.process_time()
    torch.export.export(torch.nn.ReLU(), (torch.ones(2),), strict=False).run_decompositions()
    print(f"PyTorch loads torch.export in {time.process_time() - start:.2f} s of CPU")
    first = time_check(torch.relu, draw(8), False)
    print("the first check, which imports opspec: {:.2f} s, {:.2f} s of CPU".format(*first))
    for name, (function, args) in functions.items():
        for grad in (False, True):
            times = [time_check(function, args, grad) for _ in range(3)]
            clock, processor = map(statistics.median, zip(*times, strict=True))
            print(f"{name:24} grad={grad!s:6} {clock:.2f} s, {processor:.2f} s of CPU")


if __name__ == "__main__":
    main()
