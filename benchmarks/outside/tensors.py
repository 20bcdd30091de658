"""The data of a problem's inputs: a spec's own generators, and arrays that look like a model's."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray
Shape = tuple[int, ...]
DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def outliers(rng: np.random.Generator, shape: Shape) -> Array:
    """A few channels are far larger than the rest, as in a language model's activations."""
    x = rng.normal(size=shape)
    x[..., rng.choice(shape[-1], 1 + shape[-1] // 500, replace=False)] *= 60
    return x


def low_rank(rng: np.random.Generator, shape: Shape) -> Array:
    return rng.normal(size=(*shape[:-1], 2)) @ rng.normal(size=(2, shape[-1]))


DRAWS: dict[str, Callable[[np.random.Generator, Shape], Array]] = {
    "outliers": outliers,
    "low rank": low_rank,
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.1),
    "heavy tails": lambda rng, shape: rng.standard_t(3, shape),
}


@dataclass(frozen=True)
class Drawn:
    """An input that the spec loads from a file."""

    kind: str
    shape: Shape
    scale: float

    def array(self, seed: int) -> Array:
        drawn = DRAWS[self.kind](np.random.default_rng(seed), self.shape)
        return (drawn * self.scale).astype(np.float32)


def tensor(kind: str, *shape: int, scale: float = 1.0) -> str | Drawn:
    """An input of the dtype T. `bare` is the type alone, which leaves the data to opspec."""
    if kind in DRAWS:
        return Drawn(kind, shape, scale)
    type_ = f"T{list(shape)}"
    return {
        "bare": type_,
        "normal": f"normal({type_}, 0, {scale})",
        "positive": f"uniform({type_}, 0, {scale})",
        "offset": f"normal({type_}, {30 * scale}, {scale})",
        "gain": f"uniform({type_}, 0.5, 1.5)",
    }[kind]


def beside(data: str, kind: str = "normal") -> str:
    """The kind of the weights that go with this kind of activations."""
    return "bare" if data == "bare" else kind


def size(*shape: int) -> str:
    return "x".join(map(str, shape))
