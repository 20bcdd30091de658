"""A model's variants to spec files, with their large tensors beside them."""

import filecmp
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opspec.base import files
from opspec.base.outputs import FileKind, Output, holds_only_arrays, write_together
from opspec.errors import SpecError
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import dump_keys
from opspec.tools.importers.onnx.draft import DraftEntry, type_of
from opspec.tools.importers.onnx.errors import Refusal, require
from opspec.tools.importers.onnx.literals import literal_text
from opspec.tools.importers.onnx.variants import Variant
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F16

_SECTIONS = ("input.", "constant.", "expect.")  # how the names of our arrays start
_KINDS = {
    ".yaml": FileKind(
        "a spec from an import", (r"\Adescription: .?Imported from .*\ntags: \[onnx\]$",)
    ),
    # Weights are often kept beside their model, under its name.
    ".npz": FileKind("an import's data", (), lambda path: holds_only_arrays(path, _SECTIONS)),
}


@dataclass
class SpecFiles:
    name: str
    text: str = ""
    arrays: dict[str, Any] = field(default_factory=dict)

    @property
    def file_names(self) -> list[str]:
        """The data first, so that no spec is ever without it."""
        return ([f"{self.name}.npz"] if self.arrays else []) + [f"{self.name}.yaml"]


def specs_for(name: str, source: str, variants: Sequence[Variant]) -> list[SpecFiles]:
    """One spec that sweeps the variants if they have one graph, else a spec for each."""

    def graph(variant: Variant) -> object:
        draft = variant.draft
        constants = {key: _identity(data) for key, data in draft.constants.items()}
        generated = {key: isinstance(data, str) and data for key, data in draft.inputs.items()}
        return draft.lines, draft.definitions, variant.outputs, constants, generated

    if len(variants) == 1 or all(graph(each) == graph(variants[0]) for each in variants[1:]):
        return [_spec(name, source, variants)]
    labels = ["_".join(map(str, each.variables.values())) for each in variants]
    by_label = dict(zip(labels, variants, strict=True))
    return [_spec(f"{name}_{label}", source, [each]) for label, each in by_label.items()]


def write(specs: Sequence[SpecFiles], folder: Path, force: bool, inputs: Collection[Path]) -> None:
    """No file is touched until all are on the disk, and each has loaded as any spec does."""
    paths = [folder / name for spec in specs for name in spec.file_names]
    outputs = [Output(path, _KINDS[path.suffix], "-o", inputs) for path in paths]
    with files.open_scratch_folder(folder) as scratch:
        for spec in specs:
            _stage(spec, scratch, folder)
        drafts = {output: scratch / output.path.name for output in outputs}
        with files.lock_folder(folder):
            changed = {out: draft for out, draft in drafts.items() if not _same(out.path, draft)}
            taken = [output.path for output in changed if os.path.lexists(output.path)]
            reasons = (f"{path} exists and differs; --force overwrites it" for path in taken)
            require(force or not taken, "\n".join(reasons))
            write_together(changed)


def _stage(spec: SpecFiles, scratch: Path, folder: Path) -> None:
    text_name, data_name = f"{spec.name}.yaml", f"{spec.name}.npz"
    with files.report_write_errors(folder / text_name):
        (scratch / text_name).write_text(spec.text, encoding="utf-8")
    if spec.arrays:
        with (
            files.report_write_errors(folder / data_name),
            (scratch / data_name).open("wb") as file,
        ):
            np.savez(file, **spec.arrays)
    try:
        for case in YamlSpec(scratch / text_name).cases():
            case.program()
    except SpecError as error:
        raise Refusal(f"its spec is not valid: {error.message}") from None


def _same(old: Path, new: Path) -> bool:
    return old.is_file() and filecmp.cmp(old, new, shallow=False)


def _identity(data: Array | str) -> object:
    return data if isinstance(data, str) else (data.dtype, data.shape, data.tobytes())


def _spec(name: str, source: str, variants: Sequence[Variant]) -> SpecFiles:
    spec, first = SpecFiles(name), variants[0]
    draft, sweep = first.draft, _sweep(variants)

    def tensors(section: str, columns: Sequence[Mapping[str, Array | str]]) -> dict[str, str]:
        texts = {}
        for key in columns[0]:
            items = [each[key] for each in columns]
            if len(items) == 1 or len(set(map(_identity, items))) == 1:
                texts[key] = _tensor_text(spec, f"{section}.{key}", items[0])
                continue
            listed = [_tensor_text(spec, f"{section}.{key}.{n}", v) for n, v in enumerate(items)]
            texts[key] = f"[{', '.join(listed)}][{next(iter(first.variables))}]"
        return texts

    folded = ", ".join(sorted(draft.folded))
    graph = _entries(draft.lines)
    spec.text = dump_keys(
        {
            "description": f"Imported from {source}."
            + (f" Folded inputs: {folded}." if folded else ""),
            "tags": ["onnx"],
            "sweep": sweep,
            "define": {
                f"{key}({', '.join(parameters)})": _entries(lines)
                for key, (parameters, lines) in draft.definitions.items()
            },
            "inputs": tensors("input", [each.draft.inputs for each in variants]),
            "constants": tensors("constant", [draft.constants]),
            "graph": graph,
            "outputs": first.outputs if ", ".join(first.outputs) != list(graph)[-1] else [],
            "expect": tensors("expect", [each.expect for each in variants]),
        }
    )
    return spec


def _entries(lines: Sequence[DraftEntry]) -> dict[str, str]:
    return {", ".join(line.names): line.text for line in lines}


def _sweep(variants: Sequence[Variant]) -> dict[str, list[Any]]:
    names = list(variants[0].variables)
    if variants[0].expect:  # the data sets are numbered anew, as they index lists
        return {names[0]: list(range(len(variants)))} if variants[1:] else {}
    rows = [list(each.variables.values()) for each in variants]
    return {", ".join(names): [row if row[1:] else row[0] for row in rows]} if names else {}


def _tensor_text(spec: SpecFiles, key: str, data: Array | str) -> str:
    if isinstance(data, str):
        return data
    if text := literal_text(data):
        return text
    # NumPy's formats have neither bf16 nor fp8; f32 holds them exactly.
    dtype = type_of(data).dtype
    stored = dtype if dtype == F16 else dtype.working
    spec.arrays[key] = data.astype(stored.numpy, copy=False)
    converted = f", dtype={dtype}" if stored != dtype else ""
    return f"load({f'{spec.name}.npz'!r}, {key!r}{converted})"
