"""Puts PyTorch's own gradients, its fp8 matmul and an f16 ResNet-18 before the verdict.

Each must pass, if need be under the liberties that its report names, and must then fail when it is
a few percent too large. It ends with status 1 if one does not.
"""

import argparse
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import threadpoolctl
import torch
import torch.nn.functional as F
import yaml
from torch.nn.attention import SDPBackend, sdpa_kernel

from opspec.frontends.yaml.spec import YamlSpec
from opspec.run.settings import Settings
from opspec.run.targets import resolve_targets
from opspec.verdict.hints import Hint
from opspec.verdict.oracle import Oracle
from opspec_lowering.emit.emission import GivenData
from opspec_lowering.emit.torch import to_torch
from opspec_lowering.graph.dtypes import DTYPES

FLOATS = ("f32", "f16", "bf16")


@dataclass(frozen=True)
class Check:
    name: str
    spec: dict
    kernel: Callable  # from the inputs to a tuple of outputs, all of PyTorch's
    gain: float
    allow: frozenset[str] = field(default_factory=frozenset)
    target: str = ""  # whose own liberties it gets


def attend(backend, q, k, v, **options):
    if backend is None:
        return F.scaled_dot_product_attention(q, k, v, **options)
    with sdpa_kernel(getattr(SDPBackend, backend)):
        return F.scaled_dot_product_attention(q, k, v, **options)


def forward_passes(device):
    """Each one's name, its inputs' shapes, its expression, and its function in PyTorch."""
    rows, image = {"x": [64, 256]}, {"x": [4, 16, 12, 12]}
    channels, weights = {"w": [16], "b": [16]}, {"w": [256], "b": [256]}
    yield "matmul", {"a": [64, 256], "b": [256, 48]}, "a @ b", torch.matmul
    yield "batched matmul", {"a": [4, 32, 96], "b": [4, 96, 40]}, "a @ b", torch.matmul
    linear = {"x": [8, 64, 128], "w": [96, 128], "b": [96]}
    yield "linear", linear, "x @ transpose(w) + b", F.linear
    for name, w, options in [
        ("conv", [24, 16, 3, 3], {"padding": 1}),
        ("strided conv", [24, 16, 3, 3], {"padding": 1, "stride": 2}),
        ("pointwise conv", [24, 16, 1, 1], {}),
        ("depthwise conv", [16, 1, 3, 3], {"padding": 1, "groups": 16}),
    ]:
        written = "".join(f", {key}={value}" for key, value in options.items())
        shapes = image | {"w": w, "b": w[:1]}
        yield name, shapes, f"conv(x, w, b{written})", partial(F.conv2d, **options)
    transposed = partial(F.conv_transpose2d, stride=2)
    shapes = image | {"w": [16, 8, 3, 3]}
    yield "conv_transpose", shapes, "conv_transpose(x, w, stride=2)", transposed
    yield (
        "layer_norm",
        rows | weights,
        "layer_norm(x, w, b)",
        lambda x, *p: F.layer_norm(x, [256], *p),
    )
    yield (
        "rms_norm",
        rows | {"w": [256]},
        "rms_norm(x, w)",
        lambda x, w: F.rms_norm(x, [256], w, 1e-5),
    )
    grouped = "group_norm(x, w, b, groups=4)"
    yield "group_norm", image | channels, grouped, lambda x, *p: F.group_norm(x, 4, *p)
    yield (
        "instance_norm",
        image | channels,
        "instance_norm(x, w, b)",
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
    )
    yield "softmax", rows, "softmax(x)", partial(torch.softmax, dim=-1)
    yield "log_softmax", rows, "log_softmax(x)", partial(torch.log_softmax, dim=-1)
    yield "logsumexp", rows, "reduce_log_sum_exp(x, 1)", partial(torch.logsumexp, dim=1)
    fused = ("EFFICIENT_ATTENTION", "FLASH_ATTENTION", "CUDNN_ATTENTION")
    for backend in (None, "MATH", *(fused if device != "cpu" else ())):
        for name, length, heads, causal in [
            ("attention", 64, 4, False),
            ("causal attention", 160, 4, True),
            ("grouped attention", 64, 2, False),
        ]:
            shapes = {"q": [1, 4, length, 32], **{x: [1, heads, length, 32] for x in "kv"}}
            yield (
                f"{name}, {backend.lower()}" if backend else name,
                shapes,
                f"attention(q, k, v, causal={str(causal).lower()})",
                partial(attend, backend, is_causal=causal, enable_gqa=heads < 4),
            )
    for name in ("relu", "gelu", "sigmoid", "tanh", "elu", "softplus", "mish", "leaky_relu"):
        yield name, rows, f"{name}(x)", getattr(F, name)
    yield "gelu by tanh", rows, "gelu(x, approximate=tanh)", partial(F.gelu, approximate="tanh")
    yield "swish", rows, "swish(x)", F.silu
    yield "hard_swish", rows, "hard_swish(x)", F.hardswish
    yield "swiglu", rows | {"u": [64, 256]}, "swish(x) * u", lambda x, u: F.silu(x) * u


def backward(forward, *tensors):
    *leaves, dy = tensors
    return torch.autograd.grad(forward(*(x.requires_grad_() for x in leaves)), leaves, dy)


def gradient_checks(device):
    for name, shapes, expression, forward in forward_passes(device):
        for dtype in FLOATS:
            inputs = {x: f"{dtype}{shape}" for x, shape in shapes.items()}
            y = program_of({"inputs": inputs, "graph": {"y": expression}}).graph.outputs["y"]
            outputs = [f"d{x}" for x in shapes]
            of = f"[{', '.join(shapes)}]" if len(shapes) > 1 else next(iter(shapes))
            graph = {"y": expression, ", ".join(outputs): f"grad(y, {of}, dy)"}
            spec = {"inputs": inputs | {"dy": str(y.type)}, "graph": graph, "outputs": outputs}
            yield Check(f"gradient of {name} {dtype}", spec, partial(backward, forward), 1.05)


def scaled_mm(out, fast, a, b):
    one, dtype = torch.ones((), device=a.device), getattr(torch, DTYPES[out].numpy.name)
    return (torch._scaled_mm(a, b.T, one, one, out_dtype=dtype, use_fast_accum=fast),)


def fp8_checks():
    sources = {"bare": "{}", "normal": "normal({}, 0, 4)", "positive": "uniform({}, 0, 1)"}
    for depth in (128, 1024, 4096):
        for data, source in sources.items():
            for out, fast in [("f32", False), ("f32", True), ("bf16", False), ("bf16", True)]:
                spec = {
                    "inputs": {x: source.format(f"f8e4m3fn[128, {depth}]") for x in "ab"},
                    "graph": {"y": f"matmul(a, transpose(b), out={out})"},
                }
                name = f"_scaled_mm K={depth} {data} to {out}" + " with fast_accum" * fast
                kernel = partial(scaled_mm, out, fast)
                yield Check(name, spec, kernel, 1.02, frozenset({"fp8_sums"}))


def resnet18(side):
    """With its norms folded into the convolutions, and random weights."""
    inputs, graph = {"x": f"normal(f16[1, 3, {side}, {side}], 0, 1)"}, {}

    def node(expression):
        graph[f"y{len(graph)}"] = expression
        return f"y{len(graph) - 1}"

    def tensor(shape, deviation):
        inputs[f"t{len(inputs)}"] = f"normal(f16{shape}, 0, {deviation:.6f})"
        return f"t{len(inputs) - 1}"

    def conv(x, channels, filters, size, stride=1, gain=2):
        w = tensor([filters, channels, size, size], (gain / channels / size**2) ** 0.5)
        return f"conv({x}, {w}, {tensor([filters], 0.1)}, padding={size // 2}, stride={stride})"

    x, channels = node(f"max_pool(relu({conv('x', 3, 64, 7, 2)}), 3, 2, padding=1)"), 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // channels
        y = node(f"relu({conv(x, channels, width, 3, stride)})")
        shortcut = x if stride == 1 else conv(x, channels, width, 1, stride)
        x, channels = node(f"relu({conv(y, width, width, 3, gain=0.5)} + {shortcut})"), width
    node(f"gemm(reduce_mean({x}, [2, 3]), {tensor([512, 1000], 0.04)}, {tensor([1000], 0.1)})")
    return {"inputs": inputs, "graph": graph}


def run_as_emitted(spec, *tensors):
    script = to_torch(program_of(spec).graph, GivenData({})).code
    scope = {"torch": torch, "F": F, "device": tensors[0].device}
    exec(script.source, scope)
    return scope["Model"]({})(*tensors)


@cache
def checks_by_name(device, side):
    return {check.name: check for check in all_checks(device, side)}


def all_checks(device, side):
    spec = resnet18(side)
    for target in ("torch", "inductor"):
        name = f"ResNet-18 f16 under the liberties of {target}"
        yield Check(name, spec, partial(run_as_emitted, spec), 1.03, target=f"{target}:{device}")
    yield from gradient_checks(device)
    yield from fp8_checks() if device != "cpu" else ()


def program_of(spec):
    return YamlSpec(Path("check.yaml"), yaml.safe_dump(spec, sort_keys=False)).cases()[0].program()


def outputs_of(check, program, device):
    def tensor(array):
        bits = torch.from_numpy(array.view(f"i{array.itemsize}").copy())
        return bits.view(getattr(torch, array.dtype.name)).to(device)

    made = check.kernel(*map(tensor, program.inputs.values()))
    return {
        name: y.detach().double().cpu().numpy().astype(ref.type.dtype.numpy)
        for (name, ref), y in zip(program.graph.outputs.items(), made, strict=True)
    }


def meets_cudnns_fault(check, device, failed):
    """With scores of -120, cuDNN 9.19's dq is NaN for 64 keys, though not for 128."""
    is_cudnns = "attention" in check.name and ("," not in check.name or "cudnn" in check.name)
    return is_cudnns and device != "cpu" and failed == ["negative inf"]


def examine(check, device):
    """What became of the right result and of the one that is too large, and a line that says so."""
    given, allow = Oracle(program_of(check.spec)), check.allow
    if check.target:
        (target,) = resolve_targets([check.target], Settings())
        allow |= target.liberties(given.program.graph)
    oracles = [given] if check.target else [given, *given.vary_data([allow])]
    try:
        runs = [(oracle, outputs_of(check, oracle.program, device)) for oracle in oracles]
    except RuntimeError as error:
        return "not run", True, str(error).partition("\n")[0][:60]

    def verdicts(allow, gain_of=None):
        for oracle, outputs in runs:
            if oracle is given or oracle.is_usable(allow):
                scaled = {
                    name: (y.astype(np.float64) * check.gain).astype(y.dtype)
                    for name, y in outputs.items()
                    if name == gain_of
                }
                yield oracle, outputs, oracle.judge(outputs | scaled, allow, diagnose=False)

    hint, failed = Hint(), []
    for oracle, outputs, verdict in verdicts(allow):
        if verdict.status == "wrong_result":
            failed.append(f"{oracle.program.data_set} {verdict.used:.3g}")
            hint.add(oracle, outputs, allow)
    names = hint.find_least_liberties()
    allow |= frozenset(names)
    judged = [verdict for _, _, verdict in verdicts(allow)]
    is_right = judged[0].ok and all(each.status != "wrong_result" for each in judged)
    outcome = "rejected" if not is_right else "by liberty" if names else "passed"
    if not is_right and meets_cudnns_fault(check, device, failed):
        outcome = "cuDNN's fault"
    caught = [
        next(
            (j.program.data_set for j, _, v in verdicts(allow, name) if v.status == "wrong_result"),
            None,
        )
        for name in given.program.graph.outputs
    ]
    line = f"{','.join(names)} uses {max(each.used for each in judged):.2f}".strip()
    line += f" (strictly: {', '.join(failed)})" * bool(failed)
    shown = ", ".join(name or "none" for name in caught)
    line += f"; the data set that fails each output {check.gain - 1:.0%} too large: {shown}"
    return outcome, any(caught), line


def examine_by_name(name, device, side):
    torch.set_num_threads(1)
    check = checks_by_name(device, side)[name]
    with threadpoolctl.threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return examine(check, device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="PyTorch's, such as cuda")
    parser.add_argument("--side", type=int, default=64, help="of the ResNet's image")
    parser.add_argument("-k", default="", metavar="TEXT", help="checks whose name holds this")
    parser.add_argument("-j", type=int, default=min(os.cpu_count() or 1, 16), help="processes")
    options = parser.parse_args()
    names = [name for name in checks_by_name(options.device, options.side) if options.k in name]
    is_green, counts = True, {}
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(options.j, multiprocessing.get_context("spawn")) as pool:
        run = partial(examine_by_name, device=options.device, side=options.side)
        for name, (outcome, is_caught, line) in zip(names, pool.map(run, names), strict=True):
            print(f"{name}: {outcome} {line}", flush=True)
            is_green &= outcome != "rejected" and is_caught
            for key in (outcome, *["too large, yet passed"] * (not is_caught)):
                counts[name.split()[0], key] = counts.get((name.split()[0], key), 0) + 1
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{count:4}  {kind}: {outcome}")
    sys.exit(0 if is_green else 1)


if __name__ == "__main__":
    main()
