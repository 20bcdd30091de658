"""A problem's spec and file name."""

import math
from collections.abc import Sequence
from typing import Any

from opspec.frontends.yaml.writing import dump_keys
from opspec.tools.importers.miopen.problem import Ints, Problem, crossed
from opspec_lowering.graph.dtypes import DTYPES
from opspec_lowering.graph.layouts import Storage

_DEFAULT_LAYOUTS = ("NCHW", "NCDHW")


def name_of(problem: Problem) -> str:
    """Such as conv_f16_n8_c64_56x56_k64_3x3_p1_nhwc_fwd. Different problems get different names."""
    p = problem
    conv = "convt" if p.is_transposed else "conv"
    steps = [conv if p.has_conv else "", "bias" if p.has_bias else ""]
    steps += [{"element": "bnelem", "channel": "bn"}.get(p.norm, ""), p.activation]
    steps += [f"{name[0]}{_number(value)}".replace("-", "m") for name, value in p.parameters]
    sizes = [p.dtype, f"n{p.batch}", f"c{p.channels}", crossed(p.image)]
    sizes += [f"k{p.filters}", crossed(p.window)] if p.has_conv else []
    letters = {"padding": "p", "stride": "s", "dilation": "d", "groups": "g", "output_padding": "o"}
    sizes += [letters[name] + crossed(values) for name, values in _geometry(p).items()]
    layouts = p.layouts[:1] if len(set(p.layouts)) == 1 else p.layouts
    sizes += [each.lower() for each in layouts if layouts[1:] or each not in _DEFAULT_LAYOUTS]
    sizes += [name + cast for name, cast in zip(("x", "w", "dy"), p.casts, strict=True) if cast]
    return "_".join(filter(None, [*steps, *sizes, *p.directions]))


def format_spec(problem: Problem, original: Problem, line: str) -> str:
    """`problem` is `original`, or that made smaller."""
    notes = list(problem.notes)
    if problem != original:
        notes.append(f"Shrunk from a batch of {original.batch} at {crossed(original.image)}.")
    spec = _Spec(problem)
    is_one = len(spec.outputs) == 1
    parts: list[dict[str, Any]] = [
        {"description": line, "tags": ["miopen"]},
        {"inputs": spec.inputs, "graph": spec.graph, "outputs": [] if is_one else spec.outputs},
    ]
    comments = "".join(f"# {''.join(filter(str.isprintable, note))}\n" for note in notes)
    return comments + "".join(map(dump_keys, parts))


class _Spec:
    def __init__(self, problem: Problem) -> None:
        self._problem = p = problem
        self.inputs: dict[str, str] = {}
        self.graph: dict[str, str] = {}
        self.outputs: list[str] = []
        forward, data, weights = (name in p.directions for name in ("fwd", "bwd", "wrw"))
        needed = (forward or weights, p.has_conv and (forward or data), data or weights)
        self._x, self._w, self._dy = (
            self._operand(name, n) if needed[n] else "" for n, name in enumerate(("x", "w", "dy"))
        )
        if forward:
            self._forward()
        if data:
            self._output("dx", self._backward_data())
        if weights:
            self._output("dw", self._backward_weights())
        if p.has_bias and (data or weights):
            self._output("db", _call("conv_backward_bias", "dy", **_layout(p.layouts[2])))

    def _output(self, name: str, expression: str) -> None:
        self.graph[name] = expression
        self.outputs.append(name)

    def _operand(self, name: str, position: int) -> str:
        p = self._problem
        self.inputs[name] = _data(p, _type(p.dtype, p.shapes[position], p.layouts[position]))
        if not p.casts[position]:
            return name
        self.graph[f"{name}_cast"] = f"convert(convert({name}, {p.casts[position]}), {p.dtype})"
        return f"{name}_cast"

    def _forward(self) -> None:
        p, last = self._problem, self._x
        steps = {}
        if p.has_bias:
            self.inputs["bias"] = f"{'i32' if p.dtype == 'i8' else p.dtype}[{p.filters}]"
        if p.has_conv:
            op = "conv_transpose" if p.is_transposed else "conv"
            operands = [last, self._w] + (["bias"] if p.has_bias else [])
            steps[last := "convolved"] = _call(op, *operands, **_attributes(p))
        if p.norm:
            expression = self._normalised(last)
            steps[last := "normalised"] = expression
        if p.activation == "relu":
            steps["activated"] = f"relu({last})"
        elif p.activation:
            parameters = {name: _number(value) for name, value in p.parameters}
            steps["activated"] = _call("activation", last, mode=p.activation, **parameters)
        result = steps.popitem()[1]
        self.graph |= steps
        self._output("y", result)

    def _normalised(self, x: str) -> str:
        p, layout = self._problem, self._problem.layouts[2]
        per_element = _type("f32", (1, *p.shapes[2][1:]), layout)
        type_ = f"f32[{p.filters}]" if p.norm == "channel" else per_element
        self.inputs |= dict.fromkeys(("scale", "shift", "mean"), type_)
        self.inputs["variance"] = f"uniform({type_}, 0.1, 1)"
        if p.norm == "channel":
            return _call("batch_norm", x, "scale", "shift", "mean", "variance", **_layout(layout))
        formula = f"({x} - mean) / sqrt(variance + 1e-5) * scale + shift"
        return formula if p.dtype == "f32" else f"convert({formula}, {p.dtype})"

    # A transposed convolution is the data gradient of a plain one, which takes y to x.
    def _backward_data(self) -> str:
        p = self._problem
        if p.is_transposed:
            return _call("conv", self._dy, self._w, **_attributes(p, is_reversed=True))
        return _call("conv_backward_data", self._dy, self._w, self._stored(0), **_attributes(p))

    def _backward_weights(self) -> str:
        p = self._problem
        operands = (self._dy, self._x) if p.is_transposed else (self._x, self._dy)
        attributes = _attributes(p, is_reversed=p.is_transposed)
        return _call("conv_backward_weights", *operands, self._stored(1), **attributes)

    def _stored(self, position: int) -> str:
        p = self._problem
        shape = Storage.named(p.layouts[position], len(p.image)).stored(p.shapes[position])
        return str(list(shape))


def _geometry(p: Problem) -> dict[str, Ints]:
    """What is not the default, with one number where every axis has it."""
    given = {"padding": p.padding, "stride": p.stride, "dilation": p.dilation}
    given |= {"groups": (p.groups,), "output_padding": p.output_padding}
    return {
        name: values if len(set(values)) > 1 else values[:1]
        for name, values in given.items()
        if set(values) - {0 if name.endswith("padding") else 1}
    }


def _attributes(p: Problem, is_reversed: bool = False) -> dict[str, Any]:
    attributes: dict[str, Any] = {n: list(v) if v[1:] else v[0] for n, v in _geometry(p).items()}
    if is_reversed:
        attributes.pop("output_padding", None)
    of_x, of_w, of_y = p.layouts[:: -1 if is_reversed else 1]
    others = {"filter_layout": of_w, "out_layout": of_y}
    return attributes | _layout(of_x) | {n: each for n, each in others.items() if each != of_x}


def _layout(layout: str) -> dict[str, str]:
    return {} if layout in _DEFAULT_LAYOUTS else {"layout": layout}


def _type(dtype: str, shape: Sequence[int], layout: str) -> str:
    plain = f"{dtype}{list(shape)}"
    return plain if layout in _DEFAULT_LAYOUTS else f"laid_out({plain}, {layout})"


def _data(p: Problem, type_: str) -> str:
    if p.dtype == "i8":
        return f"integers({type_}, -128, 127)"
    # A sum of n products of numbers within ±r has the deviation √n·r²/3; eight of those must fit.
    x, w, y = map(math.prod, p.shapes)
    terms = {
        "fwd": w // p.filters,
        "bwd": w // p.channels,
        "wrw": max(x // p.channels, y // p.filters),
    }
    room = DTYPES[p.dtype].highest * 3 / 8 / math.sqrt(max(terms[each] for each in p.directions))
    reach = 2.0 ** math.floor(math.log2(room) / 2)
    return type_ if reach >= 1 else f"uniform({type_}, {-reach}, {reach})"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _call(op: str, *operands: str, **attributes: Any) -> str:
    return f"{op}({', '.join([*operands, *(f'{n}={v}' for n, v in attributes.items())])})"
