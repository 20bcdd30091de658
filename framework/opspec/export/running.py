"""Runs an exported case and judges it as the original would be. Needs no compiler."""

import dataclasses
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from opspec.errors import SpecError
from opspec.export.manifest import FILE_NAME, CompiledFor, checksum, read_manifest
from opspec.iree.cache import Module
from opspec.iree.devices import Call, Devices
from opspec.iree.targets import Device, Target, find_device
from opspec.iree.toolchain import Toolchain
from opspec.options import Options
from opspec.outcome import Failure, Outcome, failure_text
from opspec.reference.ties import from_arrays
from opspec.runner.execution import execute, only_compiled
from opspec.verdict.comparison import Expectation
from opspec.verdict.judgement import Standard
from opspec_lowering.graph import Location


class ExportedCase:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder / FILE_NAME)

    def targets(self, wanted: Sequence[str], toolchain: Toolchain) -> list[Target]:
        """Those that it was compiled for, or of them the `wanted`, with this machine's devices."""
        held = self.manifest.targets
        for name in wanted:
            if not any(name in (each.name.lower(), each.backend) for each in held):
                listed = ", ".join(each.name for each in held)
                raise self._error(f"it was not exported for {name}, only for {listed}")

        def device(each: CompiledFor) -> Device:
            if not each.backend:
                return Device(None, f"the target {each.name} names no device")
            return find_device(each.backend, each.architecture, toolchain, each.device)

        return [
            Target(each.name, each.backend, each.architecture, tuple(each.flags), device(each))
            for each in held
            if not wanted or {each.name.lower(), each.backend} & set(wanted)
        ]

    def outcome(self, target: Target, devices: Devices, options: Options) -> Outcome:
        compiled = next(each for each in self.manifest.targets if each.name == target.name)
        outcome = self._attempt(compiled, target, devices, options)
        if not outcome.failed or outcome.stage == "spec" or outcome.status == "no_device":
            return outcome
        seen = failure_text(outcome.status, outcome.message)
        for known in compiled.known_failures:
            if (
                known.stage in (None, outcome.stage)
                and re.search(known.device.pattern, target.device.description, re.IGNORECASE)
                and re.search(known.message.pattern, seen, re.IGNORECASE)
            ):
                return dataclasses.replace(outcome, status="known_failure", message=known.reason)
        return outcome

    def _attempt(
        self, compiled: CompiledFor, target: Target, devices: Devices, options: Options
    ) -> Outcome:
        if compiled.file is None:
            return Outcome("compile_error", "compile", f"when it was exported:\n{compiled.error}")
        try:
            data = self._verified(compiled.file).read_bytes()
            if target.device.uri is None:
                return only_compiled(target.device, options)
            inputs = [
                np.fromfile(self._verified(each.file), each.type.dtype.numpy).reshape(each.shape)
                for each in self.manifest.inputs
            ]
            module = Module(data, self.manifest.sha256[compiled.file], self.manifest.function)
            outputs = self.manifest.outputs
            call = Call(module, inputs, [each.type for each in outputs], output_buffers=False)
            names = [each.name for each in outputs]
            return execute(
                devices, target.device.uri, call, names, lambda: self.standard, options.twice
            )
        except Failure as failure:
            return failure.outcome
        except SpecError as error:
            return Outcome("bad_spec", "spec", str(error))
        except (ValueError, KeyError) as error:
            return Outcome(
                "bad_spec", "spec", str(self._error(f"it does not fit its files: {error}"))
            )

    @cached_property
    def standard(self) -> Standard:
        dtypes = {each.name: each.type.dtype for each in self.manifest.outputs}
        if dtypes.keys() != {check.output for check in self.manifest.checks}:
            raise self._error("each output needs a check")
        expectations = [
            Expectation(
                check.output,
                dtypes[check.output],
                np.load(self._verified(check.reference)),
                np.load(self._verified(check.tolerance)),
                check.rms,
                check.source,
                check.layout,
                admits=from_arrays(np.load(self._verified(check.ties))) if check.ties else None,
            )
            for check in self.manifest.checks
        ]
        return Standard(expectations, tuple(self.manifest.warnings))

    def _verified(self, name: str) -> Path:
        path = self.folder / Path(name).name
        if not path.is_file():
            raise self._error(f"{name} is missing")
        if checksum(path) != self.manifest.sha256.get(name):
            raise self._error(f"{name} has changed since it was exported: its checksum differs")
        return path

    def _error(self, message: str) -> SpecError:
        return SpecError(Location(str(self.folder / FILE_NAME)), message)
