"""opspec lower"""

from pathlib import Path

import click

from opspec.commands.common import EXISTING, keyword_option, options, select_cases
from opspec.iree.targets import resolve_targets
from opspec.iree.toolchain import find_toolchain
from opspec.settings import find_settings
from opspec_lowering.module import Fusion, Style


@click.command("lower")
@click.argument("spec", type=EXISTING)
@keyword_option
@options("level", "seed", "fusion", "target")
@click.option("--no-locations", is_flag=True, help="leave out each op's place in the spec")
def command(
    spec: Path,
    keyword: str | None,
    level: str | None,
    seed: int,
    fusion: Fusion,
    target: tuple[str, ...],
    no_locations: bool,
) -> None:
    """Print the MLIR of a spec's cases."""
    settings = find_settings(spec, Path.cwd())
    chosen = resolve_targets(target or ["cpu"], find_toolchain(), settings)[0]
    style = Style(fusion, chosen.fusions, locations=not no_locations)
    cases = select_cases([spec], keyword, level, seed)
    cases = [case for case in cases if not case.spec.expect_error] or cases
    for position, case in enumerate(cases):
        text = case.program().mlir(style)
        # The marker is the one that --split-input-file cuts at.
        click.echo("// -----\n" * bool(position) + f"// {case.id}\n{text}", nl=False)
