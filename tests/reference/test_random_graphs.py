"""No correct device fails on a random graph, however alike its data."""

import random

import pytest

from emulation import DEVICES
from opspec.verdict.deriving import derive_criteria
from support import is_not_wrong, program_of

DATA = [
    "uniform({}, -1, 1)",
    "uniform({}, 0, 1)",
    "uniform({}, 1, 2)",
    "normal({}, 0.7, 0.01)",
    "normal({}, 0, 0.1)",
    "normal({}, 0, 4)",
    "full({}, 0.3)",
    "integers({}, -2, 2)",
]
# Every tensor broadcasts to [n, n].
STEPS = [
    *("A + B", "A - B", "A * B", "A / (abs(B) + 0.3)", "maximum(A, B)", "A * 0.7", "A + 0.1"),
    *("relu(A)", "abs(A)", "tanh(A)", "exp(-abs(A))", "sqrt(A * A + 0.1)", "floor(A)"),
    *("transpose(A)", "softmax(broadcast(A, [n, n]), axis=1)"),
    *("reduce_mean(A, axes=[0], keepdims=true)", "reduce_sum(A, axes=[1], keepdims=true)"),
    "A - reduce_mean(A, axes=[1], keepdims=true)",
    *["matmul(broadcast(A, [n, n]), broadcast(B, [n, n])) * 0.125"] * 3,
]


def draw_spec(seed, sizes=(5, 40)):
    draw = random.Random(seed)
    dtype, n = draw.choice(["f32", "f16", "bf16", "f8e4m3fn"]), draw.choice(sizes)
    lines, names = [f"let: {{n: {n}}}", "inputs:"], ["x0", "x1", "x2"]
    for name, shape in zip(names, ["n, n", "n, n", draw.choice(["n, 1", "1, n"])], strict=True):
        lines.append(f"  {name}: {draw.choice(DATA).format(f'{dtype}[{shape}]')}")
    lines.append("graph:")
    for position in range(draw.randint(2, 7)):
        step = draw.choice(STEPS).replace("A", names[-1] if position else draw.choice(names))
        lines.append(f"  y{position}: {step.replace('B', draw.choice(names))}")
        names.append(f"y{position}")
    # In f32, so that a last rounding does not hide what the errors add up to.
    lines.append(f"  mean: reduce_mean({names[-1]}, out=f32)")
    return "\n".join([*lines, f"outputs: [{names[-1]}, mean]"])


@pytest.mark.parametrize("seed", range(120))
def test_no_false_alarm(seed):
    program = program_of(draw_spec(seed))
    criteria = derive_criteria(program)
    for name, device in DEVICES.items():
        verdict = criteria.judge(device.run(program))
        assert is_not_wrong(verdict), f"{name}: {verdict}\n{draw_spec(seed)}"
