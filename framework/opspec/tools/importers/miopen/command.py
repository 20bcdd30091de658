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
from opspec.frontends.yaml.spec import YamlSpec
from opspec.tools.importers.miopen.log import Command, commands_in
from opspec.tools.importers.miopen.problem import BadCommand, Problem, problem_of
from opspec.tools.importers.miopen.shrinking import shrunk
from opspec.tools.importers.miopen.writing import format_spec, name_of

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
    """Write a spec for each MIOpenDriver command in FILE, a log or a script; - is stdin."""
    if max_macs and math.isnan(max_macs):
        raise click.BadParameter("nan is not a number", param_hint="--max-macs")
    source = getattr(file, "name", "<stdin>")
    log = Path("/dev/stdin" if source == "<stdin>" else source)
    files.remove_abandoned(folder)
    counts: Counter[str] = Counter()
    refusals: dict[object, bool] = {}  # a log repeats a command for every call
    problems: set[Problem] = set()
    for found in commands_in(file.read().decode("utf-8-sig", errors="replace")):
        key = found.base, found.words, found.is_logged
        if key in refusals:
            counts["refused" if refusals[key] else "duplicate"] += 1
            continue
        try:
            outcome = _imported(found, log, problems, folder, max_macs, force)
        except BadCommand as refusal:
            outcome = "refused"
            click.echo(f"{source}:{found.line}: {refusal}\n  in: {found.text[:400]}", err=True)
        refusals[key] = outcome == "refused"
        counts[outcome] += 1
    if not counts:
        raise OpspecError(f"{source}: no MIOpenDriver command found; is it a log, saved as UTF-8?")
    kinds = ("written", "unchanged", "duplicate", "refused")
    listed = ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds if counts[kind])
    click.echo(f"{counts.total():,} command{'' if counts.total() == 1 else 's'}: {listed}")
    if counts["refused"]:
        raise SystemExit(1)


def _imported(
    found: Command,
    log: Path,
    problems: set[Problem],
    folder: Path,
    max_macs: float | None,
    force: bool,
) -> str:
    """Says what became of the command. Raises BadCommand."""
    original = problem_of(found)
    if original in problems:
        return "duplicate"
    path = folder / f"{name_of(original)}.yaml"
    text = format_spec(shrunk(original, max_macs) if max_macs else original, original, found.text)
    try:
        YamlSpec(path, text).cases()[0].program()
    except SpecError as error:
        raise BadCommand(error.message) from None
    with files.lock_folder(folder), files.report_write_errors(path):
        outcome = _written(path, text, log, force)
    if outcome == "written":
        click.echo(path)
    problems.add(original)
    return outcome


def _written(path: Path, text: str, log: Path, force: bool) -> str:
    old = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    # Another log has the same command with another prefix.
    if _less_description(old) == _less_description(text):
        return "unchanged"
    try:
        output = Output(path, _SPEC, "-o", [log])
    except OpspecError as error:
        raise BadCommand(str(error)) from None
    if old and not force:
        raise BadCommand(f"{path} exists and differs; --force overwrites it")
    output.write(text)
    return "written"


def _less_description(text: str) -> str:
    return re.sub(r"(?m)^description: .*", "", text)
