"""Many cases as one module.

Much of the compiler's time goes by the number of functions. So cases share a function, each in a
branch of its own, and the first argument chooses the one that runs. A branch holds what IREE's
own wrapper would put around the case, and no two branches have a tensor in common.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opspec.backends.iree.recipes import expand_flag_files, flag_name
from opspec.base.cache import GROUP_PREFIX, name_batch_function

_CASES_A_FUNCTION = 32
_VIEW = "!hal.buffer_view"
_LIST = f"!util.list<{_VIEW}>"
# Else each branch gets a function of its own after all, which records its commands as it loads.
_RECORD_AT_EACH_CALL = "--iree-hal-memoization=false"
# Each of these plugins, and how a flag would name its target.
_GPU_PLUGINS = {
    "cuda": "cuda",
    "rocm": "rocm|hip|amdgpu",
    "vulkan_spirv": "vulkan",
    "metal_spirv": "metal",
}
# Any other flag might rewrite a function's signature, or look for a function by its form.
_HARMLESS = re.compile(
    r"iree-(hal-(local-)?target-.*|(llvmcpu|llvmgpu|vulkan|spirv|rocm|hip|cuda|codegen)-.*"
    r"|opt-(level|const-eval|const-expr-hoisting))"
)
_KEEPS_F64 = "--iree-input-demote-f64-to-f32=false"
_ARGUMENT = re.compile(r"(%arg\d+): (tensor<[^>]*>)( \{iree\.abi\.output)?")


@dataclass(frozen=True)
class Batch:
    """The module of several cases, ready for the compiler."""

    pieces: list[str]  # of the module's text, one for each case
    functions: list[str]  # that which each case is in
    flags: tuple[str, ...]  # all that it gets after the target's


def may_share_functions(flags: Sequence[str]) -> bool:
    others = set(expand_flag_files(flags)) - {_KEEPS_F64, _RECORD_AT_EACH_CALL}
    return all(_HARMLESS.fullmatch(flag_name(word)) for word in others)


def list_lean_flags(flags: Sequence[str]) -> list[str]:
    """Further flags for our own linalg. Each pass over each kernel walks every loaded op."""
    words = " ".join(expand_flag_files(flags))
    unused = (plugin for plugin, named in _GPU_PLUGINS.items() if not re.search(named, words))
    return ["--iree-input-type=none", *(f"--iree-plugin=-hal_target_{each}" for each in unused)]


def build_batch(
    texts: Mapping[str, str], target_flags: Sequence[str], share_functions: bool
) -> Batch:
    """Joins functions into one module. Each text is `func.func @main`, with no locations."""
    lean = tuple(list_lean_flags(target_flags)) if share_functions else ()
    branches = (
        [_write_branch(key, text) for key, text in texts.items()] if share_functions else [""]
    )
    if not all(branches):
        names = list(map(name_batch_function, texts))
        pairs = zip(texts.values(), names, strict=True)
        return Batch([text.replace("@main(", f"@{name}(", 1) for text, name in pairs], names, lean)
    names = [f"{GROUP_PREFIX}{n // _CASES_A_FUNCTION}" for n in range(len(texts))]
    for start in range(0, len(branches), _CASES_A_FUNCTION):
        arguments = f"%which: i64, %arguments: {_LIST}, %results: {_LIST}"
        head = f"util.func public @{names[start]}({arguments}) attributes {{iree.abi.stub}} {{\n"
        branches[start] = head + branches[start]
        branches[min(start + _CASES_A_FUNCTION, len(branches)) - 1] += "util.return\n}\n"
    return Batch(branches, names, (_RECORD_AT_EACH_CALL, *lean))


def compute_selector(key: str) -> int:
    """The first argument that runs this case."""
    return int(key[:15], 16)


def _write_branch(key: str, text: str) -> str:
    """A case's branch. Empty unless its text is one function with an argument for each result."""
    if text.count("func.func") != 1 or not text.startswith("func.func @main("):
        return ""
    head, *body, last, _ = text.rstrip().split("\n")
    arguments, results = _ARGUMENT.findall(head), re.findall(r"%[\w#.$-]+", last)
    inputs = [(name, type_) for name, type_, is_output in arguments if not is_output]
    if not results or len(arguments) != len(inputs) + len(results):
        return ""
    lines = []
    for n in range(len(arguments)):
        lines += [f"%at.{n} = arith.constant {n} : index"]
        lines += [f"%view.{n} = util.list.get %arguments[%at.{n}] : {_LIST}"]
    for n, (name, type_) in enumerate(inputs):
        sized, extents = _add_dynamic_extents(type_, f"%in.{n}")
        for extent, axis in extents:
            lines += [f"{extent} = hal.buffer_view.dim<%view.{n} : {_VIEW}>[{axis}] : index"]
        lines += [f'{name} = hal.tensor.import %view.{n} "input{n}" : {_VIEW} -> {sized}']
    lines += body
    exports = []
    for n, (result, (_, type_, _)) in enumerate(
        zip(results, arguments[len(inputs) :], strict=True)
    ):
        sized, extents = _add_dynamic_extents(type_, f"%out.{n}")
        for extent, axis in extents:
            lines += [f"{extent}.axis = arith.constant {axis} : index"]
            lines += [f"{extent} = tensor.dim {result}, {extent}.axis : {type_}"]
        buffer = f"%view.{len(inputs) + n} : {_VIEW}"
        lines += [f"%stored.{n} = hal.tensor.alias {result} : {sized} to {buffer}"]
        exports += [f'%result.{n} = hal.tensor.export %stored.{n} "output{n}" : {sized} -> {_VIEW}']
    lines += exports
    lines += [f"%count = arith.constant {len(results)} : index"]
    lines += [f"util.list.resize %results, %count : {_LIST}"]
    lines += [
        f"util.list.set %results[%at.{n}], %result.{n} : {_LIST}" for n in range(len(results))
    ]
    number = compute_selector(key)
    test = [
        f"%case.{number} = arith.constant {number} : i64",
        f"%is.{number} = arith.cmpi eq, %which, %case.{number} : i64",
    ]
    return "\n".join([*test, f"scf.if %is.{number} {{", *lines, "}\n"])


def _add_dynamic_extents(type_: str, stem: str) -> tuple[str, list[tuple[str, int]]]:
    """The type with its dynamic extents after it, and the name and the axis of each."""
    axes = type_.removeprefix("tensor<").split("x")
    extents = [(f"{stem}.{axis}", axis) for axis, extent in enumerate(axes) if extent == "?"]
    names = ", ".join(name for name, _ in extents)
    return f"{type_}{{{names}}}" if extents else type_, extents
