"""A model's cases as spec files, with their large tensors beside them."""

import filecmp
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opspec.base import files
from opspec.base.outputs import FileKind, Output, write_together
from opspec.errors import OpspecError, SpecError
from opspec.frontends.onnx.importing import TranslatedModel
from opspec.frontends.onnx.spec import OnnxSpec
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import DATA_FILE, DataFile, dump_keys, list_keys

_SPEC = FileKind("a spec from an import", (r"\Adescription: .?Imported from .*\ntags: \[onnx\]$",))


@dataclass(frozen=True)
class SpecFiles:
    name: str
    text: str
    data: DataFile


def format_specs(name: str, origin: str, models: Sequence[TranslatedModel]) -> list[SpecFiles]:
    """One spec that sweeps the cases if they have one graph, else a spec for each."""
    data = DataFile(f"{name}.npz")
    each = [list_keys(m.program, Path(), data, _spell_swept_types(m)) for m in models]
    keys = _merge_cases(each, [model.variables for model in models])
    if keys is None:
        labels = ("_".join(map(str, model.variables.values())) for model in models)
        pairs = zip(labels, models, strict=True)
        return [format_specs(f"{name}_{label}", origin, [model])[0] for label, model in pairs]
    folded = ", ".join(models[0].folded_inputs)
    description = f"Imported from {origin}." + (f" Folded inputs: {folded}." if folded else "")
    text = dump_keys({"description": description, "tags": list(OnnxSpec.tags), **keys})
    return [SpecFiles(name, text, data)]


def _spell_swept_types(model: TranslatedModel) -> dict[str, str]:
    types = {}
    for x in model.program.graph.inputs:
        if swept := model.swept_axes.get(x.name):
            shape = enumerate(x.type.shape)
            extents = (f"dynamic({swept[axis]})" if axis in swept else str(n) for axis, n in shape)
            types[x.name] = f"{x.type.dtype}[{', '.join(extents)}]"
    return types


def _merge_cases(
    cases: Sequence[dict[str, Any]], rows: Sequence[Mapping[str, int]]
) -> dict[str, Any] | None:
    """The keys of one spec with a sweep, or None if the cases differ in more than stored data."""
    first, variables = cases[0], ", ".join(rows[0])
    stored = ("inputs", "expect") if first["expect"] else ()
    shapes = [keys | {key: list(keys[key]) for key in stored} for keys in cases]
    if any(each != shapes[0] for each in shapes):
        return None
    if not stored:
        values = [[*row.values()] if len(row) != 1 else row[variables] for row in rows]
        return {"sweep": variables and {variables: values}, **first}

    def merge_tensor(key: str, name: str) -> str:
        texts = [keys[key][name] for keys in cases]
        return f"[{', '.join(texts)}][{variables}]" if len(set(texts)) > 1 else str(texts[0])

    # The data sets are numbered anew, as they index lists.
    sweep = {variables: list(range(len(cases)))} if cases[1:] else {}
    merged = {key: {name: merge_tensor(key, name) for name in first[key]} for key in stored}
    return {"sweep": sweep, **first, **merged}


def write_specs(
    specs: Sequence[SpecFiles], folder: Path, force: bool, inputs: Collection[Path]
) -> None:
    """No file is touched until all are on the disk, and each has loaded as any spec does."""
    outputs = []
    for spec in specs:
        if spec.data.arrays:  # first, so that no spec is ever without its data
            outputs.append(Output(folder / spec.data.name, DATA_FILE, "-o", inputs))
        outputs.append(Output(folder / f"{spec.name}.yaml", _SPEC, "-o", inputs))
    with files.open_scratch_folder(folder) as scratch:
        for spec in specs:
            _write_draft(spec, scratch, folder)
        drafts = {output: scratch / output.path.name for output in outputs}
        with files.lock_folder(folder):
            changed = {out: new for out, new in drafts.items() if not _is_same(out.path, new)}
            taken = [output.path for output in changed if os.path.lexists(output.path)]
            if taken and not force:
                reasons = (f"{path} exists and differs; --force overwrites it" for path in taken)
                raise OpspecError("\n".join(reasons))
            write_together(changed)


def _write_draft(spec: SpecFiles, scratch: Path, folder: Path) -> None:
    path = scratch / f"{spec.name}.yaml"
    with files.report_write_errors(folder / path.name):
        path.write_text(spec.text, encoding="utf-8")
    with files.report_write_errors(folder / spec.data.name):
        spec.data.save(scratch)
    try:  # a spec's text has limits that a program has not
        for case in YamlSpec(path).cases():
            case.program()
    except SpecError as error:
        raise OpspecError(f"its spec is not valid: {error.message}") from None


def _is_same(old: Path, new: Path) -> bool:
    return old.is_file() and filecmp.cmp(old, new, shallow=False)
