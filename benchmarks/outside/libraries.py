"""Runs a problem in PyTorch, in ONNX Runtime and in the right NumPy kernels."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from arithmetic import Arithmetic
from problem import Problem, listed
from tensors import DTYPES, Array
from torch.nn.attention import SDPBackend, sdpa_kernel

Inputs = Mapping[str, Array]
BACKENDS = {
    "cpu": ("MATH",),  # the default is the only other one
    "cuda": ("MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"),
}


class Kernel(NamedTuple):
    library: str
    way: str
    run: Callable[[Inputs], list[Array]]


class RefusedError(Exception):
    """The library has no kernel for this."""


def right_kernels(problem: Problem, devices: tuple[str, ...]) -> Iterator[Kernel]:
    for device in devices:
        yield from torch_kernels(problem, device)
    if (
        problem.onnx and problem.dtype != "bf16"
    ):  # ONNX Runtime does next to no bf16 arithmetic on the CPU
        yield Kernel("ONNX Runtime", "default", partial(in_onnx_runtime, problem))
    for way in ("plain", *problem.ways):
        yield Kernel("NumPy", way, partial(problem.in_numpy, Arithmetic(problem.dtype, way)))


def torch_kernels(problem: Problem, device: str) -> Iterator[Kernel]:
    library = f"PyTorch {device}"
    for way, function in {"default": problem.torch, **problem.other_torch}.items():
        yield Kernel(library, way, partial(in_torch, function, device, nullcontext))
    if problem.multiplies_matrices and problem.dtype == "f32" and device == "cuda":
        yield Kernel(library, "TF32", partial(in_torch, problem.torch, device, tf32))
    for backend in BACKENDS[device] if problem.attends else ():
        chosen = partial(sdpa_kernel, getattr(SDPBackend, backend))
        yield Kernel(library, backend.lower(), partial(in_torch, problem.torch, device, chosen))


@contextmanager
def tf32() -> Iterator[None]:
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def in_torch(
    function: Callable[..., Any],
    device: str,
    settings: Callable[[], AbstractContextManager[Any]],
    inputs: Inputs,
) -> list[Array]:
    tensors = [to_torch(x).to(device) for x in inputs.values()]
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad(), settings():
            results = function(*tensors)
    except RuntimeError as error:
        raise RefusedError(error) from error
    return [from_torch(each.cpu().contiguous()) for each in listed(results)]


def to_torch(x: Array) -> torch.Tensor:
    if x.dtype == DTYPES["bf16"]:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def from_torch(x: torch.Tensor) -> Array:
    if x.dtype == torch.bfloat16:
        return x.view(torch.int16).numpy().view(DTYPES["bf16"])
    return x.numpy()


def in_onnx_runtime(problem: Problem, inputs: Inputs) -> list[Array]:
    try:
        import onnxruntime
        from onnx import helper, parser
    except ImportError as error:
        raise RefusedError(error) from error

    graph = helper.make_graph(
        [parser.parse_node(line) for line in problem.onnx.strip().splitlines()],
        "problem",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in problem.outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        return session.run(None, dict(inputs))
    except Exception as error:  # its errors have no base of their own
        raise RefusedError(error) from error
