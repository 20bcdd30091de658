"""`interpolate`, in each of its modes."""

from collections.abc import Callable, Sequence
from typing import Any

from opspec.frontends.torch.aten.call import Call, Term
from opspec.frontends.torch.aten.table import aten
from opspec_lowering.graph.errors import require


def _resize(t: Call, x: Term, scales: Sequence[Any], **how: Any) -> Term:
    """`scales` are the op's last arguments: one list, or a number for each axis, or None."""
    scales = scales[0] if isinstance(scales[0], list) else scales
    axes, given = list(range(2, x.rank)), None
    if all(scales) and how["coordinate_transformation_mode"] != "align_corners":
        # A kernel copies an axis whose extent stays, whatever its scale.
        given = [1.0 if x.shape[n] == t.shape[n] else s for n, s in zip(axes, scales, strict=True)]
    return t.ops.resize(x, given, t.shape[2:], axes=axes, **how)


def _pick_nearest(coordinates: str) -> Callable[..., Term]:
    def resize(t: Call, x: Term, sizes: Any, *scales: Any) -> Term:
        how = {"coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
        return _resize(t, x, scales, **how)

    return resize


def _interpolate(**how: Any) -> Callable[..., Term]:
    def resize(t: Call, x: Term, sizes: Any, aligns_corners: bool, *scales: Any) -> Term:
        require(t.dtype.is_float, "its integer kernels round in ways of their own; use floats")
        is_plain = not (aligns_corners and "antialias" in how)
        require(is_plain, "we have no resize with both antialias and align_corners")
        coordinates = "align_corners" if aligns_corners else "half_pixel"
        return _resize(t, x, scales, coordinate_transformation_mode=coordinates, **how)

    return resize


_SMOOTHING = {"antialias": True, "exclude_outside": True}
_RESIZES = {
    **{f"upsample_nearest{n}d": _pick_nearest("asymmetric") for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": _pick_nearest("tf_half_pixel_for_nn") for n in (1, 2, 3)},
    "upsample_linear1d": _interpolate(mode="linear"),
    "upsample_bilinear2d": _interpolate(mode="linear"),
    "upsample_trilinear3d": _interpolate(mode="linear"),
    "upsample_bicubic2d": _interpolate(mode="cubic"),
    "_upsample_bilinear2d_aa": _interpolate(mode="linear", **_SMOOTHING),
    "_upsample_bicubic2d_aa": _interpolate(mode="cubic", cubic_coeff_a=-0.5, **_SMOOTHING),
}
for _name, _function in _RESIZES.items():
    aten(_name, f"{_name}.vec")(_function)
