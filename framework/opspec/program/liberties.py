"""The named liberties that a kernel may be allowed. By default it is allowed none."""

from collections.abc import Iterable

from opspec.errors import OpspecError
from opspec_lowering.graph.errors import suggestion

# What the kernel may do, in words that follow "it may".
LIBERTIES = {
    "tf32": "round the operands of f32 products to TF32",
    "narrow": "round to the operands' dtype inside an op: between steps, before a bias or in a sum",
    "flush": "flush subnormals to zero in every dtype",
    "fast_math": "use fast approximations of functions",
    "winograd": "compute a convolution by Winograd's method or an FFT",
    "overwrite": "leave anything in its inputs",
}
Liberties = frozenset[str]
STRICT: Liberties = frozenset()


def liberties_named(texts: str | Iterable[str]) -> Liberties:
    """Each text may be a list with commas."""
    listed = [texts] if isinstance(texts, str) else texts
    words = [word.strip() for text in listed for word in str(text).split(",") if word.strip()]
    for word in words:
        if word.lower() not in LIBERTIES:
            hint = suggestion(word, LIBERTIES) or f"; the liberties are {', '.join(LIBERTIES)}"
            raise OpspecError(f"unknown liberty '{word}'{hint}")
    return frozenset(map(str.lower, words))
