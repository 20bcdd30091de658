"""RNN, GRU and LSTM."""

from opspec.tools.importers.onnx.draft import DraftTensor
from opspec.tools.importers.onnx.node import OnnxNode, call, translates

_OPERANDS = {"bias": 3, "lengths": 4, "h": 5, "c": 6, "peepholes": 7}
_FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}  # how many activations a direction has


@translates(*_FUNCTIONS)
def recurrent(node: OnnxNode) -> list[DraftTensor]:
    node.ignore("hidden_size")  # the weights have it
    given = {name: x for name, slot in _OPERANDS.items() if (x := node.optional(slot))}
    count = _FUNCTIONS[node.op] * (2 if node["direction"] == "bidirectional" else 1)
    attributes = {
        "direction": node["direction"],
        "activations": [name.lower() for name in node["activations"] or ()][:count] or None,
        "clip": node["clip"] or None,
        "batch_first": bool(node["layout"]),
    }
    if node.op == "GRU":
        attributes["linear_before_reset"] = bool(node["linear_before_reset"])
    text = call(node.op.lower(), *node.inputs[:3], **given, **attributes)
    is_all = node.output_count in (1, 3 if node.op == "LSTM" else 2)
    return node.results(text if is_all else f"{text}[:{node.output_count}]")
