"""`opspec.check` and `opspec.assert_matches`."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from opspec.base.notices import report_step, show_progress
from opspec.checking.judging import judge_kernel
from opspec.errors import OpspecError, WeakPassWarning
from opspec.frontends.frameworks import find_framework
from opspec.program.liberties import liberties_named
from opspec.result.outcome import Verdict

_NEXT_STEP = (
    'next: opspec.trace(reference, args{grad}).save("specs/NAME.yaml") makes a spec of the '
    "reference. With opspec.define_kernel, `opspec reduce` then shrinks the failure"
)


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    grad: bool = False,
    data: Literal["all", "given"] = "all",
    allow: Iterable[str] | str = (),
) -> Verdict:
    """Judges every element that `kernel` gives, by a tolerance derived from `reference`.

    Both are PyTorch or JAX functions, or modules, and are called as `f(*args, **kwargs)`, on
    copies. A module runs with the reference's parameters and buffers. After `args` come further
    data sets with other floats and parameters, unless `data` is "given". With `grad`, the gradient
    of each argument and parameter that requires one is judged too: in JAX, of each float argument.
    `allow` names liberties beyond those of the reference's eager result, such as "tf32".

    A kernel that is wrong, or that raises, gives a verdict that is not `ok`. Raises OpspecError if
    the reference cannot be traced, or the two modules' parameters cannot be matched.
    """
    if not callable(kernel):
        raise OpspecError(f"the kernel must be a function or a module, got {kernel!r:.60}")
    if data not in ("all", "given"):
        raise OpspecError(f"data must be 'all' or 'given', got {data!r}")
    liberties = liberties_named(allow)
    if find_framework("opspec.check", reference, args, kwargs) == "jax":
        from opspec.checking.jax import open_pair
    else:
        from opspec.checking.torch.pair import open_pair
    progress = show_progress("opspec.check", "tracing the reference")
    with progress, open_pair(kernel, reference, args, kwargs, grad) as pair:
        report_step("judging the kernel")
        return judge_kernel(pair, data, liberties)


def assert_matches(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    grad: bool = False,
    data: Literal["all", "given"] = "all",
    allow: Iterable[str] | str = (),
) -> None:
    """As `check`, but raises AssertionError, with the report, unless the kernel passes."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    verdict = check(kernel, reference, args, kwargs, grad=grad, data=data, allow=allow)
    if not verdict.ok:
        next_step = _NEXT_STEP.format(grad=", kwargs" * bool(kwargs) + ", grad=True" * grad)
        raise AssertionError(f"{verdict}\n{next_step}")
    for warning in verdict.warnings:
        warnings.warn(warning, WeakPassWarning, stacklevel=2)
