"""The files of an explanation, and how each is told from one that a person wrote."""

from collections.abc import Collection, Mapping
from pathlib import Path

from opspec.base import files
from opspec.base.outputs import FileKind, Output, was_written_with, write_together
from opspec.tools.explain.subject import MODEL, SCRIPT

_REPORT_NAME = "explanation.md"
_IR_NAMES = (MODEL, "before.mlir", "after.mlir", "dispatch.mlir")
_IR_HEADER = "// Written by opspec explain.\n"
_SCRIPT_HEADER = "# Written by opspec explain.\n"
_SCRIPT = FileKind("an explanation's script", (rf"\A{_SCRIPT_HEADER}",))
_REPORT = FileKind(
    "an explanation", (r"\A# \S+\[.*\].*: .+ on (IREE|ONNX Runtime|PyTorch) \S+.*\n\n",)
)


def _is_beside_its_report(ir: Path) -> bool:
    """Release 0.1 wrote no header."""
    return ir.name in _IR_NAMES and was_written_with(ir, ir.with_name(_REPORT_NAME), _REPORT)


_IR = FileKind("an explanation's IR", (rf"\A{_IR_HEADER}",), _is_beside_its_report)


def open_outputs(folder: Path, inputs: Collection[Path] = ()) -> list[Output]:
    """All that an explanation may write in this folder."""
    kinds = {**dict.fromkeys(_IR_NAMES, _IR), SCRIPT: _SCRIPT, _REPORT_NAME: _REPORT}
    return [Output(folder / name, kind, "-o", inputs) for name, kind in kinds.items()]


def save(outputs: Collection[Output], shown: Mapping[str, str], report: str) -> list[str]:
    """Writes the report and the IR or the script, by file name. Gives the names that it wrote."""
    texts = {n: (_SCRIPT_HEADER if n == SCRIPT else _IR_HEADER) + t for n, t in shown.items()}
    texts[_REPORT_NAME] = report
    # An earlier explanation's IR would be taken for a part of this one.
    stale = [e.path for e in outputs if e.path.name not in texts and e.kind.includes(e.path)]
    write_together({each: texts[each.path.name] for each in outputs if each.path.name in texts})
    for path in stale:
        with files.report_write_errors(path):
            files.remove_file(path)
    return list(texts)
