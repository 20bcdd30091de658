"""A program back to a spec with no sweep, whose one case has the same graph and data."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from opspec.spec.data import Source
from opspec.spec.expressions import LITERALS
from opspec.spec.program import Program
from opspec_lowering.dtypes import BOOL, F16
from opspec_lowering.extents import is_dynamic
from opspec_lowering.graph import Node, Number, Ref
from opspec_lowering.ops import OPS
from opspec_lowering.registry import REQUIRED

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "matmul": "@"}
_SYMBOLS |= {"less": "<", "greater": ">", "less_equal": "<=", "greater_equal": ">="}


def spec_text(program: Program, folder: Path, description: str = "") -> str:
    """For a file in `folder`."""
    graph = program.graph

    def tensors(sources: Mapping[str, Source]) -> dict[str, str]:
        return {name: source_text(source, folder) for name, source in sources.items()}

    taken = {*program.sources, *graph.outputs, *(r.name for n in graph.nodes for r in n.results)}
    entries = {", ".join(r.name for r in n.results): node_text(n, taken) for n in graph.nodes}
    entries |= {name: ref.name for name, ref in graph.outputs.items() if name != ref.name}
    outputs = list(graph.outputs)
    entries = entries or {f"{outputs[0]}_": outputs[0]}
    return dump(
        {
            "description": description,
            "seed": program.seed,
            "inputs": tensors({ref.name: program.sources[ref.name] for ref in graph.inputs}),
            "constants": tensors({ref.name: program.sources[ref.name] for ref in graph.constants}),
            "graph": entries,
            "outputs": outputs if ", ".join(outputs) != list(entries)[-1] else [],
            "expect": tensors(program.expect),
            "tolerance": {k: v.model_dump(exclude_none=True) for k, v in program.tolerance.items()},
        }
    )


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
    return f"{source.generator}({', '.join(map(value_text, (source.type, *arguments)))})"


def node_text(node: Node, taken: Collection[str] = ()) -> str:
    """`taken` are the tensors' names, which would hide an attribute's bare word."""
    parameters = OPS[node.op].parameters
    given = {n: v for n, v in node.arguments.items() if v != parameters[n].default}
    operands = list(node.operands)
    # A bare number takes its dtype from a tensor beside it; any other needs its dtype written.
    beside = any(parameters[n].promoted and isinstance(v, Ref) for n, v in given.items())

    def text(name: str, value: Any) -> str:
        if isinstance(value, tuple) and parameters[name].several:
            return f"[{', '.join(text(name, item) for item in value)}]"
        if isinstance(value, Number):
            bare = value_text(bool(value.value) if value.type.dtype == BOOL else value.value)
            return bare if beside and parameters[name].promoted else f"full({value.type}, {bare})"
        kind = parameters[name].kind
        is_word = isinstance(value, str) and kind is not None and (kind.choices or value.isupper())
        plain = is_word and value.isidentifier() and value not in (*taken, *LITERALS)
        return value if plain else value_text(value)

    if node.op == "getitem":
        return f"{text('x', given['x'])}[{', '.join(map(value_text, given['index'])) or '...'}]"
    if node.op in _SYMBOLS and len(given) == len(operands) == 2:
        return f" {_SYMBOLS[node.op]} ".join(text(*item) for item in given.items())
    parts, positional = [], True
    for name, parameter in parameters.items():
        positional &= name in given and (parameter.default is REQUIRED or parameter.kind is None)
        if name in given:
            parts.append(("" if positional else f"{name}=") + text(name, given[name]))
    return f"{node.op}({', '.join(parts)})" + "[0]" * _lists_one(node)


def _lists_one(node: Node) -> bool:
    return len(node.results) == 1 and isinstance(OPS[node.op].result_types(node.arguments), list)


def value_text(value: Any) -> str:
    """A value as an expression."""
    match value:
        case bool():
            return str(value).lower()
        case int() if is_dynamic(value):
            return _extent_text(value)
        case Ref():
            return value.name
        case tuple() | list():
            return f"[{', '.join(map(value_text, value))}]"
        case slice():
            ends = [
                "" if n is None else value_text(n) for n in (value.start, value.stop, value.step)
            ]
            return ":".join(ends).removesuffix(":")
    return "..." if value is ... else repr(value)


def _extent_text(extent: Any) -> str:
    how, left, right = extent.origin or ("", 0, 0)
    if how == "dim":
        return f"shape({left})[{right}]"
    symbol = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}.get(how)
    return f"({value_text(left)} {symbol} {value_text(right)})" if symbol else str(int(extent))


def self_contained(program: Program, data_file: Path) -> Program:
    """Copies what the program loads, if anything, into one .npz file, and loads it from there."""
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
    return dataclasses.replace(program, sources=sources, expect=expect)
