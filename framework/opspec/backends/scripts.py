"""Parts of a bug report's script, which needs nothing of opspec's."""

import base64
import textwrap
import zlib
from collections.abc import Mapping

import numpy as np

from opspec_lowering.graph import Array

_LISTED_ELEMENTS = 256
COMPARISON = """\
for (name, wanted), got in zip(expected.items(), outputs):
    wanted, got = wanted.astype(np.float64), got.astype(np.float64)
    print(name, "is off by up to", np.abs(got - wanted).max(initial=0))
    print("got", got, "expected", wanted, sep="\\n")
"""


def format_array(array: Array) -> str:
    module = "np" if array.dtype.isbuiltin == 1 else "ml_dtypes"
    dtype = f"{module}.{array.dtype.name}" if array.dtype != bool else "bool"
    if array.size > _LISTED_ELEMENTS:
        text = base64.b64encode(zlib.compress(array.tobytes())).decode()
        flat = f'np.frombuffer(zlib.decompress(base64.b64decode("{text}")), {dtype}).copy()'
    else:
        exact = array.dtype.kind in "biu" or array.itemsize == 8
        elements = map(str, (array if exact else array.astype(np.float32)).reshape(-1))
        listed = (each.replace("nan", "np.nan").replace("inf", "np.inf") for each in elements)
        flat = "\n        ".join(textwrap.wrap(f"np.array([{', '.join(listed)}], {dtype})", 88))
    return flat if array.ndim == 1 else f"{flat}.reshape({list(array.shape)})"


def format_arrays(variable: str, arrays: Mapping[str, Array]) -> str:
    items = "".join(f"\n    {name!r}: {format_array(array)}," for name, array in arrays.items())
    return f"{variable} = {{{items}\n}}" if items else f"{variable} = {{}}"


def assemble_script(imports: str, *parts: str) -> str:
    body = "\n\n".join(part.rstrip() for part in parts if part)
    needed = [name for name in ("base64", "zlib", "ml_dtypes") if f"{name}." in body]
    head = "".join(f"import {name}\n" for name in [*needed, "numpy as np"])
    return f"{head}{imports}\n\n{body}\n"
