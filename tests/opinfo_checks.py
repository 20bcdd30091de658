"""Judges PyTorch's results for its own OpInfo samples by our reference of the traced op.

It imports PyTorch, so the tests run it in a process of its own.
"""

import random
import warnings
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from opspec.errors import SpecError
from opspec.frontends.torch import walking
from opspec.frontends.torch.tensors import to_array, to_tensor
from opspec.frontends.torch.tracing import trace_program
from opspec.frontends.traced import Output
from opspec.verdict.comparison import compare
from opspec.verdict.oracle import Oracle

# The results of these are whatever the memory held, and the last runs only on a GPU.
LEFT_OUT = ("empty", "new_empty", "resize_", "resize_as_", "jiterator")
OPS = {
    ".".join(filter(None, [op.name, op.variant_test_name])): op
    for op in op_db
    if not op.name.startswith(LEFT_OUT) and op.supported_dtypes("cpu")
}
# As `check` has them, at most.
LIBERTIES_OF_16_BITS = frozenset({"excess_precision", "narrow", "narrow_sums", "flush"})
_BATCH = 40  # samples that are traced as one function, since most of a trace's cost is fixed
_PATIENCE = 4  # after so many refusals and nothing else, a refused batch is not split


@dataclass
class Tally:
    op: str
    agreed: int = 0
    unchecked: int = 0  # of those that agreed, how many have an element that may be anything
    differences: list = field(default_factory=list)
    refusals: list = field(default_factory=list)
    entries: set = field(default_factory=set)  # of the table, which an agreeing sample went through


def check_op(name, dtype="float64", most=None, grad=False, whole=False):
    """With `whole`, the floats are rounded, so that they tie and fall on kinks."""
    op, dtype, tally = OPS[name], getattr(torch, dtype), Tally(name)
    is_differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    if dtype not in op.supported_dtypes("cpu") or (grad and not is_differentiable):
        return tally
    with warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)
        samples = [
            (each.input, each.args, each.kwargs)
            for each in op.sample_inputs("cpu", dtype, requires_grad=grad)
        ]
        random.Random(name).shuffle(samples)
        samples = [_copy(each, whole) for each in samples[:most]]
        samples = [each for each in samples if _runs(op, each, grad)]
        for start in range(0, len(samples), _BATCH):
            _check_batch(op, samples[start : start + _BATCH], grad, tally)
    return tally


def _copy(sample, whole=False):
    """Dense tensors get leaves of their own, with the strides that they had."""

    def copy(x):
        if x.layout != torch.strided:
            return x
        y = x.detach().clone()
        y = y.round() if whole and x.is_floating_point() else y
        return y.requires_grad_(x.requires_grad)

    return pytree.tree_map_only(torch.Tensor, copy, sample)


def _call(op, samples):
    # Those that seed the generator first cannot be traced, and compute the same without.
    with mock.patch("torch.testing._internal.common_methods_invocations.wrapper_set_seed", _apply):
        return [op(first, *args, **kwargs) for first, args, kwargs in samples]


def _apply(function, *args, **kwargs):
    return function(*args, **kwargs)


def _runs(op, sample, grad):
    try:
        results = pytree.tree_leaves(_call(op, [_copy(sample)]))
    except (RuntimeError, ValueError):
        return False
    tensors = [y for y in results if isinstance(y, torch.Tensor)]
    return any(y.requires_grad or not grad for y in tensors)


def _check_batch(op, samples, grad, tally):
    try:
        with mock.patch.object(walking, "translate_call", wraps=walking.translate_call) as spy:
            traced = trace_program(lambda samples: _call(op, samples), (samples,), grad=grad)
    except SpecError as error:
        is_hopeless = len(tally.refusals) >= _PATIENCE and not tally.agreed
        if len(samples) == 1 or is_hopeless:
            tally.refusals += [error.message] * len(samples)
        else:
            for half in (samples[: len(samples) // 2], samples[len(samples) // 2 :]):
                _check_batch(op, half, grad, tally)
        return
    wrong, unchecked = _compare(traced, _run(op, traced, samples))
    tally.agreed += len(samples) - len(wrong)
    tally.unchecked += len(unchecked - wrong.keys())
    tally.differences += [f"{_describe(samples[n])}: {why}" for n, why in wrong.items()]
    if len(wrong) < len(samples):
        tally.entries |= {each.args[0] for each in spy.call_args_list}


def _run(op, traced, samples):
    """PyTorch's value of each of the program's outputs, and the number of its sample."""
    samples = _copy(samples)
    given = [(n, x) for n, each in enumerate(samples) for x in pytree.tree_leaves(each)]
    made = [(n, y) for n, each in enumerate(_call(op, samples)) for y in pytree.tree_leaves(each)]
    got = {
        output.name: pair
        for output, pair in zip(traced.results, made, strict=True)
        if isinstance(output, Output)
    }
    for name, cotangent in traced.cotangents.items():
        if (y := got[name][1]).requires_grad:
            y.backward(to_tensor(traced.program.inputs[cotangent]), retain_graph=True)
    for place, slot in traced.arguments.items():
        n, x = given[place]
        if slot.update:
            got[slot.update] = n, x
        if slot.gradient:
            got[slot.gradient] = n, torch.zeros_like(x) if x.grad is None else x.grad.to_dense()
    return got


def _compare(traced, got):
    is_narrow = any(y.is_floating_point() and y.element_size() == 2 for _, y in got.values())
    criteria = Oracle(traced.program).get_criteria(
        LIBERTIES_OF_16_BITS if is_narrow else frozenset()
    )
    wrong, unchecked = {}, set()
    for expected in criteria.expectations:
        n, y = got[expected.name]
        y = to_array(y.clone())  # autograd's zeros may have no memory
        if (y.shape, y.dtype) != (expected.value.shape, expected.dtype.numpy):
            wrong[n] = f"{expected.name} is {y.dtype}{list(y.shape)}, not {expected.type}"
        elif not (comparison := compare(expected, y)).ok:
            at = np.unravel_index(comparison.usage.argmax(), y.shape)
            wrong[n] = f"{expected.name}{[*map(int, at)]} is {y[at]}, not {expected.value[at]}"
        elif y.size and np.isinf(expected.allowed).any():
            unchecked.add(n)
    return wrong, unchecked


def _describe(sample):
    return str(pytree.tree_map_only(torch.Tensor, lambda x: f"T{list(x.shape)}", sample))[:200]
