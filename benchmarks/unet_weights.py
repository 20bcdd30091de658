"""Runs Open Image Denoise's small U-Net with its trained weights, sound and with a planted fault.

python benchmarks/unet_weights.py rt_ldr_small.tza --target cpu,vulkan
"""

import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

from opspec.backends.protocol import Target
from opspec.errors import OpspecError
from opspec.frontends.yaml.spec import YamlSpec
from opspec.program.case import Case
from opspec.program.liberties import STRICT
from opspec.result.outcome import Outcome
from opspec.run.options import Options
from opspec.run.prepared import PreparedCase
from opspec.run.runner import Runner
from opspec.run.settings import find_settings
from opspec.run.targets import resolve_targets
from opspec.verdict.deriving import derive

NETWORKS = Path(__file__).parent.parent / "specs/unet/networks.yaml"
SPEC = """\
include: networks.yaml
define:
  layer(x, name, C, K, fusion=none, skip=none): >
    conv_block(x, name, {skip}, activation=relu, fusion=fusion, file='weights.tza',
    layout=layout, filter_layout=filter_layout)
sweep:
  T: [f32, f16]
  layout, filter_layout: [[NCHW, NCHW], [NCHW8c, CNHW8c8n]]
inputs:
  image: uniform(laid_out(T[1, 3, {size}, {size}], layout), 0, 1)
graph:
  denoised: small(image, 3)
"""
ZEROED = "full(T[*shape(skip)], 0) if name == 'dec_conv3a' else skip"
# What each variant must end in.
WANTED = {"fused": "passed", "split": "passed", "skip zeroed": "wrong_result"}


def cases(path: Path, size: int, skip: str) -> Sequence[Case]:
    path.write_text(SPEC.format(size=size, skip=skip), encoding="utf-8")
    return YamlSpec(path).cases()


def outcomes(
    folder: Path, size: int, targets: Sequence[Target]
) -> Iterator[tuple[str, str, Target, Outcome]]:
    """Every variant is judged by the sound network's reference."""
    sound, faulty = (
        cases(folder / "unet.yaml", size, "skip"),
        cases(folder / "zeroed.yaml", size, ZEROED),
    )
    with Runner(Options()) as runner:
        for case, zeroed in zip(sound, faulty, strict=True):
            sound_network = derive(case.program(), STRICT)
            trials = (
                PreparedCase(case, targets, Options(data="given")),
                PreparedCase(
                    case, [replace(t, fusion="split") for t in targets], Options(data="given")
                ),
                PreparedCase(zeroed, targets, Options(data="given")),
            )
            for variant, trial in zip(WANTED, trials, strict=True):
                trial.derive = lambda *_, derived=sound_network: derived
                for target, outcome in zip(targets, runner.finish(trial), strict=True):
                    yield case.id, variant, target, outcome


@click.command(help=__doc__)
@click.argument("weights", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", default="cpu", show_default=True, help="One or more, with commas.")
@click.option("--size", default=128, show_default=True, help="The image's side, a multiple of 16.")
def main(weights: Path, target: str, size: int) -> None:
    counts: Counter[tuple[str, str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(NETWORKS, folder)
        shutil.copy(weights, Path(folder) / "weights.tza")
        try:
            targets = resolve_targets([target], find_settings(Path.cwd()))
            for name, variant, on, outcome in outcomes(Path(folder), size, targets):
                counts[on.name, variant, outcome.status] += 1
                lines = str(outcome.verdict or outcome).splitlines()
                shown = lines[:2] if variant == "skip zeroed" else lines
                print(f"{on.name} {name} {variant}:", *shown, flush=True)
        except OpspecError as error:
            raise click.ClickException(str(error)) from None
    for (name, variant, status), count in sorted(counts.items()):
        print(f"{name}, {variant}: {count} {status.replace('_', ' ')}")
    sys.exit(any(status != WANTED[variant] for _, variant, status in counts))


if __name__ == "__main__":
    main()
