"""Breaks a compiler's runtime from below, as `SABOTAGE=SYSTEM HOW` in the environment says.

The tests install it as sitecustomize, so that it is at work in every worker.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

SYSTEM, _, HOW = os.environ.get("SABOTAGE", "").partition(" ")
_last = []


def strike(first_input, output):
    """Takes both as writable bytes, after a call that was right."""
    if HOW == "exception":
        raise RuntimeError("sabotaged")
    if HOW == "exit":
        os._exit(0)
    if HOW == "write":
        first_input[:] = ~first_input
    elif HOW == "last":
        _last.append(output.copy())
        output[:] = np.resize(_last[-2:][0], output.shape)
    elif HOW in ("zeros", "nan"):
        output[:] = 0 if HOW == "zeros" else 0xFF


def bytes_of(array):
    return array.reshape(-1).view(np.uint8)


def break_iree():
    import iree.runtime as rt

    real, find, devices = rt.VmContext, rt.get_device, []
    rt.get_device = lambda uri: devices.append(find(uri)) or devices[-1]

    def copy(source, target):
        semaphore = devices[0].create_semaphore(0)
        before, after = (rt.HalFence.create_at(semaphore, value) for value in (0, 1))
        devices[0].queue_copy(source, target, before, after)
        after.wait()

    def stage(view):
        staging = devices[0].allocator.allocate_buffer(
            memory_type=int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE),
            allowed_usage=int(rt.BufferUsage.TRANSFER | rt.BufferUsage.MAPPING_SCOPED),
            allocation_size=view.get_buffer().byte_length(),
        )
        copy(view.get_buffer(), staging)
        return staging

    class Context:
        def __init__(self, *arguments):
            self.context = real(*arguments)

        def invoke(self, function, given, results):
            self.context.invoke(function, given, results)
            if function.name.startswith("cases_"):
                given, results = given.get_as_list(1), given.get_as_list(2)
            elif function.name != "main" and not function.name.startswith("case_"):
                return
            views = [each.get_as_object(0, rt.HalBufferView) for each in (given, results)]
            staged = list(map(stage, views))
            pairs = list(zip(staged, views, strict=True))
            strike(*(s.map().asarray([v.byte_length], np.dtype(np.uint8)) for s, v in pairs))
            for staging, view in pairs:
                copy(staging, view.get_buffer())

    rt.VmContext = Context


def break_onnxruntime():
    from onnxruntime import InferenceSession

    real = InferenceSession.run

    def run(session, names, feed):
        outputs = real(session, names, feed)
        strike(bytes_of(next(iter(feed.values()))), bytes_of(outputs[0]))
        return outputs

    InferenceSession.run = run


def break_torch():
    import torch

    real = torch.nn.Module.__call__

    def call(module, *arguments):
        outputs = real(module, *arguments)
        strike(bytes_of(arguments[0].numpy()), bytes_of(outputs[0].numpy()))
        return outputs

    torch.nn.Module.__call__ = call


def break_inductor():
    from torch._inductor.output_code import CompiledFxGraph

    real = CompiledFxGraph.__call__

    def call(graph, arguments):
        first = arguments[0]
        outputs = real(graph, arguments)
        strike(bytes_of(first.numpy()), bytes_of(outputs[0].numpy()))
        return outputs

    CompiledFxGraph.__call__ = call


def break_stock_tool(tool, arguments):
    """In place of iree-run-module, whose last output is an input that was read back."""
    if HOW in ("exit", "exception"):
        sys.exit(0 if HOW == "exit" else "sabotaged")
    status = subprocess.call([tool, *arguments])
    if files := [Path(w.partition("@")[2]) for w in arguments if w.startswith("--output=@")]:
        kept = Path("last.bin")
        _last.extend([np.fromfile(kept, np.uint8)] if kept.exists() else [])
        first_input, output = (np.fromfile(each, np.uint8) for each in (files[-1], files[0]))
        output.tofile(kept)
        strike(first_input, output)
        first_input.tofile(files[-1])
        output.tofile(files[0])
    sys.exit(status)


if __name__ == "__main__":
    break_stock_tool(sys.argv[1], sys.argv[2:])
elif sys.orig_argv[-1].endswith("serving.py") and f"break_{SYSTEM}" in globals():
    globals()[f"break_{SYSTEM}"]()
