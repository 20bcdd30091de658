"""opspec import onnx"""

import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

import click

from opspec.errors import OpspecError
from opspec_lowering.graph.errors import counted


def _parse_extents(
    _: click.Context, __: click.Parameter, texts: Sequence[str]
) -> dict[str, list[int]]:
    extents = {}
    for text in texts:
        match = re.fullmatch(r"\s*(.+?)\s*=\s*(\d{1,12}(?:\s*,\s*\d{1,12})*)\s*", text)
        if not match:
            raise click.BadParameter(f"expected a name and sizes, as in batch=1,8; got '{text}'")
        extents[match[1]] = [int(size) for size in match[2].split(",")]
    return extents


@click.command("onnx")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="the folder for the specs",
)
@click.option(
    "--dim",
    "extents",
    multiple=True,
    metavar="NAME=SIZES",
    callback=_parse_extents,
    help="a symbolic extent: one size fixes it, several (batch=1,8) sweep it as dynamic; repeats",
)
@click.option(
    "--random-weights",
    is_flag=True,
    help="generate the weights and the inputs; stored tensors are not used",
)
@click.option("--force", is_flag=True, help="overwrite imported files that differ")
def command(
    paths: Sequence[Path],
    folder: Path,
    extents: dict[str, list[int]],
    random_weights: bool,
    force: bool,
) -> None:
    """Write specs from ONNX models or test folders.

    A path is a model, a test folder (model.onnx and test_data_set_N/), or a folder with any number
    of those below it. A model that cannot be imported is named, and the rest go on.
    """
    if importlib.util.find_spec("onnx") is None:
        raise OpspecError("opspec import onnx needs the onnx package: pip install onnx")
    from opspec.frontends.onnx.spec import OnnxOptions
    from opspec.tools.importers.onnx.importing import import_models

    written = refused = 0
    for model in import_models(paths, folder, OnnxOptions(extents, random_weights), force):
        written += len(model.specs)
        refused += bool(model.reasons)
        for reason in model.reasons:
            click.echo(f"{model.source}: not imported: {reason}", err=True)
    wrote = f"wrote {counted(written, 'spec')} to {folder}"
    click.echo(f"{wrote}; {refused} not imported" if refused else wrote)
    if refused:
        raise SystemExit(1)
