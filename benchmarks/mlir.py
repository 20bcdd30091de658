"""What evaluating MLIR costs beside the reference of the same graph. Compiles nothing."""

import time
from pathlib import Path

from opspec.frontends.yaml.spec import YamlSpec
from opspec.mlir.interpreter import load_interpreter
from opspec.reference.evaluation import evaluate
from opspec_lowering.emit.linalg.style import Style

CASES = {
    "512³ matmul": ("f32[512, 512]", "f32[512, 512]", "x @ w"),
    "3x3 convolution, 8x64x56x56": (
        "f32[8, 64, 56, 56]",
        "f32[64, 64, 3, 3]",
        "conv(x, w, padding=1)",
    ),
    "the same in f16, NHWC": (
        "f16[8, 56, 56, 64]",
        "f16[64, 3, 3, 64]",
        "conv(x, w, padding=1, layout=NHWC)",
    ),
    "7x7 stem, 1x3x224x224": (
        "f32[1, 3, 224, 224]",
        "f32[64, 3, 7, 7]",
        "conv(x, w, padding=3, stride=2)",
    ),
}


def seconds(function, *arguments):
    """The least CPU time of three."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def main():
    print("| Case | Graph, s | MLIR, s | Ratio |\n|---|---|---|---|")
    for name, (x, w, expression) in CASES.items():
        text = f"inputs:\n  x: {x}\n  w: {w}\ngraph:\n  y: {expression}\n"
        program = YamlSpec(Path("spec.yaml"), text).cases()[0].program()
        meaning = load_interpreter(program.mlir(Style()), "model.mlir")
        outputs = {"y": program.graph.outputs["y"].type}
        graph = seconds(evaluate, program.graph, program.inputs, {})
        mlir = seconds(meaning.evaluate, program.inputs, outputs, {})
        print(f"| {name} | {graph:.2f} | {mlir:.2f} | {mlir / graph:.1f} |")


if __name__ == "__main__":
    main()
