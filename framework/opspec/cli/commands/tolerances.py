"""opspec tolerances"""

import dataclasses
from pathlib import Path

import click

from opspec.cli.commands.common import EXISTING
from opspec.frontends.opening import open_spec
from opspec.program.tolerance import Tolerance
from opspec.reference.precision import Precision, get_precision, use_tolerances
from opspec.run.settings import find_settings
from opspec.verdict.deriving import merge_tolerances
from opspec_lowering.graph.dtypes import DTYPES


@click.command("tolerances")
@click.argument("spec", required=False, type=EXISTING)
def command(spec: Path | None) -> None:
    """Show each dtype's pass rule and precision: the project's, with SPEC's over them."""
    near = spec.parent if spec and spec.is_file() else spec or Path.cwd()
    own = open_spec(spec).tolerance if spec and spec.is_file() else {}
    tolerances = merge_tolerances(find_settings(near, Path.cwd()).tolerance, own)
    columns = [field.name for field in dataclasses.fields(Precision)]
    rows = [["dtype", "rule", *columns]]
    with use_tolerances(tolerances):
        for name, dtype in DTYPES.items():
            if dtype.is_float or name in tolerances:
                figures = dataclasses.astuple(get_precision(dtype)) if dtype.is_float else ()
                cells = [*map(_format_figure, figures)] or ["-"] * len(columns)
                rows.append([name, _format_rule(tolerances.get(name, Tolerance())), *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _format_rule(tolerance: Tolerance) -> str:
    given = tolerance.given({"scale", "atol", "rtol", "rms"})
    return ", ".join(f"{key} {value:g}" for key, value in given.items()) or "derived"


def _format_figure(figure: float) -> str:
    return str(figure).lower() if isinstance(figure, bool) else f"{figure:.3g}"
