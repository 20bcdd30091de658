"""One spec, and every way in which the benchmark computes it."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from arithmetic import Arithmetic
from tensors import Array, Drawn

import opspec

SPLIT_SEED = 1


@dataclass(frozen=True)
class Problem:
    """Each function takes the inputs in order. `numpy` takes an Arithmetic before them."""

    title: str
    dtype: str
    inputs: Mapping[str, str | Drawn]
    graph: str | Mapping[str, str]
    torch: Callable[..., Any]
    onnx: str  # nodes in ONNX's text form, one a line; empty if it has none
    numpy: Callable[..., Any]
    mistakes: tuple[str, ...]  # each is `kind` or `kind: detail`
    ways: tuple[str, ...] = ()  # the right ones beside the plain one
    other_torch: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    outputs: tuple[str, ...] = ("y",)
    multiplies_matrices: bool = False
    attends: bool = False

    @property
    def name(self) -> str:
        return f"{self.title} {self.dtype}"

    @property
    def is_held_out(self) -> bool:
        """About a quarter are, each in all of its dtypes. No bound may be tuned on them."""
        return zlib.crc32(self.title.encode(), SPLIT_SEED) % 4 == 0

    @property
    def is_bare(self) -> bool:
        return any(str(source).startswith("T[") for source in self.inputs.values())

    def load(self, folder: Path) -> opspec.Case:
        inputs = dict(self.inputs)
        for seed, (name, source) in enumerate(self.inputs.items()):
            if isinstance(source, Drawn):
                np.save(folder / f"{name}.npy", source.array(seed))
                inputs[name] = f"load('{name}.npy', dtype=T)"
        spec = {
            "sweep": {"T": [self.dtype]},
            "inputs": inputs,
            "graph": {"y": self.graph} if isinstance(self.graph, str) else dict(self.graph),
            "outputs": list(self.outputs),
        }
        path = folder / "spec.yaml"
        path.write_text(yaml.safe_dump(spec, sort_keys=False))
        (case,) = opspec.load(path).cases()
        return case

    def in_numpy(self, arithmetic: Arithmetic, inputs: Mapping[str, Array]) -> list[Array]:
        widened = [
            x if x.dtype.kind in "iub" else x.astype(arithmetic.wide) for x in inputs.values()
        ]
        with np.errstate(all="ignore"):
            results = self.numpy(arithmetic, *widened)
            return [arithmetic.store(each) for each in listed(results)]


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]
