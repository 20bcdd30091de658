"""opspec import miopen"""

import math
import re
from collections import Counter
from pathlib import Path
from typing import BinaryIO

import click

from opspec.base import files
from opspec.base.outputs import FileKind, Output
from opspec.errors import OpspecError, SpecError
from opspec.frontends.miopen.spec import MiopenCase, MiopenSpec
from opspec.frontends.yaml.writing import dump_keys, list_keys
from opspec_lowering.graph.errors import counted

_SPEC = FileKind(
    "a spec from an import", (r"\A(#.*\n)*description: .*\ntags: \[miopen\]\ninputs:$",)
)


@click.command("miopen")
@click.argument("file", type=click.File("rb"))
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="the folder for the specs",
)
@click.option(
    "--max-macs",
    type=click.FloatRange(1),
    metavar="N",
    help="shrink batch and image to at most this many multiply-adds, such as 2e8",
)
@click.option("--force", is_flag=True, help="overwrite imported specs that differ")
def command(file: BinaryIO, folder: Path, max_macs: float | None, force: bool) -> None:
    """Write a spec for each command of MIOpenDriver or a test program in FILE; - is stdin."""
    if max_macs and math.isnan(max_macs):
        raise click.BadParameter("nan is not a number", param_hint="--max-macs")
    source = getattr(file, "name", "<stdin>")
    log = Path("/dev/stdin" if source == "<stdin>" else source)
    files.remove_abandoned(folder)
    spec = MiopenSpec(log, file.read(), max_macs)
    counts: Counter[str] = Counter()
    refusals: dict[object, bool] = {}  # a log repeats a command for every call
    labels: set[str] = set()
    for found in spec.find_commands():
        key = found.base, found.words, found.is_logged
        if key in refusals:
            counts["refused" if refusals[key] else "duplicate"] += 1
            continue
        outcome, why = "duplicate", ""
        try:
            case = spec.read_case(found)
            if case.label not in labels:
                text = _format_case(case, found.text)
                outcome, why = _write_spec(folder / f"{case.label}.yaml", text, log, force)
        except SpecError as error:
            outcome, why = "refused", error.message
        if why:
            click.echo(f"{source}:{found.line}: {why}\n  in: {found.text[:400]}", err=True)
        else:
            labels.add(case.label)
        refusals[key] = bool(why)
        counts[outcome] += 1
    if not counts:
        raise OpspecError(
            f"{source}: no command of MIOpenDriver or of a test program such as test_conv2d "
            "was found; is it a log, saved as UTF-8?"
        )
    kinds = ("written", "unchanged", "duplicate", "refused")
    listed = ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds if counts[kind])
    click.echo(f"{counted(counts.total(), 'command')}: {listed}")
    if counts["refused"]:
        raise SystemExit(1)


def _format_case(case: MiopenCase, line: str) -> str:
    program, layouts = case.build_with_layouts()
    types = {name: f"laid_out({type_}, {layout})" for name, (type_, layout) in layouts.items()}
    keys = list_keys(program, Path(), input_types=types)
    comments = "".join(f"# {''.join(filter(str.isprintable, note))}\n" for note in case.notes)
    return comments + dump_keys({"description": line, "tags": list(case.spec.tags), **keys})


def _write_spec(path: Path, text: str, log: Path, force: bool) -> tuple[str, str]:
    """Says what became of it, and if it was refused, why."""
    with files.lock_folder(path.parent), files.report_write_errors(path):
        old = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
        # Another log has the same command with another prefix.
        if _drop_description(old) == _drop_description(text):
            return "unchanged", ""
        try:
            output = Output(path, _SPEC, "-o", [log])
        except OpspecError as error:
            return "refused", str(error)
        if old and not force:
            return "refused", f"{path} exists and differs; --force overwrites it"
        output.write(text)
    click.echo(path)
    return "written", ""


def _drop_description(text: str) -> str:
    return re.sub(r"(?m)^description: .*", "", text)
