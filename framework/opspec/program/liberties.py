"""The named liberties that a kernel may be allowed. By default it is allowed none."""

from collections.abc import Iterable

from opspec.errors import OpspecError
from opspec_lowering.graph.errors import suggestion

# What the kernel may do, in words that follow "it may".
LIBERTIES = {
    "tf32": "round the operands of f32 products to TF32",
    "narrow": "round to the operands' dtype between the steps of an op, and before a bias",
    "excess_precision": "skip a convert to f16 or bf16 that only feeds float arithmetic",
    "narrow_sums": "add up in the operands' 16-bit dtype",
    "fp8_sums": "add up fp8 products with 13 fraction bits",
    "flush": "flush subnormals to zero in every dtype",
    "fast_math": "use fast approximations of functions, and round toward zero",
    "winograd": "compute a convolution by Winograd's method or an FFT",
    "overwrite": "leave anything in its inputs",
}
# The part of `narrow_sums` that libraries take: they round between the parts of a split sum. Only
# a target can have it.
SPLIT_SUMS = "split_sums"
# No value on the way to an output overflows or underflows. Nobody asks for this: a result that
# fails where the graph as written leaves a dtype's range is also tried under it.
UNBOUNDED_RANGE = "unbounded_range"
# Each is a name, or `limit_to_op` of one.
Liberties = frozenset[str]
STRICT: Liberties = frozenset()


def limit_to_op(liberty: str, op: str) -> str:
    """A liberty that holds only in the nodes of one op."""
    return f"{liberty}@{op}"


def liberties_in_op(allow: Liberties, op: str) -> Liberties:
    """The names of those that hold in a node of this op."""
    parts = (each.partition("@") for each in allow)
    return frozenset(name for name, _, only in parts if only in ("", op))


def has_narrow_sums(allow: Liberties) -> bool:
    """Whether they hold in any op."""
    return any(each.partition("@")[0] == "narrow_sums" for each in allow)


def with_split_sums(allow: Liberties) -> Liberties:
    """These, with `narrow_sums` cut down to its part."""
    return frozenset(each.replace("narrow_sums", SPLIT_SUMS) for each in allow)


def liberties_named(texts: str | Iterable[str]) -> Liberties:
    """Each text may be a list with commas."""
    listed = [texts] if isinstance(texts, str) else texts
    words = [word.strip() for text in listed for word in str(text).split(",") if word.strip()]
    for word in words:
        if word.lower() not in LIBERTIES:
            hint = suggestion(word, LIBERTIES) or f"; the liberties are {', '.join(LIBERTIES)}"
            raise OpspecError(f"unknown liberty '{word}'{hint}")
    return frozenset(map(str.lower, words))
