"""The names that `disabled_optimizers` takes, from the release itself, which lists none."""

import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from opspec.backends.processes import run_tool

_LOG_SESSION = """\
import json, sys
sys.path.insert(0, sys.argv[1])
import onnxruntime
options = onnxruntime.SessionOptions()
options.log_severity_level = 0
for entry in json.loads(sys.argv[3]).items():
    options.add_session_config_entry(*entry)
onnxruntime.InferenceSession(sys.stdin.buffer.read(), options, [sys.argv[2]])
"""
_ANY_MODEL = '<ir_version: 7, opset_import: ["": 13]> g (float[1] x) => (float[1] y) {y = Abs(x)}'
_TRANSFORMER = re.compile(rb"GraphTransformer (\w+) modified")
_RULE = re.compile(rb"\0([A-Z]\w*(?:Fusion|Elimination|Rewrite)|(?:Eliminate|Fuse)[A-Z]\w+)(?=\0)")


def list_transformers(folder: Path, provider: str, entries: Mapping[str, str]) -> list[str]:
    """In the order in which they run. A verbose session logs each, whatever its model."""
    import onnx.parser

    model = onnx.parser.parse_model(_ANY_MODEL).SerializeToString()
    arguments = [str(folder), provider, json.dumps(entries)]
    log = run_tool([sys.executable, "-P", "-c", _LOG_SESSION, *arguments], 300, model).stderr
    return [name.decode() for name in dict.fromkeys(_TRANSFORMER.findall(log))]


def list_rules(folder: Path) -> list[str]:
    """No log names a rewrite rule, so these are the library's texts that are named like one."""
    libraries = sorted(folder.glob("onnxruntime/capi/onnxruntime_pybind*.so"))
    names = (name for each in libraries for name in _RULE.findall(each.read_bytes()))
    return [name.decode() for name in dict.fromkeys(names)]
