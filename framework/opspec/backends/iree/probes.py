"""Tries a target's flags on small functions before any case depends on them. Answers are cached."""

import os
import re
from collections.abc import Sequence

import numpy as np

from opspec.backends.binaries import digest_files, list_parts
from opspec.backends.failure import Failure
from opspec.backends.iree.devices import Call, Devices
from opspec.backends.iree.diagnostics import extract_errors
from opspec.backends.iree.gpus import Gpu
from opspec.backends.iree.recipes import (
    digest_recipe,
    expand_flag_files,
    find_named_paths,
    flag_name,
    writes_files,
)
from opspec.backends.iree.toolchain import Toolchain
from opspec.backends.processes import Processes, run_tool
from opspec.backends.protocol import Resources
from opspec.base.cache import Cache, Module, digest_bytes, find_cache_folder
from opspec.errors import OpspecError
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import F32

# As plain as can be: a flag that breaks only harder kernels is a fault for the cases to show.
_ADDITION = b"""
func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %twice = arith.addf %a, %a : tensor<4xf32>
  return %twice : tensor<4xf32>
}
"""
# The short rows fit in one subgroup of any GPU, and the long ones take several.
_SUMS = b"""
func.func @main(%a: tensor<4x64xf32>, %b: tensor<4x1024xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %short = linalg.reduce { arith.addf } ins(%a : tensor<4x64xf32>)
      outs(%zeros : tensor<4xf32>) dimensions = [1]
  %long = linalg.reduce { arith.addf } ins(%b : tensor<4x1024xf32>)
      outs(%zeros : tensor<4xf32>) dimensions = [1]
  return %short, %long : tensor<4xf32>, tensor<4xf32>
}
"""
_SECONDS = 120
# Settings of Vulkan's loader and of Mesa's and AMD's drivers, some of which change the subgroups.
_DRIVER_VARIABLES = ("VK_", "MESA_", "LP_", "RADV_", "AMD_", "ANV_", "INTEL_")


def probe_flags(toolchain: Toolchain, flags: Sequence[str], plain: Sequence[str]) -> str:
    """Why no case could compile with `flags`; empty if some may.

    `plain` are the same backend's without what the user chose. If those fail too, the compiler is
    at fault, and the cases should show that.
    """
    words = expand_flag_files(flags)
    harmless = _drop_dump_flags(words)
    notes, key = (
        Cache(find_cache_folder()),
        _make_key(_ADDITION, digest_recipe(toolchain, harmless), words),
    )
    if key and (known := notes.note(key)) is not None:
        return known
    why = _check_command_line(toolchain, flags)
    # A file, such as a transform script, may be right for the user's cases and not for ours.
    if not why and not any(path.is_file() for path in find_named_paths(harmless)):
        why = _try_compile(toolchain, harmless, _ADDITION)[1]
        if why and _try_compile(toolchain, plain, _ADDITION)[1]:
            return ""
    # Another failure may pass, as one from a full disk does.
    if key and (not why or "Unknown ROCM target" in why):
        notes.put_note(key, why)
    return why


def probe_sum(toolchain: Toolchain, flags: Sequence[str], gpu: Gpu) -> str:
    """What goes wrong when code made with `flags` adds on this GPU; empty if nothing does."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_DRIVER_VARIABLES))
    runtime = (parts := list_parts(toolchain.runner)) and digest_files(parts)
    notes = Cache(find_cache_folder())
    key = runtime and _make_key(_SUMS, digest_recipe(toolchain, flags), gpu, runtime, settings)
    if key and (known := notes.note(key)) is not None:
        return known
    data, error = _try_compile(toolchain, flags, _SUMS)
    if error:
        return f"does not compile a sum ({error.splitlines()[0]})"
    # Small integers, whose sums are exact in any order.
    inputs = [(np.arange(4 * n, dtype=np.float32) % 7 + 1).reshape(4, n) for n in (64, 1024)]
    call = Call(Module(data, digest_bytes(data)), inputs, [TensorType(F32, (4,))] * 2, False)
    devices = Devices(toolchain, Resources(notes, Processes(), _SECONDS))
    try:
        got = np.concatenate(devices.run(gpu.uri, call)[0])
    except Failure as failure:
        return f"does not run a sum ({' '.join(failure.message.split())[:300]})"
    finally:
        devices.close()
    wanted = np.concatenate([rows.sum(axis=1) for rows in inputs])
    pairs = zip(got, wanted, strict=True)
    why = next((f"gives {a:g} for a sum that is {b:g}" for a, b in pairs if a != b), "")
    if key:
        notes.put_note(key, why)
    return why


def _make_key(function: bytes, made_with: str | None, *facts: object) -> str | None:
    return made_with and digest_bytes(repr((function, made_with, facts)).encode())


def _drop_dump_flags(words: Sequence[str]) -> list[str]:
    """Our function must not land among the user's files."""
    kept, dropping = [], False
    for word in words:
        dropping = writes_files(word) if flag_name(word) else dropping
        kept += [] if dropping else [word]
    return kept


def _check_command_line(toolchain: Toolchain, flags: Sequence[str]) -> str:
    """What the compiler says of its command line. It gets no MLIR, so that it does no more."""
    for word in expand_flag_files(flags):
        if flag_name(word) == "o":
            return f"'{word}' would take the module away from opspec; `opspec export` keeps it"
        if word.startswith("@"):
            return f"cannot read the flag file {word[1:]}"
    compiler = toolchain.require_compiler()
    log = run_tool([compiler, "-", *flags], _SECONDS, b"?").stderr.decode(errors="replace")
    if "Too many positional arguments" in log:
        values = ", ".join(f"'{word}'" for word in expand_flag_files(flags) if not flag_name(word))
        return f"a flag starts with --, and has = before its value; got {values}"
    return " ".join(re.findall(r"^iree-compile: (.*?)(?: +Try: .*)?$", log, re.M))


def _try_compile(toolchain: Toolchain, flags: Sequence[str], function: bytes) -> tuple[bytes, str]:
    """The module, and why there is none."""
    try:
        done = run_tool([toolchain.require_compiler(), "-", *flags], _SECONDS, function)
    except OpspecError as error:
        return b"", str(error)
    log = done.stderr.decode(errors="replace")
    if done.returncode or not done.stdout:
        first = extract_errors(log).splitlines()[0]
        return b"", re.sub(r"^(<stdin>:\d+:\d+: )?error: ", "", first)
    if b"\0" not in done.stdout:
        return b"", "the compiler prints text in place of a module"
    return done.stdout, ""
