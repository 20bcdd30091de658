"""Writes a case's folder: whole or not at all, and the same bytes each time."""

import io
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from opspec.backends.assumptions import find_broken
from opspec.backends.emitting import find_emission
from opspec.backends.failure import Failure
from opspec.backends.iree.backend import Iree
from opspec.backends.iree.devices import format_signature
from opspec.backends.iree.parameters import find_parameters
from opspec.backends.iree.session import IreeSession, emit_mlir
from opspec.backends.protocol import CompileTask, Target
from opspec.backends.weights import WEIGHTS_FILE
from opspec.base import files
from opspec.base.names import make_safe
from opspec.errors import OpspecError
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import write_spec
from opspec.program.case import Case
from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.program.rounding import spacing
from opspec.reference.ties import Ties, encode_ties
from opspec.result.outcome import GIVEN
from opspec.result.text import format_finding, format_findings
from opspec.run.layered import LayeredRun, judge_reference
from opspec.run.prepared import build_program, estimate_longest_loop
from opspec.run.runner import Runner
from opspec.tools.export.folders import explain_keeping, require_replaceable
from opspec.tools.export.manifest import (
    FILE_NAME,
    DataSet,
    Manifest,
    StoredCheck,
    StoredKnownFailure,
    StoredLayers,
    StoredTarget,
    TensorFile,
    checksum,
)
from opspec.verdict.comparison import Expectation
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import dtype_of
from opspec_lowering.graph.packing import to_carrier
from opspec_lowering.graph.weights import SCOPE

_FLAG_FILE = "run_module_io_flags.txt"
_PLAIN_FIELDS = (
    "rms",
    "source",
    "layout",
    "typical_share",
    "gain_share",
    "data_size",
    "has_special_inputs",
    "allowed_suffices",
)
_DRIVERS = {"cpu": "local-task", "vmvx": "local-task", "rocm": "hip"}


def name_folder(case: Case) -> str:
    name = "-".join(filter(None, [case.spec.name, case.label]))
    return name if len(name) <= 200 else make_safe(f"{name} ")


def export_case(
    case: Case, targets: Sequence[Target], runner: Runner, folder: Path, replace: bool = False
) -> Manifest:
    """A target that does not compile is recorded in the manifest, with the error."""
    with files.build_folder(folder, require_replaceable if replace else None) as draft:
        return _fill_folder(draft, case, targets, runner)


def find_same_export(
    case: Case, targets: Sequence[Target], runner: Runner, folder: Path
) -> Manifest | None:
    """The manifest, if the folder holds just what `export_case` would write."""
    if explain_keeping(folder):
        return None
    with files.open_scratch_folder(folder.parent) as draft, files.report_write_errors(folder):
        manifest = _fill_folder(draft, case, targets, runner)
        names = [sorted(path.name for path in each.iterdir()) for each in (draft, folder)]
        is_same = names[0] == names[1] and checksum(draft / FILE_NAME) == checksum(
            folder / FILE_NAME
        )
    return manifest if is_same else None


def _fill_folder(folder: Path, case: Case, targets: Sequence[Target], runner: Runner) -> Manifest:
    for target in targets:
        if not isinstance(target.backend, Iree):
            raise OpspecError(f"an export is for IREE's stock tools, and {target.name} is not IREE")
    program = build_program(case, runner.options)
    oracle = Oracle(program)
    layered = _choose_layered(oracle, targets, runner)
    given, *further = _write_data_sets(folder, oracle, targets, runner)
    about, data_file = f"The case {case.id}.", folder / "data.npz"
    text = write_spec(program, folder / "spec.yaml", about, data_file, with_scopes=bool(layered))
    # From the written spec, so that the locations are its lines and name no other place.
    written = YamlSpec(folder / "spec.yaml", text, file="spec.yaml").cases()[0].program()
    models = [_emit_model(written, target) for target in targets]
    sources = [
        "model.mlir" if model == models[0] else f"model.{_name_module(target)}.mlir"
        for model, target in zip(models, targets, strict=True)
    ]
    for source, model in zip(sources, models, strict=True):
        (folder / source).write_text(model, encoding="utf-8")
    compiled = [
        _write_module(folder, case, *pair, runner) for pair in zip(models, targets, strict=True)
    ]
    for target, record in zip(targets, compiled, strict=True):
        if target.name in layered and record.file:
            record.layers = _write_layers(folder, written, target, runner)
            _rename_pinned(record, _open_layers(program, target, runner))
    weights = _write_weights(folder, CompileTask(written, targets[0], output_buffers=False))
    script = _format_script(compiled, sources, [given, *further], bool(weights))
    (folder / "run.sh").write_text(script)
    (folder / "run.sh").chmod(0o755)
    manifest = Manifest(
        case=case.id,
        iree=targets[0].backend.version,
        **dict(given),
        longest_loop=estimate_longest_loop(program),
        further=further,
        in_place=dict(program.graph.in_place),
        own_liberties=sorted(program.allow),
        weights=weights,
        targets=compiled,
        sha256={path.name: checksum(path) for path in sorted(folder.iterdir())},
    )
    (folder / FILE_NAME).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return manifest


def _choose_layered(given: Oracle, targets: Sequence[Target], runner: Runner) -> set[str]:
    """The targets on which a run would judge it by layers. Then any data set will do, as there."""
    options, chosen = runner.options, set[str]()
    for target in targets if options.layers is not False else ():
        allow = options.liberties(target, given.program)
        if _open_layers(given.program, target, runner).plan(given, allow):
            chosen.add(target.name)
            given.has_layers |= judge_reference(given, allow).status == "inconclusive"
    return chosen


def _open_layers(program: Program, target: Target, runner: Runner) -> LayeredRun:
    task = CompileTask(program, target, output_buffers=False)
    return LayeredRun(task, bool(runner.options.layers), runner.sessions.of(target).compile)


def _write_layers(folder: Path, program: Program, target: Target, runner: Runner) -> StoredLayers:
    run = _open_layers(program, target, runner)
    record = StoredLayers(
        file=None,
        is_asked=bool(runner.options.layers),
        keeps_calls=run.keeps_calls,
        takes_models=target.takes_models,
    )
    stem = f"{_name_module(target)}.layers"
    try:
        layered = run.get_layered_task().program
        model = _emit_model(layered, target)
        (folder / f"{stem}.mlir").write_text(model, encoding="utf-8")
        module = _compile_model(model, target, runner)
    except Failure as failure:
        return record.model_copy(update={"error": str(failure.outcome)})
    except OpspecError as error:
        return record.model_copy(update={"error": str(error)})
    (folder / f"{stem}.vmfb").write_bytes(module)
    return record.model_copy(
        update={"file": f"{stem}.vmfb", "outputs": list(layered.graph.outputs)}
    )


def _rename_pinned(record: StoredTarget, original: LayeredRun) -> None:
    """A value that had no name of the user's has another one in the written spec."""
    if not (record.known_failures and record.layers and record.layers.file):
        return
    outputs = original.get_layered_task().program.graph.outputs
    names = dict(zip(outputs, record.layers.outputs, strict=False))
    for entry in record.known_failures:
        entry.wrong = {
            re.sub(r"[^\s,]+", lambda word: names.get(word[0], word[0]), key): amounts
            for key, amounts in entry.wrong.items()
        }


def _compile_model(model: str, target: Target, runner: Runner) -> bytes:
    session = runner.sessions.of(target)
    assert isinstance(session, IreeSession)
    return session.compiler.compile(model, target)


def _write_weights(folder: Path, task: CompileTask) -> dict[str, tuple[int, int]]:
    """Gives their places. Most cases have none, and get no file."""
    if not (weights := find_parameters(task).get(SCOPE)):
        return {}
    with (folder / WEIGHTS_FILE).open("wb") as file:
        weights.write(file)
    return {name: (at.start, at.stop) for name, at in weights.spans.items()}


def _emit_model(program: Program, target: Target) -> str:
    task = CompileTask(program, target, output_buffers=False)
    if task.via == "linalg":
        return emit_mlir(task, locations=True)
    try:
        return target.backend.source(task)
    except Failure as failure:
        raise OpspecError(f"no MLIR via {task.via}: {failure}") from None


def _write_data_sets(
    folder: Path, given: Oracle, targets: Sequence[Target], runner: Runner
) -> list[DataSet]:
    """Each data set under each target's liberties. The first has the plain file names."""
    program = given.program
    allowing = list(dict.fromkeys(runner.options.liberties(target, program) for target in targets))
    written, version = list[DataSet](), targets[0].backend.version
    emissions = [find_emission(CompileTask(program, target)) for target in targets]
    assumptions, skipped = [each for made in emissions for each in made.assumptions], []

    def choose_data_sets() -> Iterator[Oracle]:
        yield given
        if runner.options.data == "all":
            yield from given.vary_data(allowing)
            if len(written) == len(allowing):  # there is only the given data
                yield from given.redraw_data(allowing)

    for oracle in choose_data_sets():
        name = oracle.program.data_set
        if find_broken(oracle.program, assumptions):
            skipped.append(name)
            continue
        inputs = _write_tensors(folder, _make_prefix(name) + "input", oracle.program.inputs)
        for allow in allowing:
            if conflict := oracle.get_criteria(allow).conflict:
                raise OpspecError(format_findings(conflict))
            if oracle is given or oracle.is_usable(allow):
                prefix = _make_prefix(name, sorted(allow) if allow != allowing[0] else None)
                written.append(_write_data_set(folder, prefix, oracle, allow, inputs, version))
    for data, allow in zip(written, allowing, strict=False):  # the given data under each
        data.warnings.extend(given.warn_of_unreached(allow, skipped))
        if (own := given.program.mlir_file) and own.converted:
            data.warnings.append(format_finding(own.converted))
    return written


def _make_prefix(data_set: str, allow: Sequence[str] | None = None) -> str:
    parts = [] if data_set == GIVEN else [data_set]
    parts += [] if allow is None else ["-".join(allow) or "strict"]
    return "".join(f"{part}." for part in parts)


def _write_data_set(
    folder: Path,
    prefix: str,
    oracle: Oracle,
    allow: Liberties,
    inputs: list[TensorFile],
    version: str,
) -> DataSet:
    criteria = oracle.get_criteria(allow)
    derived = criteria.expectations[: len(oracle.program.graph.outputs)]
    outputs = _write_tensors(folder, prefix + "output", {e.name: e.rounded for e in derived})
    flags = [f"--input={format_signature(each.type)}=@{each.file}" for each in inputs]
    flags += [f"--expected_output={format_signature(each.type)}=@{each.file}" for each in outputs]
    flags += _list_threshold_flags(derived, version)
    (folder / (prefix + _FLAG_FILE)).write_text("".join(f"{flag}\n" for flag in flags))
    return DataSet(
        data_set=oracle.program.data_set,
        allow=sorted(allow),
        inputs=inputs,
        outputs=outputs,
        checks=[
            _write_expectation(folder, prefix, n, each)
            for n, each in enumerate(criteria.expectations)
        ],
        warnings=list(criteria.warnings),
    )


def _name_module(target: Target | StoredTarget) -> str:
    return target.name.replace(":", "-")


def _write_tensors(folder: Path, stem: str, arrays: Mapping[str, Array]) -> list[TensorFile]:
    written = []
    for position, (name, array) in enumerate(arrays.items()):
        file = f"{stem}_{position}.bin"
        (folder / file).write_bytes(to_carrier(array).tobytes())
        written.append(
            TensorFile(name=name, dtype=str(dtype_of(array)), shape=list(array.shape), file=file)
        )
    return written


def _write_expectation(
    folder: Path, prefix: str, position: int, expectation: Expectation
) -> StoredCheck:
    reference, tolerance = f"{prefix}reference_{position}.npy", f"{prefix}tolerance_{position}.npy"
    _save(folder / reference, expectation.value.copy(order="C"))
    _save(folder / tolerance, np.broadcast_to(expectation.allowed, expectation.value.shape).copy())
    rest = {name: getattr(expectation, name) for name in _PLAIN_FIELDS}
    if expectation.infinities is not None:
        rest["infinities"] = f"{prefix}infinities_{position}.npy"
        _save(folder / rest["infinities"], expectation.infinities)
    if isinstance(expectation.admits, Ties):
        rest["ties"] = f"{prefix}ties_{position}.npz"
        np.savez(folder / rest["ties"], **encode_ties(expectation.admits))
    return StoredCheck(output=expectation.name, reference=reference, tolerance=tolerance, **rest)


def _save(path: Path, array: Array) -> None:
    """Straight to a file, NumPy can miss that the disk is full."""
    np.save(content := io.BytesIO(), array)
    path.write_bytes(content.getbuffer())


def _list_threshold_flags(expectations: Sequence[Expectation], version: str) -> list[str]:
    """The stock runner has one threshold for each dtype, so it gets the widest element's."""
    has_bf16 = version == "unknown" or tuple(map(int, version.split("."))) >= (3, 12)
    widest: dict[str, float] = {}
    for each in expectations:
        if each.dtype.name in ("f16", "f32", "f64", *(["bf16"] if has_bf16 else [])):
            with np.errstate(all="ignore"):
                reach = each.allowed + spacing(each.value, each.dtype) / 2 * (each.allowed > 0)
            most = float(np.max(reach, where=np.isfinite(reach), initial=0))
            widest[each.dtype.name] = max(widest.get(each.dtype.name, 0), most)
    return [f"--expected_{name}_threshold={most * 1.001:.4g}" for name, most in widest.items()]


def _write_module(
    folder: Path, case: Case, model: str, target: Target, runner: Runner
) -> StoredTarget:
    own = runner.options.settings_of(case.spec.path).targets.get(target.name)
    record = StoredTarget(
        name=target.name,
        backend=target.kind,
        architecture=target.architecture,
        flags=list(target.flags),
        device=own.device if own else None,
        file=f"{_name_module(target)}.vmfb",
        allow=sorted(runner.options.liberties(target, case.program())),
        known_failures=[
            StoredKnownFailure(
                **{name: getattr(each, name) for name in StoredKnownFailure.model_fields}
            )
            for each in runner.known(target).find_on_any_device(case, target)
        ],
    )
    try:
        (folder / str(record.file)).write_bytes(_compile_model(model, target, runner))
    except Failure as failure:
        return record.model_copy(update={"file": None, "error": str(failure.outcome)})
    return record


def _format_script(
    targets: Sequence[StoredTarget],
    sources: Sequence[str],
    data: Sequence[DataSet],
    has_weights: bool,
) -> str:
    lines = [
        "#!/bin/sh",
        "# Compiles and runs this case with the IREE tools on PATH: ./run.sh [TARGET]",
        "set -eu",
        'cd "$(dirname "$0")"',
        "module=$(mktemp)",
        "trap 'rm -f \"$module\"' EXIT",
        f'case "${{1:-{targets[0].name}}}" in',
    ]
    for target, source in zip(targets, sources, strict=True):
        device = target.device or _DRIVERS.get(target.backend, target.backend)
        prefixes = (
            _make_prefix(each.data_set, each.allow if each.allow != data[0].allow else None)
            for each in data
            if each.allow == target.allow
        )
        lines += [
            f"{shlex.quote(target.name)})",
            f"  data='{' '.join(prefix + _FLAG_FILE for prefix in prefixes)}'",
            f'  {shlex.join(["iree-compile", source, *target.flags])} -o "$module"',
            f"  device={shlex.quote(device)} ;;",
        ]
    names = " ".join(target.name for target in targets)
    lines += [
        f'*) echo "the targets are: {names}" >&2; exit 2 ;;',
        "esac",
        "for flags in $data; do",
        '  echo "with $flags"',
        '  iree-run-module --module="$module" --device="$device" --flagfile="$flags"'
        + f" --parameters={SCOPE}={WEIGHTS_FILE}" * has_weights,
        "done",
    ]
    return "\n".join(lines) + "\n"
