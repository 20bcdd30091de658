"""Our options. pytest has each as `--opspec-NAME`, and `opspec run` as `--NAME`."""

from typing import Any, Literal, get_args

DEFAULT_BATCH = 128
# How a graph reaches IREE: by our lowering, or through one of its own front ends.
Via = Literal["linalg", "onnx", "torch"]

FLAGS: dict[str, dict[str, Any]] = {
    "target": {
        "action": "append",
        "default": [],
        "metavar": "LIST",
        "help": "cpu (the default), vulkan, rocm, cuda, vmvx, rocm:gfx942, onnxruntime, torch, "
        "inductor, ... or your own",
    },
    "level": {"metavar": "NAME", "help": "which of each spec's levels to run"},
    "dtype": {
        "action": "append",
        "default": [],
        "metavar": "LIST",
        "help": "only cases with these dtypes",
    },
    "seed": {"type": int, "default": 0, "metavar": "N", "help": "other generated data"},
    "data": {
        "choices": ["all", "given"],
        "type": str.lower,
        "default": "all",
        "help": "every data set that suits a case's ops, or only the spec's own",
    },
    "allow": {
        "action": "append",
        "default": [],
        "metavar": "LIST",
        "help": "liberties for the kernels: tf32, narrow, excess_precision, narrow_sums, "
        "fp8_sums, flush, fast_math, winograd, overwrite",
    },
    "layers": {
        "action": "store_true",
        "default": None,
        "help": "also judge each layer from the device's own inputs to it "
        "(default: where the whole graph's tolerance is coarse)",
    },
    "no-layers": {
        "action": "store_false",
        "dest": "opspec_layers",
        "default": None,
        "help": "judge only the whole graph",
    },
    "parameters": {
        "action": "append",
        "default": [],
        "metavar": "SCOPE=FILE",
        "help": "weights that an MLIR file names, from .irpa, .safetensors or .gguf; repeats",
    },
    "dim": {
        "action": "append",
        "default": [],
        "metavar": "NAME=N",
        "help": "the size of an ONNX model's symbolic extent, or several (batch=1,8); repeats",
    },
    "shard": {"metavar": "I/N", "help": "only the I-th of N stable parts of the cases"},
    "iree": {
        "metavar": "VERSION|DIR",
        "help": "another IREE release, or a folder with your own build",
    },
    "fusion": {
        "choices": ["auto", "split", "merged"],
        "type": str.lower,
        "default": "auto",
        "help": "a linalg op a node; a barrier after each; or elementwise runs in one generic",
    },
    "via": {
        "choices": list(get_args(Via)),
        "type": str.lower,
        "help": "how a graph reaches IREE: by our lowering, or its ONNX or PyTorch front end "
        "(default: linalg, and onnx for an ONNX model)",
    },
    "flag": {
        "action": "append",
        "default": [],
        "metavar": "FLAG",
        "help": "an extra compiler flag; repeats",
    },
    "jobs": {"type": int, "metavar": "N", "help": "cores to use (default: all)"},
    "batch": {
        "type": int,
        "metavar": "N",
        "help": f"the most cases compiled together (default: {DEFAULT_BATCH})",
    },
    "no-cache": {"action": "store_true", "help": "neither read nor write the cache"},
    "timeout": {
        "type": float,
        "metavar": "S",
        "help": "seconds for one compile or one kernel (default: 300)",
    },
    "max-memory": {
        "metavar": "SIZE",
        "help": "memory for the cases in flight (default: half of the machine's)",
    },
    "no-require-device": {
        "action": "store_true",
        "default": False,
        "help": "a target whose device is missing is only compiled",
    },
    "require-device": {
        "action": "store_false",
        "dest": "opspec_no_require_device",
        "default": False,
        "help": "a target whose device is missing fails the run (the default)",
    },
    "twice": {
        "action": "store_true",
        "help": "call a kernel twice with each data set, for equal bits",
    },
    "html": {"metavar": "FILE", "help": "write a report as one self-contained page"},
    "json": {"metavar": "FILE", "help": "write every result, for `opspec compare`"},
}
