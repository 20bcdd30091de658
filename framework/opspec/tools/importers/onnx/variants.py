"""A model translated once for each of its data sets, or for each choice of its open extents."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from opspec.tools.importers.onnx import files
from opspec.tools.importers.onnx.draft import Draft, DraftTensor, Foldable, type_of, type_text
from opspec.tools.importers.onnx.errors import Refusal, require
from opspec.tools.importers.onnx.files import StoredData
from opspec.tools.importers.onnx.walking import Scope, Walker, opsets_of
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.extents import Dynamic

BATCH_SIZES = (2, 3)
OTHER_SIZES = (32, 64)  # which the strides of most networks divide
# The most elements of a stored input that may stand for a shape: pads of the highest rank.
_MOST_FOLDED = 32


@dataclass(frozen=True)
class Choices:
    """What the command's options ask for."""

    extents: Mapping[str, Sequence[int]] = field(default_factory=dict)
    random_weights: bool = False


@dataclass(frozen=True)
class Variant:
    draft: Draft
    outputs: list[str]
    variables: dict[str, int]  # its row of the sweep
    expect: dict[str, Array]


def variants_of(
    model: onnx.ModelProto, folder: Path, data_sets: Sequence[StoredData], choices: Choices
) -> list[Variant]:
    for output in model.graph.output:
        files.require_tensor(output, "output")
    if data_sets:
        return [_variant(model, folder, choices, each, {}) for each in data_sets]
    sizes = {
        name: choices.extents.get(name, default) for name, default in open_extents(model).items()
    }
    variants = []
    for row in range(max(map(len, sizes.values()), default=1)):
        extents = {
            name: Dynamic(listed[min(row, len(listed) - 1)]) if len(listed) > 1 else listed[0]
            for name, listed in sizes.items()
        }
        try:
            variants.append(_variant(model, folder, choices, None, extents))
        except Refusal as refusal:
            chosen = ", ".join(f"{name}={extent}" for name, extent in extents.items())
            hint = f"\n(with {chosen}; --dim sets them)" if extents else ""
            raise Refusal(f"{refusal}{hint}") from None
    return variants


def open_extents(model: onnx.ModelProto) -> dict[str, Sequence[int]]:
    """The symbolic extents of the inputs, with their default sizes."""
    found: dict[str, Sequence[int]] = {}
    for declared in files.free_inputs(model.graph):
        for axis, extent in enumerate(_extents(declared)):
            if isinstance(extent, str):
                found.setdefault(extent, OTHER_SIZES if axis else BATCH_SIZES)
    return found


def _extents(declared: onnx.ValueInfoProto) -> list[int | str]:
    """An extent with neither a size nor a name is named after its input and axis."""
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (re.search(r"\w", dim.dim_param) and dim.dim_param) or f"{declared.name}_{axis}"
        for axis, dim in enumerate(declared.type.tensor_type.shape.dim)
    ]


def _variant(
    model: onnx.ModelProto,
    folder: Path,
    choices: Choices,
    data: StoredData | None,
    extents: Mapping[str, int],
) -> Variant:
    """A Loop is unrolled only if the model cannot be imported otherwise."""

    def walked(draft: Draft) -> Variant:
        return _walked(Walker(model, folder, choices.random_weights, draft), model, data, extents)

    draft = Draft()
    try:
        return walked(draft)
    except Refusal:
        if not draft.has_loops:
            raise
    return walked(Draft(unrolls=True))


def _walked(
    walker: Walker, model: onnx.ModelProto, data: StoredData | None, extents: Mapping[str, int]
) -> Variant:
    draft, graph = walker.draft, model.graph
    sweep = draft.name("data_set") if data else ""
    stored = data.inputs if data else {}
    inputs = [e for e in graph.input if e.name in stored] if data else files.free_inputs(graph)
    listed = dict.fromkeys(each.name for each in (*inputs, *graph.output))
    names = {name: draft.name(name) for name in listed}
    variables = {name: draft.name(name) for name, n in extents.items() if isinstance(n, Dynamic)}
    scope = Scope(opsets_of(model), {}, names)
    for declared in inputs:
        name = names[declared.name]
        files.require_tensor(declared, "input")
        try:
            scope.values[declared.name] = (
                _stored_input(draft, name, declared, stored[declared.name])
                if data
                else _generated_input(draft, name, declared, extents, variables)
            )
        except Refusal as refusal:
            raise Refusal(f"the input {declared.name!r}: {refusal}") from None
    results = dict(zip((e.name for e in graph.output), walker.graph(graph, scope), strict=True))
    outputs, expect = [], {}
    for own, value in results.items():
        # An output is an entry of the graph, even where the model only passes a tensor on.
        is_tensor = names[own] in draft.inputs or names[own] in draft.constants
        name = draft.name(f"{own}_out") if is_tensor else names[own]
        if str(value) != name:
            draft.define([name], str(value))
        outputs.append(name)
        if data:
            expect[name] = data.outputs[own]
            require(
                type_of(expect[name]) == value.ref.type,
                f"the output {own!r} is {value.ref.type}, but test_data_set_{data.number} "
                f"holds {type_of(expect[name])}",
            )
    draft.finish(outputs)
    row = {sweep: data.number} if data else {v: int(extents[n]) for n, v in variables.items()}
    return Variant(draft, outputs, row, expect)


def _stored_input(
    draft: Draft, name: str, declared: onnx.ValueInfoProto, array: Array
) -> DraftTensor:
    dtype, extents = files.dtype_for(declared.type.tensor_type.elem_type), _extents(declared)
    fits = len(extents) == array.ndim and all(
        isinstance(extent, str) or extent == n
        for extent, n in zip(extents, array.shape, strict=True)
    )
    require(
        dtype == type_of(array).dtype and (fits or not declared.type.tensor_type.HasField("shape")),
        f"it is {type_text(dtype, extents)}, but its file holds {type_of(array)}",
    )
    value = draft.input(name, type_of(array), array)
    if array.ndim > 1 or array.size > _MOST_FOLDED:
        return value
    return DraftTensor(value.ref, Foldable(lambda: array, frozenset([name])))


def _generated_input(
    draft: Draft,
    name: str,
    declared: onnx.ValueInfoProto,
    extents: Mapping[str, int],
    variables: Mapping[str, str],
) -> DraftTensor:
    tensor, written = declared.type.tensor_type, _extents(declared)
    dtype = files.dtype_for(tensor.elem_type)
    require(tensor.HasField("shape"), "the model does not give its rank")
    shape = tuple(extents[each] if isinstance(each, str) else each for each in written)
    texts = [
        f"dynamic({variables[each]})" if isinstance(each, str) and each in variables else str(n)
        for each, n in zip(written, shape, strict=True)
    ]
    text = f"{dtype}[{', '.join(texts)}]" if shape else str(dtype)
    value = draft.input(name, TensorType(dtype, shape), text)
    if "mask" in name.lower() and dtype.is_integer:
        draft.keep_below(value, 2)
    return value
