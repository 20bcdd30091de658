"""opspec import onnx"""

from collections.abc import Sequence
from pathlib import Path

import click

from opspec.errors import OpspecError
from opspec.frontends.onnx.options import OnnxOptions, parse_dims, require_onnx
from opspec_lowering.graph.errors import counted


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
    extents: Sequence[str],
    random_weights: bool,
    force: bool,
) -> None:
    """Write specs from ONNX models or test folders.

    A path is a model, a test folder (model.onnx and test_data_set_N/), or a folder with any number
    of those below it. A model that cannot be imported is named, and the rest go on.
    """
    try:
        options = OnnxOptions(parse_dims(extents), random_weights)
    except OpspecError as error:
        raise click.UsageError(str(error)) from None
    require_onnx("opspec import onnx")
    from opspec.tools.importers.onnx.importing import import_models

    written = refused = 0
    for model in import_models(paths, folder, options, force):
        written += len(model.specs)
        refused += bool(model.reasons)
        for reason in model.reasons:
            click.echo(f"{model.source}: not imported: {reason}", err=True)
    wrote = f"wrote {counted(written, 'spec')} to {folder}"
    click.echo(f"{wrote}; {refused} not imported" if refused else wrote)
    if refused:
        raise SystemExit(1)
