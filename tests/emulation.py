"""Correct devices in NumPy: each rounds, adds up and flushes as some real ones do."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opspec.program.rounding import binade, nearest
from opspec_lowering.graph import Number, with_operands
from opspec_lowering.graph.dtypes import BF16, F32


@dataclass(frozen=True)
class Device:
    order: str = "sequential"  # or pairwise, lanes or truncating
    fused: bool = False  # whether narrow floats stay in f32 from one op to the next
    fma: bool = False
    flushes: bool = False

    def run(self, program):
        held = {n: a.astype(np.float64) for n, a in (program.inputs | program.constants).items()}

        def operand(ref):
            return np.array(ref.value) if isinstance(ref, Number) else held[ref.name]

        with np.errstate(all="ignore"):
            for node in program.graph.nodes:
                dtype = node.results[0].type.dtype
                y = self._apply(node, with_operands(node.arguments, operand))
                if not (self.fma and node.op == "multiply" and self._feeds_sums(node, program)):
                    y = self.round(y, dtype.working if self.fused else dtype)
                held[node.results[0].name] = y
            outputs = program.graph.outputs.items()
            return {name: nearest(held[ref.name], ref.type.dtype) for name, ref in outputs}

    def round(self, values, dtype):
        values = nearest(values, dtype).astype(np.float64)
        if self.flushes and dtype in (F32, BF16):
            return np.where(np.abs(values) < dtype.smallest_normal, 0, values)
        return values

    def add_up(self, terms, dtype):
        """Over the first axis."""
        if self.order == "pairwise":
            while len(terms) > 1:
                pairs = _in_groups(terms, 2)
                terms = self.round(pairs[:, 0] + pairs[:, 1], dtype)
            return self.round(terms[0], dtype)
        if self.order == "lanes":
            terms = self._one_by_one(_in_groups(terms, 8), dtype)
        return self._one_by_one(terms, dtype)

    def _one_by_one(self, terms, dtype):
        if dtype == F32 and not self.fma:
            return self.round(np.cumsum(self.round(terms, F32).astype("f4"), 0)[-1], F32)
        total = 0.0
        for term in terms:
            total = self.round(total + term, dtype)
        return total

    def _dot(self, products, narrow, total):
        if self.order == "truncating" and narrow and total == F32:
            return _as_a_matrix_unit(products)
        return self.add_up(products if self.fma else self.round(products, total), total)

    def _feeds_sums(self, node, program):
        users = [n.op for n in program.graph.nodes if node.results[0] in n.operands]
        return users and set(users) <= {"add", "subtract"}

    def _apply(self, node, given):
        dtype = next(node.operands).type.dtype
        total = given.get("accumulate") or dtype.working
        x, *more = (each for each in given.values() if isinstance(each, np.ndarray))
        if node.op in ("reduce_sum", "reduce_mean"):
            axes = given["axes"] or tuple(range(x.ndim))
            terms = np.moveaxis(x, axes, range(len(axes)))
            terms = terms.reshape(-1, *terms.shape[len(axes) :])
            y = self.add_up(terms, total) / (len(terms) if node.op == "reduce_mean" else 1)
            return np.expand_dims(y, axes) if given["keepdims"] else y
        if node.op == "matmul":
            return self._dot(x.T[:, :, None] * more[0][:, None], dtype.bits < 32, total)
        if node.op == "conv":
            return self._dot(_conv_products(x, *more), dtype.bits < 32, total)
        if node.op == "softmax":
            powers = self.round(np.exp(self.round(x - x.max(-1, keepdims=True), F32)), F32)
            return powers / self.add_up(np.moveaxis(powers, -1, 0), F32)[..., None]
        special = {
            "relu": lambda: np.maximum(x, 0),
            "broadcast": lambda: np.broadcast_to(x, given["shape"]),
            "transpose": lambda: x.T,
            "getitem": lambda: x[given["index"]],
            "convert": lambda: nearest(x, given["dtype"]).astype(np.float64),
        }
        return special.get(node.op, lambda: getattr(np, node.op)(x, *more))()


def _in_groups(terms, size):
    filler = np.zeros((-len(terms) % size, *terms.shape[1:]))
    return np.concatenate([terms, filler]).reshape(-1, size, *terms.shape[1:])


def _as_a_matrix_unit(products):
    """Four products at a time, each cut to the last place of the largest, and the sum cut too."""

    def cut(values, largest):
        step = binade(largest, F32.smallest_normal) * F32.epsilon
        return np.trunc(values / step) * step

    total = np.zeros(products.shape[1:])
    for group in _in_groups(products, 4):
        terms = np.concatenate([total[None], group])
        total = cut(terms, np.abs(terms).max(0)).sum(0)
        total = cut(total, total)
    return total


def _conv_products(x, w, bias=None):
    """[terms, N, K, H, W] of a 2D convolution that is padded to keep its size."""
    padded = np.pad(x, [(0, 0), (0, 0), *[(n // 2, n // 2) for n in w.shape[2:]]])
    patches = sliding_window_view(padded, w.shape[2:], (2, 3))
    products = np.einsum("nchwij,kcij->cijnkhw", patches, w)
    products = products.reshape(-1, *products.shape[3:])
    if bias is None:
        return products
    return np.concatenate([np.broadcast_to(bias[:, None, None], products[:1].shape), products])


DEVICES = {
    "sequential": Device(),
    "pairwise-fused": Device("pairwise", fused=True),
    "lanes-fma-flushing": Device("lanes", fma=True, flushes=True),
    "truncating": Device("truncating"),
}
