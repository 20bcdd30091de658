"""Prints a program as a spec for a person to read. Its one case has the same graph and data."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from opspec.base import files
from opspec.base.outputs import FileKind, Output, holds_only_arrays, write_together
from opspec.base.suffixes import ONNX_SUFFIX
from opspec.frontends.yaml.scopes import list_scopes
from opspec.frontends.yaml.writing.calls import format_node
from opspec.frontends.yaml.writing.graphs import (
    EXPRESSION_WIDTH,
    GraphWriter,
    count_reads,
    is_made_up,
)
from opspec.frontends.yaml.writing.tensors import (
    DataFile,
    format_path,
    format_source,
    list_elements,
)
from opspec.language.names import UniqueNames, is_name, make_dotted_name
from opspec.program.data import Source
from opspec.program.onnx import WRITTEN, name_data_file
from opspec.program.program import Program
from opspec_lowering.graph import Graph, Ref
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.strides import count_storage
from opspec_lowering.ops.views import View, find_views

__all__ = [
    "DATA_FILE",
    "DataFile",
    "dump_keys",
    "format_node",
    "format_spec",
    "list_keys",
    "open_model_outputs",
    "save_spec",
    "write_spec",
]

# Weights are often kept under their spec's name, so a file of ours is told by its arrays' names.
# Release 0.1 called an import's arrays `input.` and `constant.`.
_PREFIXES = ("data.", "expect.", "input.", "constant.")
DATA_FILE = FileKind("a spec's data", (), lambda path: holds_only_arrays(path, _PREFIXES))
_SAVED = "# Saved by opspec.\n"
_SAVED_SPEC = FileKind("a saved spec", (rf"\A{_SAVED}",))
_SAVED_MLIR = FileKind("a saved spec's MLIR", (r"\A// Saved by opspec\.$",))
_MODEL = FileKind("a model that opspec wrote", (re.escape(WRITTEN),))
_STORED = ("held", "load")
_LITERAL = ("full", "values")


def format_spec(program: Program, folder: Path, description: str = "") -> str:
    """For a file in `folder`. It names the files that the program loads, where they are now."""
    return dump_keys({"description": description, **list_keys(program, folder)})


def write_spec(
    program: Program,
    path: Path,
    description: str = "",
    data_file: Path | None = None,
    with_scopes: bool = False,
) -> str:
    """Writes a spec that needs nothing outside its folder, and gives its text.

    Held and loaded tensors go into `data_file`, which is in that folder, and is NAME.npz unless
    given. The program's own MLIR or ONNX, if it has any, goes beside that. All are overwritten.
    """
    data_file = data_file or path.with_suffix(".npz")
    data = DataFile(data_file.name)
    if own := program.mlir_file:
        copy = data_file.with_suffix(".mlir")
        copy.write_text(own.inline_parameters(own.source).lstrip("\n"), encoding="utf-8")
        own = dataclasses.replace(own, saved_as=str(copy))
        program = dataclasses.replace(program, mlir_file=own)
    if model := program.onnx_file:
        model.save(program.graph, copy := data_file.with_suffix(ONNX_SUFFIX))
        program = dataclasses.replace(program, onnx_file=dataclasses.replace(model, path=copy))
    text = dump_keys(
        {"description": description, **list_keys(program, path.parent, data, None, with_scopes)}
    )
    data.save(path.parent)
    path.write_text(text, encoding="utf-8")
    return text


def save_spec(program: Program, path: Path, description: str = "") -> None:
    """As `write_spec`, for a path of the user's: it writes all of its files or none, and replaces
    only those of an earlier call. Raises OpspecError."""
    with files.open_scratch_folder(path.parent, path) as scratch, files.report_write_errors(path):
        draft = scratch / path.name
        text = write_spec(program, draft, description, with_scopes=True)
        contents: dict[Output, files.Content] = {}
        if (data := draft.with_suffix(".npz")).exists():
            contents[Output(path.with_suffix(".npz"), DATA_FILE, "save")] = data
        if program.mlir_file:
            mark = _SAVED.replace("#", "//")
            mlir = draft.with_suffix(".mlir").read_text("utf-8").removeprefix(mark)
            contents[Output(path.with_suffix(".mlir"), _SAVED_MLIR, "save")] = mark + mlir
        if program.onnx_file:
            outputs = open_model_outputs(path.with_suffix(ONNX_SUFFIX), "save")
            contents |= {
                e: scratch / e.path.name for e in outputs if (scratch / e.path.name).exists()
            }
        write_together(contents | {Output(path, _SAVED_SPEC, "save"): _SAVED + text})


def open_model_outputs(path: Path, option: str, inputs: Collection[Path] = ()) -> list[Output]:
    """The files that `write_spec` may write for a model at `path`, in the order of writing."""
    data = FileKind("the data of a model that opspec wrote", (), lambda _: _MODEL.includes(path))
    return [
        Output(name_data_file(path), data, option, inputs),
        Output(path, _MODEL, option, inputs),
    ]


def list_keys(
    program: Program,
    folder: Path,
    data: DataFile | None = None,
    input_types: Mapping[str, str] | None = None,
    with_scopes: bool = False,
) -> dict[str, Any]:
    """The keys of a program's spec, for `dump_keys`.

    Held and loaded tensors are added to `data`. `input_types` are other spellings of some inputs'
    types, such as `f32[dynamic(batch), 8]` in a spec that sweeps `batch`. `with_scopes`
    keeps the names of a model's parts that the entries' names do not spell.
    """
    program = program.fold_calls()
    graph = program.graph
    has_file = program.follows_mlir or program.onnx_file
    if has_file:  # that holds the constants and the ops
        graph = dataclasses.replace(graph, constants=(), nodes=(), in_place={})
        sources = {x.name: program.sources[x.name] for x in graph.inputs}
        program = dataclasses.replace(program, graph=graph, sources=sources)
    sources = {name: list_elements(source) for name, source in program.sources.items()}
    names = UniqueNames(graph.outputs)
    texts = _spell_sources(program, sources, names)
    late = {x.name: sources[x.name] for x in graph.constants if _lists_extents(sources[x.name])}

    views = _find_short_views(graph, sources)
    graph = dataclasses.replace(graph, nodes=graph.nodes[len(views) :])
    texts |= {view.result.name: texts[name] for name, view in views.items()}

    def format_tensor(key: str, name: str, source: Source) -> str:
        if name in views and source is sources[name]:
            viewed = dataclasses.replace(source, type=views[name].result.type)
            return f"strided({format_source(viewed, folder)}, {list(views[name].strides)})"
        if data and source.generator in _STORED:
            return data.add_array(key, program.array(name, source), source.type.dtype)
        if source.generator == "held":
            raise ValueError(f"'{name}' is too large to list; use write_spec")
        return format_source(source, folder, (input_types or {}).get(name))

    def declare(refs: tuple[Ref, ...]) -> dict[str, str]:
        return {
            texts[ref.name]: format_tensor(f"data.{texts[ref.name]}", ref.name, sources[ref.name])
            for ref in refs
            if texts[ref.name] in names.taken and ref.name not in late
        }

    for name, ref in graph.outputs.items():
        if name == ref.name or (is_made_up(ref.name) and ref.name not in graph.outputs):
            texts.setdefault(ref.name, name)
    definitions: dict[str, dict[str, str]] = {}
    keys: dict[str, Any] = {"seed": program.seed, "define": definitions}
    keys |= {"inputs": declare(graph.inputs), "constants": declare(graph.constants)}
    if own := program.mlir_file:
        keys |= {"mlir": format_path(own.saved_as or own.file, folder), "function": own.function}
    if program.onnx_file:
        keys["onnx"] = format_path(program.onnx_file.path, folder)
    if not has_file:
        writer = GraphWriter(graph, texts, names, definitions)
        entries = writer.write_entries(late)
        spelt = {name: writer.spell(ref) for name, ref in graph.outputs.items()}
        entries |= {name: text for name, text in spelt.items() if name != text}
        outputs = list(graph.outputs)
        entries = entries or {names.claim(f"{outputs[0]}_"): outputs[0]}
        keys |= {"graph": entries, "outputs": ", ".join(outputs) != list(entries)[-1] and outputs}
        keys["scopes"] = with_scopes and list_scopes(writer.scopes)
    return keys | {
        "in_place": {y: texts[x] for y, x in graph.in_place.items()},
        "expect": {
            name: format_tensor(f"expect.{name}", name, list_elements(source))
            for name, source in program.expect.items()
        },
        "allow": sorted(program.allow),
        "tolerance": {dtype: each.given() for dtype, each in program.tolerance.items()},
    }


def _find_short_views(graph: Graph, sources: Mapping[str, Source]) -> dict[str, View]:
    """The inputs for which `strided(...)` reads back as the same storage and the same node.

    Any other is written as its storage and an `as_strided`, which means the same.
    """
    views, short = find_views(graph), dict[str, View]()
    for name, node in zip((x.name for x in graph.inputs if x.name in views), graph.nodes):  # noqa: B905
        view, source = views[name], sources[name]
        is_listed = source.generator in (*_STORED, "values", "page_table")
        is_whole = source.type.size == count_storage(view.shape, view.strides)
        if is_listed or not is_whole or node.results != (view.result,) or node.step:
            break
        short[name] = view
    return short


def _spell_sources(
    program: Program, sources: Mapping[str, Source], names: UniqueNames
) -> dict[str, str]:
    """Each input's and constant's name, or for a short literal that is read once, the literal.

    Generated data depends on the name, so a name is changed only if the data is fixed.
    """
    graph, reads = program.graph, count_reads(program.graph)
    outputs = {ref.name for ref in graph.outputs.values()}
    fixed = {name for name, each in sources.items() if each.generator in (*_STORED, *_LITERAL)}
    unnamed = {ref.name for ref in graph.constants if ref.name in fixed and is_made_up(ref.name)}
    unnamed -= graph.outputs.keys()
    texts = {name: name for name in sources if name not in unnamed and is_name(name)}
    names.taken.update(texts)
    for ref in (each for each in (*graph.inputs, *graph.constants) if each.name not in texts):
        source = sources[ref.name]
        if ref.name not in unnamed:
            texts[ref.name] = names.claim(make_dotted_name(ref.name))
            continue
        may_nest = source.generator in _LITERAL and reads[ref.name] == 1 and ref.name not in outputs
        literal = format_source(source, Path()) if may_nest and not _lists_extents(source) else ""
        is_short = 0 < len(literal) <= EXPRESSION_WIDTH // 2
        texts[ref.name] = literal if is_short else names.claim_numbered("constant")
    return texts


def _lists_extents(source: Source) -> bool:
    return source.generator in _LITERAL and any(map(is_dynamic, source.arguments))


class _Dumper(yaml.SafeDumper):
    """Lays a spec out as people do: mappings in blocks, lists on one line."""


_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)


def dump_keys(keys: Mapping[str, Any]) -> str:
    """A spec's text, less the keys that are empty."""
    kept = {key: value for key, value in keys.items() if value}
    return yaml.dump(kept, Dumper=_Dumper, sort_keys=False, width=1 << 30, allow_unicode=True)
