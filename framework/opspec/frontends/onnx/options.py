"""What a user can say of a model. Unlike its neighbours, this needs no `onnx`."""

import importlib.util
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from opspec.errors import OpspecError

Dims = Mapping[str, Sequence[int]]  # by a symbolic extent's name, its sizes


@dataclass(frozen=True)
class OnnxOptions:
    extents: Dims = field(default_factory=dict)  # --dim
    random_weights: bool = False


def require_onnx(user: str) -> None:
    if importlib.util.find_spec("onnx") is None:
        raise OpspecError(f"{user} needs the onnx package: pip install onnx")


def parse_dims(texts: Iterable[str]) -> Dims:
    """Raises OpspecError."""
    dims = {}
    for text in texts:
        match = re.fullmatch(r"\s*(.+?)\s*=\s*(\d{1,12}(?:\s*,\s*\d{1,12})*)\s*", text)
        if not match:
            raise OpspecError(f"--dim: expected a name and sizes, as in batch=1,8; got '{text}'")
        if match[1] in dims:
            raise OpspecError(f"--dim: {match[1]} is given twice; list its sizes as in batch=1,8")
        dims[match[1]] = [int(size) for size in match[2].split(",")]
    return dims
