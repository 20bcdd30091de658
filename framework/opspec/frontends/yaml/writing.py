"""A program back to a spec with no sweep, whose one case has the same graph and data."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from opspec.frontends.yaml.tracing import GRADIENT_STEP
from opspec.language.expressions import LITERALS
from opspec.language.printing import NO_EXTENTS, Extents, value_text
from opspec.program.data import Source
from opspec.program.program import Program
from opspec_lowering.graph import GradientStep, Graph, Node, Number, Ref, TensorType, with_operands
from opspec_lowering.graph.attributes import LAYOUT, PLAIN_LAYOUT
from opspec_lowering.graph.dtypes import BOOL, F16
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.subgraphs import bodies
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.registry import REQUIRED, Parameter

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "matmul": "@"}
_SYMBOLS |= {"less": "<", "greater": ">", "less_equal": "<=", "greater_equal": ">="}


def spec_text(program: Program, folder: Path, description: str = "") -> str:
    """For a file in `folder`."""
    graph = program.graph

    def tensors(sources: Mapping[str, Source]) -> dict[str, str]:
        return {name: source_text(source, folder) for name, source in sources.items()}

    taken = {*program.sources, *graph.outputs, *(r.name for n in graph.nodes for r in n.results)}
    writer = _Writer(taken)
    entries = writer.entries(graph.nodes)
    entries |= {name: ref.name for name, ref in graph.outputs.items() if name != ref.name}
    outputs = list(graph.outputs)
    entries = entries or {f"{outputs[0]}_": outputs[0]}
    own = program.mlir_file
    return dump(
        {
            "description": description,
            "seed": program.seed,
            "define": writer.definitions,
            "inputs": tensors({ref.name: program.sources[ref.name] for ref in graph.inputs}),
            "constants": tensors({ref.name: program.sources[ref.name] for ref in graph.constants}),
            "mlir": own and Path(os.path.relpath(own.saved_as or own.file, folder)).as_posix(),
            "function": own and own.function,
            "graph": program.has_graph and entries,
            "outputs": program.has_graph and ", ".join(outputs) != list(entries)[-1] and outputs,
            "in_place": dict(graph.in_place),
            "expect": tensors(program.expect),
            "allow": sorted(program.allow),
            "tolerance": {k: v.given() for k, v in program.tolerance.items()},
        }
    )


class _Writer:
    """Writes nodes as entries, and their bodies as definitions."""

    def __init__(self, taken: set[str]) -> None:
        self.definitions: dict[str, dict[str, str]] = {}
        self._taken = taken

    def entries(self, nodes: Sequence[Node]) -> dict[str, str]:
        entries, extents = {}, dict[int, str]()
        for node in nodes:
            named = {key: self._defined(key, body, node) for key, body in bodies(node).items()}
            written = dataclasses.replace(node, arguments={**node.arguments, **named})
            names = ", ".join(ref.name for ref in node.results)
            entries[names] = _mark_step(node_text(written, self._taken, extents), node.step)
            for ref in node.results:
                for axis, extent in enumerate(ref.type.shape):
                    if is_dynamic(extent):
                        extents.setdefault(id(extent), f"shape({ref.name})[{axis}]")
        return entries

    def _defined(self, role: str, body: Graph, node: Node) -> Ref:
        """What stands for the body in a call. `args` keep their names inside, since a dynamic
        extent is written with its input's."""
        name, args = self._fresh(role), node.arguments["args"] or ()
        own = body.inputs[: len(body.inputs) - len(args)]
        names = {ref.name: self._fresh("p") for ref in own}
        for inner, outer in zip(body.inputs[len(own) :], args, strict=True):
            names[inner.name] = self._fresh("p") if outer.name in names.values() else outer.name
        header = f"{name}({', '.join(names.values())})"
        names |= {ref.name: self._fresh("v") for each in body.nodes for ref in each.results}

        def renamed(x: Any) -> Any:
            return Ref(names[x.name], x.type) if isinstance(x, Ref) else x

        nodes = [
            dataclasses.replace(
                n,
                arguments=with_operands(n.arguments, renamed),
                results=(*map(renamed, n.results),),
            )
            for n in body.nodes
        ]
        entries, results = self.entries(nodes), [*map(renamed, body.outputs.values())]
        if not nodes or results != list(nodes[-1].results):
            entries[self._fresh("result")] = value_text(results if results[1:] else results[0])
        self.definitions[header] = entries
        return Ref(name, TensorType(BOOL))

    def _fresh(self, stem: str) -> str:
        name = next(n for k in itertools.count(1) if (n := f"{stem}{k}") not in self._taken)
        self._taken.add(name)
        return name


def _mark_step(text: str, step: GradientStep | None) -> str:
    """So that a backward graph is judged as it was when `grad` wrote it."""
    if step is None:
        return text
    wide = "" if step.may_round else ", may_round=false"
    return f"{GRADIENT_STEP}({text}, {step.op!r}, {step.dtype}{wide})"


class _Dumper(yaml.SafeDumper):
    """Lays a spec out as people do: mappings in blocks, lists on one line."""


_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)


def dump(keys: Mapping[str, Any]) -> str:
    """A spec's text, less the keys that are empty."""
    kept = {key: value for key, value in keys.items() if value}
    return yaml.dump(kept, Dumper=_Dumper, sort_keys=False, width=1 << 30, allow_unicode=True)


def source_text(source: Source, folder: Path) -> str:
    if source.generator == "default":
        return str(source.type)
    if source.generator == "load":
        path, name = source.arguments
        named = [] if name is None else [repr(name)]
        file = repr(Path(os.path.relpath(path, folder)).as_posix())
        return f"load({', '.join([file, *named])}, dtype={source.type.dtype})"
    arguments = (source.arguments,) if source.generator == "values" else source.arguments
    return f"{source.generator}({', '.join([str(source.type), *map(value_text, arguments)])})"


def node_text(node: Node, taken: Collection[str] = (), extents: Extents = NO_EXTENTS) -> str:
    """`taken` are the tensors' names, which would hide an attribute's bare word."""
    parameters = OPS[node.op].parameters
    given = {n: v for n, v in node.arguments.items() if not _is_same(v, parameters[n].default)}
    operands = list(node.operands)

    def text(name: str, value: Any) -> str:
        if isinstance(value, tuple) and parameters[name].several:
            return f"[{', '.join(text(name, item) for item in value)}]"
        if isinstance(value, Number):
            # It was written bare, so it gets the same dtype when it is written bare again.
            return value_text(bool(value.value) if value.type.dtype == BOOL else value.written)
        kind = parameters[name].kind
        is_word = (
            kind and isinstance(value, str) and (kind.choices or kind in (LAYOUT, PLAIN_LAYOUT))
        )
        plain = is_word and value.isidentifier() and value not in taken and value not in LITERALS
        return value if plain else value_text(_shortest(value, parameters[name]), extents)

    if node.op == "getitem":
        index = ", ".join(value_text(item, extents) for item in given["index"])
        return f"{text('x', given['x'])}[{index or '...'}]"
    has_tensor = any(isinstance(operand, Ref) for operand in operands)
    if node.op in _SYMBOLS and len(given) == len(operands) == 2 and has_tensor:
        return f" {_SYMBOLS[node.op]} ".join(text(*item) for item in given.items())
    parts, positional = [], True
    for name, parameter in parameters.items():
        positional &= name in given and (parameter.default is REQUIRED or parameter.kind is None)
        if name in given:
            parts.append(("" if positional else f"{name}=") + text(name, given[name]))
    return f"{node.op}({', '.join(parts)})" + ("[0]" if _lists_one(node) else "")


def _is_same(a: Any, b: Any) -> bool:
    """Stricter than ==, which takes -0.0 for 0.0 and a dynamic extent for its value."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return a == b and not is_dynamic(a) and str(a).startswith("-") == str(b).startswith("-")


def _shortest(value: Any, parameter: Parameter) -> Any:
    """Such as 1 for [[1, 1]], where the attribute reads the two alike."""
    short = value
    while isinstance(short, tuple) and short and all(_is_same(n, short[0]) for n in short):
        short = short[0]
    is_extents = parameter.name in ("shape", "sizes")
    reads_alike = parameter.kind and not is_extents and _is_same(parameter.kind.read(short), value)
    return short if reads_alike else value


def _lists_one(node: Node) -> bool:
    with contextlib.suppress(Exception):  # a node whose rule raises is written to show just that
        listed = isinstance(OPS[node.op].result_types(node.arguments), list)
        return listed and len(node.results) == 1
    return False


def self_contained(program: Program, data_file: Path) -> Program:
    """Copies what the program loads, if anything, into one .npz file, and loads it from there.

    Its MLIR file, if it has one, goes beside that.
    """
    arrays: dict[str, Any] = {}

    def moved(sources: Mapping[str, Source], prefix: str) -> dict[str, Source]:
        copies = dict(sources)
        for name, source in sources.items():
            if source.generator == "load":
                array, dtype = program.array(name, source), source.type.dtype
                # NumPy's formats have neither bf16 nor fp8; f32 holds them exactly.
                arrays[prefix + name] = array if dtype == F16 else array.astype(dtype.working.numpy)
                copies[name] = Source("load", source.type, (data_file, prefix + name))
        return copies

    sources, expect = moved(program.sources, "data."), moved(program.expect, "expect.")
    if arrays:
        np.savez(data_file, **arrays)
    if own := program.mlir_file:
        path = data_file.with_suffix(".mlir")
        path.write_text(own.source.lstrip("\n"), encoding="utf-8")
        own = dataclasses.replace(own, saved_as=str(path))
    return dataclasses.replace(program, sources=sources, expect=expect, mlir_file=own)
