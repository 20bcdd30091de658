"""RNN, GRU and LSTM."""

from opspec.frontends.onnx.node import OnnxNode, translates
from opspec_lowering.ops.tensor import Tensor

_OPERANDS = {"x": 0, "w": 1, "r": 2, "bias": 3, "lengths": 4, "h": 5, "c": 6, "peepholes": 7}
_FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}  # how many activations a direction has


@translates(*_FUNCTIONS)
def run_cell(node: OnnxNode) -> list[Tensor]:
    node.ignore("hidden_size")  # the weights have it
    given = {name: x for name, n in _OPERANDS.items() if (x := node.find_input(n)) is not None}
    count = _FUNCTIONS[node.op] * (2 if node["direction"] == "bidirectional" else 1)
    attributes = {
        "direction": node["direction"],
        "activations": tuple(map(str.lower, node["activations"] or ()))[:count] or None,
        "clip": node["clip"] or None,
        "batch_first": bool(node["layout"]),
    }
    if node.op == "GRU":
        attributes["linear_before_reset"] = bool(node["linear_before_reset"])
    return node.translation.call_expanded_op(node.op.lower(), given | attributes)
