"""Sets the estimate that --max-memory goes by beside the measured peak, for several kinds of case.

Each case runs on `cpu` in a new process, and then a wrong result of it is judged. The peak is that
of the proportional set sizes of the process and its children, summed, less that of a tiny case
which is in the cache. It fails if an estimate is below its peak.
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import click
import numpy as np
from whole_models import measure_children

import opspec
from opspec.run.memory import estimate_memory

TINY = "inputs: {x: 'f32[4]'}\ngraph: {y: relu(x)}"
SOFTMAX = """
func.func @main(%x: tensor<ROWSx2048xf32>) -> tensor<ROWSx2048xf32> {
  %empty = tensor.empty() : tensor<ROWSx2048xf32>
  %y = linalg.softmax dimension(1) ins(%x : tensor<ROWSx2048xf32>)
      outs(%empty : tensor<ROWSx2048xf32>) -> tensor<ROWSx2048xf32>
  return %y : tensor<ROWSx2048xf32>
}"""
# Each one's inputs, constants and result.
GRAPHS = {
    "elementwise": ("x: bf16[ROWS, 4096]; z: bf16[ROWS, 4096]", "", "swish(x) * z"),
    "integers": ("x: i32[ROWS, 4096]; z: i32[ROWS, 4096]", "", "x * z + x"),
    "softmax": ("x: f32[ROWS, 4096]", "", "softmax(x)"),
    "reduction": ("x: f32[ROWS, 8192]", "", "reduce_sum(x)"),
    "long axis": ("x: f32[ROWS * 2048]", "", "cumsum(x, axis=0)"),
    "matmul": ("x: f16[ROWS, 1024]; w: f16[1024, 2048]", "", "x @ w"),
    "convolution": ("x: f32[ROWS // 128, 32, 96, 96]; w: f32[32, 32, 3, 3]", "", "conv(x, w)"),
    "attention": ("x: f32[ROWS // 256, 1024, 64]", "", "attention(x, -x, x)"),
    "weights": ("x: bf16[4, 4096]", "w: bf16[ROWS * 8, 4096]", "x @ transpose(w)"),
    "deep": (
        "x: f16[ROWS, 256]",
        "a: normal(f16[256, 1024], 0, 0.06); b: normal(f16[1024, 256], 0, 0.03)",
        "relu(relu(x @ a) @ b @ a) @ b + x",
    ),
    "gradient": ("x: f32[ROWS, 1024]; z: f32[ROWS, 1024]", "", "grad(softmax(x), x, z)"),
}


def write_case(name: str, rows: int, folder: Path) -> Path:
    if name == "mlir":
        path, text = folder / "softmax.mlir", SOFTMAX
    else:
        keys = zip(("inputs", "constants", "graph"), GRAPHS[name], ("", "", "y: "), strict=True)
        lines = (f"{key}:\n  {y}" + text.replace("; ", "\n  ") for key, text, y in keys if text)
        path, text = folder / "case.yaml", "\n".join(lines)
    path.write_text(text.replace("ROWS", str(rows)))
    return path


def judge(path: Path) -> tuple[int, str]:
    case = opspec.load(path).cases()[0]
    status, program = case.run().status, case._program
    types = {name: y.type for name, y in program.graph.outputs.items()}
    case.check({name: np.ones(y.shape, y.dtype.numpy) for name, y in types.items()})
    return estimate_memory(program), status


def measure(path: Path) -> tuple[int, int, str]:
    """The peak, the estimate and the outcome."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        judged, peak = pool.submit(judge, path), 0
        while not wait([judged], timeout=0.1).done:
            peak = max(peak, measure_children())
    return peak, *judged.result()


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--rows", default=1024, help="the sizes go by this")
def main(names: tuple[str, ...], rows: int) -> None:
    """A name may also be the path of a spec."""
    ratios = []
    click.echo("| Case | Outcome | Peak | Estimate | Ratio |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        (tiny := Path(scratch, "tiny.yaml")).write_text(TINY)
        os.environ["OPSPEC_CACHE_DIR"] = str(Path(scratch, "cache"))
        least = min(measure(tiny)[0] for _ in range(2))
        for name in names or [*GRAPHS, "mlir"]:
            path = Path(name) if Path(name).is_file() else write_case(name, rows, Path(scratch))
            peak, estimate, status = measure(path)
            ratios.append(estimate / max(peak - least, 1))
            sizes = f"{peak - least >> 20:,} MiB | {estimate >> 20:,} MiB"
            click.echo(f"| {name} | {status} | {sizes} | {ratios[-1]:.1f} |")
    raise SystemExit(min(ratios) < 1)


if __name__ == "__main__":
    main()
