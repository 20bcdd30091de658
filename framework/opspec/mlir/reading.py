"""From a user's text to records, through IREE's own parser in a child process."""

import contextlib
import importlib.util
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from opspec.base.guards import open_guarded_child
from opspec.base.pipes import Log, Pipes, TooMuchOutput
from opspec.errors import SpecError
from opspec.mlir.parsing import STDIN, parse
from opspec.mlir.resources import split_resources
from opspec.mlir.syntax import Module
from opspec.program import limits
from opspec_lowering.graph import Location

FRONT_ENDS = ("stablehlo.", "chlo.", "vhlo.", "tosa.", "torch.", "torch_c.", "tm_tensor.", "shape.")
GENERIC = ("--mlir-print-op-generic", "--mlir-print-debuginfo")
# Only the first three passes run, which turn VHLO into StableHLO. They have no flags of their own.
_FROM_VHLO = (
    "--iree-stablehlo-input-transformation-pipeline",
    "--mlir-debug-counter=pass-execution-count=3",
)
LOG_STAMP = r"\d{4}-\d\d-\d\dT[\d:.]+Z ?"  # before each line of a CI job's log
# No line of MLIR starts with one, or is a fence of Markdown.
_PASTED = re.compile(rf"^(?:{LOG_STAMP}|```\w*[ \t]*$)", re.M)
_BYTECODE = b"ML\xefR"
_SECONDS = 60
_MARKER = "\n// -----\n"
_SPLIT = re.compile(r"^(?=[ \t]*// -----)", re.M)
_NOT_CODE = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//.*|->|[<>]=')
_LOCATIONS = re.compile(r' loc\((?:#loc\d*|unknown|"[^"]*":\d+:\d+)\)|^#loc\d* = .*\n', re.M)
_RESOURCE = re.compile(r"dense_resource<([^>]*)>")
# Folders with iree-opt and iree-compile, for text that the installed release cannot parse.
_other_releases: list[Path] = []


def add_release(folder: Path) -> None:
    if folder not in _other_releases and (folder / "iree-opt").is_file():
        _other_releases.append(folder)


def read_file(path: Path, file: str) -> str:
    """Bytecode comes back as text."""
    try:
        if path.stat().st_size > limits.MLIR_BYTES:
            raise SpecError(Location(file), f"the file is over {limits.MLIR_BYTES >> 20} MiB")
        data = path.read_bytes()
        if data.startswith(_BYTECODE):
            return _run(
                _find_installed_tools(file) / "iree-opt", data, file, "--mlir-print-debuginfo"
            )
        text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        text = text.replace("\xa0", " ")  # web pages turn spaces into no-break ones
        return _PASTED.sub("", text) if "```" in text or re.match(LOG_STAMP, text) else text
    except OSError as error:
        raise SpecError(Location(file), f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SpecError(Location(file, line), "the file is not UTF-8; save it as UTF-8") from None


def split_file(text: str) -> list[str]:
    """What `// -----` divides it into. Blank lines keep each part's lines where they were."""
    found, lines = [], 0
    for part in _SPLIT.split(text) if "// -----" in text else [text]:
        if re.search(r"^[ \t]*(?!//)\S", part, re.M):
            found.append("\n" * lines + part)
        lines += part.count("\n")
        if len(found) > limits.MLIR_PARTS:
            return found
    return found


@lru_cache(64)
def parse_module(text: str, file: str) -> Module:
    code, resources = split_resources(text)
    _require_shallow(code, file)
    first = None
    for folder in (_find_installed_tools(file), *_other_releases):
        try:
            generic = _run(folder / "iree-opt", code.encode(), file, *GENERIC)
            return replace(parse(generic, file, folder), resources=resources)
        except SpecError as error:
            first = first or error
    assert first
    raise first


def parse_outlines(texts: Sequence[str], file: str) -> list[Module]:
    """As `parse_module` of each, in one process. The locations are not to be trusted."""
    if len(texts) > 1:
        with contextlib.suppress(SpecError):  # alone, a part is told where it is wrong
            joined = _MARKER.join(each.lstrip("\n").replace("// -----", "//") for each in texts)
            _require_shallow(joined, file)
            flags = "--split-input-file", "--mlir-print-op-generic"
            generic = _run(_find_installed_tools(file) / "iree-opt", joined.encode(), file, *flags)
            return [parse(each, file) for each in generic.split(_MARKER)]
    return [parse_module(each, file) for each in texts]


def print_module(module: Module, file: str) -> tuple[str, str]:
    """Its text without locations and with them, in the dialects' syntax, as more releases take."""
    tool = (module.tools or _find_installed_tools(file)) / "iree-opt"
    code = Module(module.root).text().encode()
    located = _run(tool, code, file, "--mlir-print-debuginfo").rstrip() + "\n"
    blobs = module.resources.format_blobs(_RESOURCE.findall(located))
    return _LOCATIONS.sub("", located) + blobs, located + blobs


def convert_vhlo(text: str, file: str) -> str:
    """To StableHLO, of which it is the form for storage."""
    tool = _find_installed_tools(file) / "iree-opt"
    return _run(tool, text.encode(), file, *_FROM_VHLO, "--mlir-print-debuginfo")


def convert_input(text: str, file: str) -> Module:
    """The module after IREE's input conversion, which lowers other dialects to linalg."""
    folder = parse_module(text, file).tools or _find_installed_tools(file)
    flags = "--compile-to=input", "--iree-input-demote-f64-to-f32=false"
    return compile_partly(folder / "iree-compile", text, file, *flags)


def compile_partly(compiler: Path, text: str, file: str, *flags: str) -> Module:
    """The module where a `--compile-to` among the flags stops."""
    return parse(_run(compiler, text.encode(), file, *flags, *GENERIC), file, compiler.parent)


def _find_installed_tools(file: str) -> Path:
    package = importlib.util.find_spec("iree")
    for each in package.submodule_search_locations or () if package else ():
        if (folder := Path(each, "compiler/_mlir_libs")).is_dir():
            return folder
    raise SpecError(Location(file), "MLIR needs IREE's compiler: pip install iree-base-compiler")


def _run(tool: Path, data: bytes, file: str, *flags: str) -> str:
    command = [str(tool), "-", "--mlir-disable-threading", *flags]
    errors = Log()
    try:
        with open_guarded_child(command) as child:
            output = Pipes(child, errors.add, seconds=_SECONDS).communicate(data)
    except TooMuchOutput as error:
        raise SpecError(Location(file), f"{tool.name} {error} for it") from None
    except TimeoutError:
        raise SpecError(Location(file), f"{tool.name} did not read it in {_SECONDS} s") from None
    except OSError as error:
        raise SpecError(Location(file), f"cannot start {tool}: {error.strerror}") from None
    if child.returncode == 0:
        return output.decode(errors="replace")
    log = bytes(errors).decode(errors="replace")
    found = re.search(r"^(?:(.*?):(\d+)(?::(\d+))?: )?error: (.*)", log, re.M)
    if not found:
        raise SpecError(
            Location(file), f"{tool.name} crashed on it, with status {child.returncode}"
        )
    name = file if found[1] in (None, STDIN, "<unknown>") else found[1]
    raise SpecError(
        Location(name, int(found[2] or 1) or 1, int(found[3] or 1) or 1), found[4][:300]
    )


def _require_shallow(text: str, file: str) -> None:
    """MLIR's parser runs out of stack, and then cannot say where."""
    code = np.frombuffer(_NOT_CODE.sub("", text).encode(), np.uint8)
    opening, closing = (np.isin(code, list(marks)) for marks in (b"([{<", b")]}>"))
    places = np.flatnonzero(opening | closing)
    deep = np.flatnonzero(np.where(opening[places], 1, -1).cumsum() > 4 * limits.MLIR_DEPTH)
    if deep.size:
        line = int(np.count_nonzero(code[: places[deep[0]]] == ord("\n"))) + 1
        message = f"brackets nest deeper than the limit of {4 * limits.MLIR_DEPTH}"
        raise SpecError(Location(file, line), message)
