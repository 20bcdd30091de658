"""Runs an exported case and judges it as the original would be. Needs no compiler."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from opspec.backends.failure import Failure
from opspec.backends.iree.backend import Iree
from opspec.backends.iree.targets import find_device
from opspec.backends.protocol import CompileTask, Device, Executable, Target
from opspec.backends.weights import WEIGHTS_FILE
from opspec.errors import OpspecError, SpecError
from opspec.frontends.yaml.spec import YamlSpec
from opspec.program.held import Held
from opspec.program.program import Program
from opspec.reference.ties import decode_ties
from opspec.result.findings import Diagnostic
from opspec.result.outcome import GIVEN, Outcome, Verdict
from opspec.result.status import is_judged
from opspec.run.known.coverage import accept_failure, is_on_device, match_outcome
from opspec.run.layered import LayeredRun
from opspec.run.options import Options
from opspec.run.sessions import Sessions
from opspec.run.target_run import DataSetCheck, TargetRun
from opspec.tools.export.folders import is_unchanged
from opspec.tools.export.manifest import (
    FILE_NAME,
    DataSet,
    StoredLayers,
    StoredTarget,
    read_manifest,
)
from opspec.verdict.comparison import Expectation
from opspec.verdict.criteria import PassCriteria
from opspec.verdict.datasets.naming import REDRAWN, RESIZED, name_data_set
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Array, Location, TensorType
from opspec_lowering.graph.packing import carrier, from_carrier


class ExportedCase:
    """The folder of an export, whose files are checked against the manifest as they are read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder / FILE_NAME)
        self._sound: set[str] = set()

    def targets(self, wanted: Sequence[str], iree: str | None) -> list[Target]:
        """The export's targets, or of them the `wanted`, with this machine's devices."""
        held, backend = self.manifest.targets, Iree.open(iree)
        for name in wanted:
            if not any(name in (each.name.lower(), each.backend) for each in held):
                listed = ", ".join(each.name for each in held)
                raise self._make_error(f"it was not exported for {name}, only for {listed}")

        def device(each: StoredTarget) -> Device:
            if not each.backend:
                return Device(None, f"the target {each.name} names no device", is_wanted=False)
            return find_device(each.backend, each.architecture, backend.toolchain, each.device)

        return [
            Target(
                each.name, each.backend, each.architecture, tuple(each.flags), device(each), backend
            )
            for each in held
            if not wanted or {each.name.lower(), each.backend} & set(wanted)
        ]

    def outcome(self, target: Target, sessions: Sessions, options: Options) -> Outcome:
        compiled = next(each for each in self.manifest.targets if each.name == target.name)
        outcome = self._attempt(compiled, target, sessions, options)
        if not outcome.failed or outcome.stage == "spec" or not is_judged(outcome.status):
            return outcome
        device = target.device.description
        listed = [entry for entry in compiled.known_failures if is_on_device(entry, device)]
        known, outcome = match_outcome(listed, outcome)
        if known:
            return accept_failure(outcome, known)
        return outcome

    def _attempt(
        self, compiled: StoredTarget, target: Target, sessions: Sessions, options: Options
    ) -> Outcome:
        try:
            # Also those that only stock tools read: a pass is taken to speak for the whole folder.
            for name in self.manifest.sha256:
                self._verify_file(name)
            if compiled.file is None:
                why = f"when it was exported:\n{compiled.error}"
                return Outcome("compile_error", "compile", (Diagnostic(why),))
            return self._run(compiled, self._verify_file(compiled.file), target, sessions, options)
        except SpecError as error:
            return Outcome.from_error(error)
        except (OSError, ValueError, KeyError) as error:
            return Outcome.from_error(self._make_error(f"it does not fit its files: {error}"))

    def _run(
        self,
        compiled: StoredTarget,
        file: Path,
        target: Target,
        sessions: Sessions,
        options: Options,
    ) -> Outcome:
        manifest = self.manifest
        data_sets = [
            each
            for each in (manifest, *manifest.further)
            if (options.data == "all" or each.data_set == GIVEN) and each.allow == compiled.allow
        ]
        if not data_sets:
            raise self._make_error(f"it has no data for the target {compiled.name}")

        def load(path: Path, types: Sequence[TensorType]) -> Executable:
            weights = self._map_weights() if manifest.weights else {}
            module = path.read_bytes()
            return sessions.of(target).load(module, manifest.function, types, target, weights)

        layered = None
        if compiled.layers and target.device.uri:
            layered = self._open_layers(compiled.layers, target, load)

        def make_check(data: DataSet) -> DataSetCheck:
            check = self._make_check(data)
            if not layered or data.data_set in RESIZED:
                return check
            return self._add_layers(check, data, layered)

        run = TargetRun(target, options, lambda: load(file, [y.type for y in manifest.outputs]))
        first = make_check(data_sets[0])
        for data in data_sets:
            if run.needs_second_call if data.data_set == REDRAWN else run.wants_more_data:
                run.take(first if data is data_sets[0] else make_check(data))
        return run.finish(first, lambda: manifest.longest_loop)

    @cached_property
    def _program(self) -> Program:
        """A layer's inputs come from the device, so its reference cannot be stored."""
        return YamlSpec(self._verify_file("spec.yaml")).cases()[0].program()

    def _open_layers(
        self,
        stored: StoredLayers,
        target: Target,
        load: Callable[[Path, Sequence[TensorType]], Executable],
    ) -> LayeredRun:
        def load_layers(task: CompileTask) -> Executable:
            if stored.file is None:
                raise Failure("compile_error", "compile", f"when it was exported: {stored.error}")
            types = [y.type for y in task.program.graph.outputs.values()]
            return load(self._verify_file(stored.file), types)

        built = replace(target, takes_models=stored.takes_models)
        try:
            task = CompileTask(self._program, built, output_buffers=False)
            layered = LayeredRun(task, stored.is_asked, load_layers, is_on=True)
            layered.keeps_calls = stored.keeps_calls  # its front end need not be installed here
            outputs = list(layered.get_layered_task().program.graph.outputs) if stored.file else []
        except (OpspecError, Failure) as error:
            how = "mend that, or export it with --no-layers"
            raise self._make_error(f"its layers need its spec.yaml: {error}; {how}") from None
        if outputs != stored.outputs:
            raise self._make_error("this opspec cuts it into other layers; export it again")
        return layered

    def _add_layers(self, check: DataSetCheck, data: DataSet, layered: LayeredRun) -> DataSetCheck:
        program = self._program
        if data.data_set != GIVEN:
            inputs = check.inputs()
            held = {x.name: Held("held", x.type, (inputs[x.name],)) for x in program.graph.inputs}
            program = program.with_data_set(data.data_set, held)
        oracle, allow = Oracle(program), frozenset(data.allow)

        def judge(outputs: Mapping[str, Array], prefilled: bool) -> Verdict:
            return layered.refine(check.verdict(outputs, prefilled), oracle, outputs, allow)

        return replace(check, verdict=judge)

    def _map_weights(self) -> dict[str, Array]:
        data = np.memmap(self._verify_file(WEIGHTS_FILE), mode="r")
        return {name: data[start:end] for name, (start, end) in self.manifest.weights.items()}

    def _make_check(self, data: DataSet) -> DataSetCheck:
        def inputs() -> dict[str, Array]:
            return {each.name: read(each.file, each.type) for each in data.inputs}

        def read(file: str, type_: TensorType) -> Array:
            stored = carrier(type_)
            flat = np.fromfile(self._verify_file(file), stored.dtype.numpy)
            return from_carrier(flat.reshape(stored.shape), type_)

        def verdict(outputs: Mapping[str, Array], *_: bool) -> Verdict:
            return name_data_set(self.read_criteria(data).judge(outputs), data.data_set)

        return DataSetCheck(
            data.data_set,
            inputs,
            [each.name for each in data.outputs],
            verdict,
            in_place=self.manifest.in_place,
            may_overwrite="overwrite" in (*data.allow, *self.manifest.own_liberties),
            output_types=[each.type for each in data.outputs] if data.data_set in RESIZED else (),
        )

    def read_criteria(self, data: DataSet) -> PassCriteria:
        dtypes = {each.name: each.type.dtype for each in data.outputs}
        if dtypes.keys() != {check.output for check in data.checks}:
            raise self._make_error("each output needs a check")
        expectations = [
            Expectation(
                check.output,
                dtypes[check.output],
                np.load(self._verify_file(check.reference)),
                np.load(self._verify_file(check.tolerance)),
                check.rms,
                check.source,
                check.layout,
                admits=decode_ties(np.load(self._verify_file(check.ties))) if check.ties else None,
                infinities=np.load(self._verify_file(check.infinities))
                if check.infinities
                else None,
                typical_share=check.typical_share,
                gain_share=check.gain_share,
                data_size=check.data_size,
                has_special_inputs=check.has_special_inputs,
                allowed_suffices=check.allowed_suffices,
            )
            for check in data.checks
        ]
        return PassCriteria(expectations, tuple(data.warnings))

    def _verify_file(self, name: str) -> Path:
        path = self.folder / Path(name).name
        if not path.is_file():
            raise self._make_error(f"{name} is missing")
        if name not in self._sound and not is_unchanged(path, self.manifest.sha256.get(name)):
            raise self._make_error(
                f"{name} has changed since it was exported: its checksum differs"
            )
        self._sound.add(name)
        return path

    def _make_error(self, message: str) -> SpecError:
        return SpecError(Location(str(self.folder / FILE_NAME)), message)
