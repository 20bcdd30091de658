"""How much of the signal the derived tolerance takes in deep graphs. Compiles nothing."""

from pathlib import Path

import numpy as np

from opspec.frontends.yaml.spec import YamlSpec
from opspec.verdict.deriving import derive_criteria

DTYPES = ("f32", "f16", "bf16", "f8e4m3fn")


class Network:
    """A spec with He-initialised weights, a layer at a time."""

    def __init__(self, channels):
        self.inputs, self.graph = [f"x: T[1, {channels}, 32, 32]"], []

    def node(self, expression):
        self.graph.append(f"y{len(self.graph)}: {expression}")
        return f"y{len(self.graph) - 1}"

    def tensor(self, source):
        self.inputs.append(f"t{len(self.inputs)}: {source}")
        return f"t{len(self.inputs) - 1}"

    def conv(self, x, channels, filters, size, stride=1):
        deviation = (2 / channels / size**2) ** 0.5
        w = self.tensor(f"normal(T[{filters}, {channels}, {size}, {size}], 0, {deviation})")
        return self.node(f"conv({x}, {w}, padding={size // 2}, stride={stride})")

    def normed_conv(self, x, channels, filters, size, stride=1, gain=1.0):
        scale = self.tensor(f"uniform(T[{filters}, 1, 1], {0.8 * gain}, {1.2 * gain})")
        shift = self.tensor(f"uniform(T[{filters}, 1, 1], -0.1, 0.1)")
        return self.node(f"{self.conv(x, channels, filters, size, stride)} * {scale} + {shift}")

    def cases(self):
        lines = [f"sweep: {{T: [{', '.join(DTYPES)}]}}", "inputs:"]
        lines += [*(f"  {each}" for each in self.inputs), "graph:"]
        lines += [f"  {each}" for each in self.graph]
        return YamlSpec(Path("network.yaml"), "\n".join(lines)).cases()


def chain(layers):
    net, x = Network(16), "x"
    for _ in range(layers):
        x = net.node(f"relu({net.conv(x, 16, 16, 3)})")
    return net


def resnet50():
    net, channels = Network(3), 16
    x = net.node(f"max_pool(relu({net.normed_conv('x', 3, channels, 7)}), 3, 2, padding=1)")
    for width, blocks in [(16, 3), (32, 4), (64, 6), (128, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 16 else 1
            y = net.normed_conv(x, channels, width, 1)
            y = net.normed_conv(f"relu({y})", width, width, 3, stride)
            y = net.normed_conv(f"relu({y})", width, 4 * width, 1, gain=0.3)
            shortcut = x if block else net.normed_conv(x, channels, 4 * width, 1, stride)
            x, channels = net.node(f"relu({y} + {shortcut})"), 4 * width
    net.conv(f"reduce_mean({x}, [2, 3], keepdims=true)", channels, 100, 1)
    return net


def cell(case):
    criteria = derive_criteria(case.program())
    (y,) = criteria.expectations
    share = np.median(y.allowed[y.value != 0]) / np.sqrt(np.mean(y.value**2))
    return f"{share:.2g}" + " (warns)" * bool(criteria.warnings)


if __name__ == "__main__":
    networks = {f"Conv and ReLU, {n} deep": chain(n) for n in (1, 4, 16)}
    print("| Graph | " + " | ".join(DTYPES) + " |\n" + "|---" * (len(DTYPES) + 1) + "|")
    for name, network in (networks | {"ResNet-50 at a quarter of its width": resnet50()}).items():
        print("| " + " | ".join([name, *map(cell, network.cases())]) + " |")
