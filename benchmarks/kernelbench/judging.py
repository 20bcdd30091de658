"""One check of one problem, in a worker."""

import dataclasses
import signal
import time
import warnings

import torch
from shrinking import is_float, load_problem
from slips import choose_slip, passes_kernelbench, plant

import opspec


def start_worker(device):
    """The first check loads PyTorch's tracing, which should not count against a problem."""
    torch.backends.cudnn.allow_tf32 = False  # so that f32 is f32
    opspec.check(torch.relu, torch.relu, (torch.randn(4, device=device),))


class OutOfTime(BaseException):
    """Not an Exception, which `check` would take for the kernel's."""


def stop(*_):
    raise OutOfTime


def judge(path, mode, device, record):
    problem = dataclasses.replace(load_problem(path), device=device)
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


def run(task, seconds, device):
    path, mode = task
    record, start = {"problem": name_problem(path), "mode": mode}, time.process_time()
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with warnings.catch_warnings(action="ignore"):
            status, text = judge(path, mode, device, record)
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
