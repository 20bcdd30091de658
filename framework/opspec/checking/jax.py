"""A kernel and its reference in JAX."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from opspec.checking.pair import Caller, Pair
from opspec.frontends.jax.calls import FlatCall, is_array, label_results
from opspec.frontends.jax.tracing import trace_program
from opspec.frontends.traced import Output, Traced
from opspec.harness.arguments import GuardedArguments, Layout
from opspec.harness.calls import WrongReturn


@contextlib.contextmanager
def open_pair(
    kernel: Any, reference: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, grad: bool
) -> Iterator[Pair]:
    traced, call = trace_program(reference, args, kwargs, grad), FlatCall(args, kwargs or {})
    yield Pair("JAX", traced, _JaxCaller(kernel, traced, call), _JaxCaller(reference, traced, call))


class _JaxCaller(Caller):
    libraries = jax.__path__

    def __init__(self, function: Any, traced: Traced, call: FlatCall) -> None:
        super().__init__(function, traced)
        self._call, inputs = call, traced.program.graph.inputs
        self.arguments = GuardedArguments({x.name: Layout.dense(x.type, x, None) for x in inputs})

    def _run(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        traced, call = self._traced, self._call
        arrays = [_put_like(call.arrays[n], tensors[s.name]) for n, s in traced.arguments.items()]
        cotangents = [jax.numpy.array(tensors[name]) for name in traced.cotangents.values()]
        made = call.apply(self._function, arrays, cotangents, self._select)
        return dict(zip(traced.program.graph.outputs, map(np.asarray, made), strict=True))

    def _select(self, result: Any) -> list[Any]:
        """Its arrays, in the reference's order. Any sequence does for another."""
        leaves, traced = label_results(result), self._traced
        if leaves.keys() != set(labels := traced.result_tree):
            got, expected = (", ".join(each) or "nothing" for each in (leaves, labels))
            raise WrongReturn(f"returned {got:.200}, where the reference returns {expected:.200}")
        for label, own in zip(labels, traced.results, strict=True):
            y, is_output = leaves[label], isinstance(own, Output)
            expected = _describe(traced.program.graph.outputs[own.name].type) if is_output else own
            if (got := _describe(y) if is_array(y) else y) != expected:
                raise WrongReturn(
                    f"returned {got} as {label}, where the reference returns {expected}"
                )
        return [leaves[label] for label in labels if is_array(leaves[label])]


def _describe(x: Any) -> str:
    """Of an array, or of one of our types."""
    return f"{getattr(x.dtype, 'numpy', x.dtype).name}{list(x.shape)}"


def _put_like(original: Any, values: np.ndarray[Any, Any]) -> Any:
    """A new array, which the kernel may donate, on the original's devices and as weakly typed."""
    if original.weak_type:
        return original.at[...].set(values.copy())
    return jax.device_put(values.copy(), original.sharding if original.committed else None)
