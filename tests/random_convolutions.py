"""Seeded random convolutions over every attribute, as specs."""

import random
from dataclasses import dataclass

from opspec_lowering.graph import windows

PAD_MODES = ("valid", "same_upper", "same_lower")


@dataclass
class Problem:
    """x, w and y are in N, C, spatial order, and belong to the forward or transposed op."""

    x: list
    w: list
    y: list
    padding: object
    stride: list
    dilation: list
    output_padding: list
    groups: int
    layouts: list
    transposed: bool

    def spec(self, direction="forward", dtype="f64", bias=False, extra=""):
        types = {
            name: f"laid_out({dtype}{shape}, '{layout}')"
            for name, shape, layout in zip(
                ("x", "w", "dy"), (self.x, self.w, self.y), self.layouts, strict=True
            )
        }
        operands = "x, w, b" if bias else "x, w"
        call, used = {
            "forward": (f"conv({operands}", ["x", "w"]),
            "data": (f"conv_backward_data(dy, w, shape({types['x']})", ["dy", "w"]),
            "weights": (f"conv_backward_weights(x, dy, shape({types['w']})", ["x", "dy"]),
        }[direction]
        if self.transposed:
            call = f"conv_transpose({operands}, output_padding={self.output_padding}"
        inputs = {name: types[name] for name in used}
        if bias:
            inputs["b"] = f"{dtype}[{self.y[1]}]"
        return (
            "inputs:\n"
            + "".join(f"  {name}: {type_}\n" for name, type_ in inputs.items())
            + f"graph:\n  y: {call}, padding={self.padding}, stride={self.stride},"
            f" dilation={self.dilation}, groups={self.groups}, layout='{self.layouts[0]}',"
            f" filter_layout='{self.layouts[1]}', out_layout='{self.layouts[2]}',"
            f" in_channels={self.x[1]}, out_channels={self.y[1]}{extra})\n"
        )


def _layout(rng, rank, blocks):
    letters = "NC" + "DHW"[-rank:]
    orders = [letters, "N" + letters[2:] + "C", "".join(rng.sample(letters, len(letters)))]
    return rng.choice(orders) + (rng.choice(blocks) if rng.random() < 0.3 else "")


def problem(seed, transposed=False):
    rng = random.Random(seed)
    while True:
        rank, groups = rng.randint(1, 3), rng.choice([1, 1, 2, 3])
        c, k = rng.choice([(1, 1), *[(rng.randint(1, 5), rng.randint(1, 5))] * 4])
        image, window, stride, dilation = (
            [rng.randint(1, top) for _ in range(rank)] for top in (8, 4, 3, 3)
        )
        sides = [[rng.randint(0, 3), rng.randint(0, 3)] for _ in range(rank)]
        padding = rng.choice([sides, sides, sides, *PAD_MODES])
        extras = [rng.randrange(step) for step in stride]
        out = _extents(image, window, padding, stride, dilation, extras if transposed else None)
        if min(out) >= 1:
            break
    batch = rng.randint(1, 3)
    w = [c * groups, k, *window] if transposed else [k * groups, c, *window]
    blocks = [["4c", "8c"], ["4c", "4n", "4c4n", "2n2c2n2c"], ["4c", "8c"]]
    layouts = [_layout(rng, rank, each) for each in blocks]
    x, y = [batch, c * groups, *image], [batch, k * groups, *out]
    return Problem(x, w, y, padding, stride, dilation, extras, groups, layouts, transposed)


def _extents(image, window, padding, stride, dilation, extras):
    if extras is None:
        return [axis.out for axis in windows.walk(image, window, padding, stride, dilation)]
    if padding in PAD_MODES[1:]:
        return [n * step for n, step in zip(image, stride, strict=True)]
    cuts = [0] * len(image) if padding == "valid" else map(sum, padding)
    rows = zip(image, window, stride, dilation, extras, cuts, strict=True)
    return [(n - 1) * s + (k - 1) * d + 1 + extra - cut for n, k, s, d, extra, cut in rows]
