"""Kernel times of cases that have passed, and their comparison with an earlier run's."""

import math
import statistics
from pathlib import Path
from typing import Literal

import pydantic

from opspec.backends.protocol import Target
from opspec.base.formats import read_json
from opspec.program.case import Case
from opspec.result.account import Account
from opspec.run.prepared import PreparedCase
from opspec.run.runner import Runner
from opspec_lowering.graph import Graph, Node
from opspec_lowering.graph.subgraphs import runs

_SAMPLES = 9
_MOST_NOISE = 1.25  # as a factor. Else one shaky baseline would let any time pass.


class Timing(pydantic.BaseModel):
    spec: str
    case: str
    target: str
    device: str
    seconds: pydantic.PositiveFloat  # the median
    spread: float  # the interquartile range over the median
    flops: int  # of convolutions and matrix products only
    bytes: int  # of inputs, constants and outputs

    @property
    def rate(self) -> str:
        amount, unit = (self.flops, "GFLOP/s") if self.flops else (self.bytes, "GB/s")
        return f"{amount / self.seconds / 1e9:,.2f} {unit}"

    def change_from(self, earlier: "Timing") -> tuple[float, bool]:
        """The time over the earlier one, and whether that is beyond both runs' noise."""
        ratio = self.seconds / earlier.seconds
        return ratio, abs(math.log(ratio)) > max(self.spread + earlier.spread, 0.05)

    def is_slower(self, earlier: "Timing", limit: float) -> bool:
        """Whether it is slower by more than this share, and than the noise, up to a limit."""
        ratio, is_beyond_noise = self.change_from(earlier)
        return ratio > (1 + limit) * (1 if is_beyond_noise else _MOST_NOISE)


class Timings(pydantic.BaseModel):
    """The file that `opspec bench --json` writes."""

    format: Literal["opspec-bench"] = "opspec-bench"
    version: Literal[1] = 1
    iree: str
    account: Account | None = None  # files from before 0.2 have none
    results: list[Timing]

    def find(self, spec: str, case: str, target: str) -> Timing | None:
        """A test's time, by its spec's path or else by a file name that no other spec has."""
        alike = [each for each in self.results if each.case == case and each.target == target]
        named = [each for each in alike if Path(each.spec).name == Path(spec).name]
        exact = [each for each in named if each.spec == spec] or named
        return exact[0] if len(exact) == 1 else None


def read_timings(path: Path) -> Timings:
    return read_json(path, Timings)


def time_kernel(case: Case, target: Target, runner: Runner, seconds: float) -> Timing:
    """Compiles a case alone, and times its calls for about so many seconds. Raises Failure."""
    prepared = PreparedCase(case, [target], runner.options)
    executable = runner.sessions.of(target).compile(prepared.task(target))
    samples = executable.time(prepared.program.inputs, _SAMPLES, seconds / _SAMPLES)
    low, median, high = statistics.quantiles(samples)
    graph = prepared.program.graph
    return Timing(
        spec=case.spec.location.file,
        case=case.id,
        target=target.name,
        device=target.device.description,
        seconds=median,
        spread=(high - low) / median,
        flops=count_flops(graph),
        bytes=sum(
            r.type.nbytes for r in (*graph.inputs, *graph.constants, *graph.outputs.values())
        ),
    )


def count_flops(graph: Graph) -> int:
    return 2 * sum(_count_multiplications(node) * times for node, times in runs(graph.nodes))


def _count_multiplications(node: Node) -> int:
    given, result = node.arguments, node.results[0].type

    def positions(shape: tuple[int, ...], layout: str | None) -> int:
        channels = (layout or "NC").index("C")
        axes = sum(letter.isupper() for letter in layout) if layout else len(shape)
        return math.prod(int(n) for axis, n in enumerate(shape[:axes]) if axis != channels)

    out_layout = given.get("out_layout") or given.get("layout")
    match node.op:
        case "conv":
            count = positions(result.shape, out_layout) * given["w"].type.size
        case "conv_block":
            pooled = 4 if given["fusion"] == "pool" else 1
            count = positions(result.shape, out_layout) * pooled * given["weight"].type.size
        case "conv_transpose":
            count = positions(given["x"].type.shape, given["layout"]) * given["w"].type.size
        case "conv_backward_data":
            count = positions(given["dy"].type.shape, out_layout) * given["w"].type.size
        case "conv_backward_weights":
            count = positions(given["dy"].type.shape, out_layout) * result.size
        case "matmul" | "matmul_integer":
            count = result.size * given["a"].type.shape[-1]
        case "gemm":
            count = given["a"].type.size * result.shape[-1]
        case "attention":
            count = (given["q"].type.size + result.size) * given["k"].type.shape[-2]
        case _:
            count = 0
    return int(count)
