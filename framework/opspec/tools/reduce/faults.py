"""The faults that IREE and lavapipe are known for, and the nodes of a program that could show each.

`run` and `reduce` name them. The reducer must not slip from another fault into one that is easy
to hit, and the fuzzer must not spend its time on those.
"""

import re
from dataclasses import dataclass

import numpy as np
from packaging.specifiers import SpecifierSet

from opspec.backends.iree.targets import Target
from opspec.program.record import Program
from opspec.run.known.matching import is_on_target, release_of
from opspec.run.outcome import Outcome
from opspec.tools.reduce import suspects as node
from opspec.tools.reduce.suspects import Evidence, Suspect, every, has, is_op, reads_value, uses
from opspec_lowering.graph import Node
from opspec_lowering.graph.dtypes import BF16, DTYPES, F16, F32, F64, FP8


@dataclass(frozen=True)
class Fault:
    name: str
    targets: str  # as in a known failure, with spaces between them
    shows_in: Suspect
    message: str = ""  # a regular expression; with none, the fault is a wrong result
    device: str = ""
    iree: str = "==3.14.*"  # only the releases in which it has been seen
    # Whether a failure that goes away with its suspects is all but sure to be this fault.
    is_telling: bool = False

    def suspects(self, evidence: Evidence) -> list[Node]:
        return [each for each in evidence.program.graph.nodes if self.shows_in(each, evidence)]

    def fits(self, outcome: Outcome) -> bool:
        if not self.message:
            return outcome.status == "wrong_result"
        has_message = outcome.status in ("compile_error", "crash")
        return has_message and bool(re.search(self.message, outcome.message))

    def is_on(self, target: Target) -> bool:
        on_device = re.search(self.device, target.device.description)
        return bool(on_device) and is_on_target(self.targets.split(), target)


_ALL, _DEVICES, _PLAIN_VULKAN = "*", "cpu vulkan cuda rocm", "vulkan:default"
_NVIDIA, _LAVAPIPE = "NVIDIA", "llvmpipe"
_BOOL, _I8, _U8, _E4M3 = (DTYPES[name] for name in ("bool", "i8", "u8", "f8e4m3fn"))
_LONG = uses(DTYPES["i64"], DTYPES["u64"])
_CONV, _SCATTER = is_op("convolution", "conv_block"), is_op("scatter_elements", "scatter_nd")
_REMAINDER, _READS_NAN = is_op("fmod", "mod"), reads_value(np.isnan)
_ANY: Suspect = every()


def _beyond(size: float, *ops: str) -> Suspect:
    return every(is_op(*ops), reads_value(lambda x: np.isfinite(x) & (np.abs(x) > size)))


_TELLING = (
    (
        "pow of a negative base, or of 0, is NaN",
        _DEVICES,
        every(is_op("pow"), node.is_float, reads_value(lambda x: x <= 0)),
        "",
    ),
    ("fp8 just under the smallest normal rounds to 0", _ALL, node.under_smallest_normal, ""),
    ("a round trip through bf16 is dropped", _DEVICES, node.round_trip(BF16), ""),
    ("some drivers drop a round trip through f16", "vulkan", node.round_trip(F16), ""),
    (
        "f64 math functions do not compile",
        "cpu",
        node.f64_math("exp", "log", "powf"),
        r"undefined symbol|'math\.",
    ),
    (
        "f64 math functions do not compile",
        "vulkan vmvx",
        node.f64_math("remf"),
        r"16/32-bit|'math\.",
    ),
    ("log10 does not link", "cpu", is_op("log10"), "undefined symbol"),
    ("fp8 does not compile", "cuda", uses(*FP8), "failed to translate|f8E"),
    ("f16 and bf16 do not compile", "vmvx", uses(F16, BF16), "failed to legalize|f16"),
)
_WRONG_RESULTS = (
    Fault(
        "lavapipe ends a kernel's loops after 65,535 turns in all",
        "vulkan",
        node.has_long_loop,
        device=_LAVAPIPE,
        iree="",
    ),
    Fault("f64 expm1 is computed as exp(x) - 1", "cpu", every(is_op("expm1"), uses(F64))),
    Fault("f8e4m3fn's negative NaN is read as -480", _ALL, every(uses(_E4M3), _READS_NAN)),
    Fault("x != x is folded to false", "vmvx", every(is_op("logic"), _READS_NAN)),
    Fault("a large angle gives noise", _DEVICES, _beyond(1e4, "sin", "cos", "tan")),
    Fault("sinh and cosh overflow too early", _DEVICES, _beyond(88, "sinh", "cosh")),
    Fault("arcsinh and arccosh overflow or cancel", _DEVICES, _beyond(100, "arcsinh", "arccosh")),
    Fault("arccos beyond 1 is a number", "vulkan", _beyond(1, "arccos"), device=_LAVAPIPE),
    Fault(
        "the lowest integer's remainder has the wrong sign",
        "vulkan",
        every(_REMAINDER, reads_value(lambda x: np.isin(x, [-(2.0**n) for n in (7, 15, 31, 63)]))),
    ),
    Fault("a remainder by Inf is NaN", "vulkan", every(_REMAINDER, reads_value(np.isinf, 1))),
    Fault("a remainder rounds its quotient", "vmvx", every(_REMAINDER, node.is_float)),
    Fault(
        "the emulated i64 is wrong in a shift by 0",
        _PLAIN_VULKAN,
        every(is_op("left_shift", "right_shift"), _LONG),
    ),
    Fault(
        "the emulated i64 is rounded twice on its way to a float",
        _PLAIN_VULKAN,
        every(is_op("conversion", "arithmetic"), _LONG, node.is_float),
    ),
    Fault(
        "grouped and depthwise convolutions leave out elements",
        _PLAIN_VULKAN,
        every(_CONV, has("groups", lambda groups: groups not in (None, 1))),
    ),
    Fault(
        "every invocation adds im2col's product to the bias",
        _PLAIN_VULKAN,
        every(has("lowering", lambda name: name == "im2col"), has("bias", bool)),
    ),
    Fault(
        "many fused reductions read workgroup memory with no barrier",
        _PLAIN_VULKAN,
        node.is_fused_reduction,
    ),
    Fault("a 1x1 convolution of i8 is wrong", "vulkan", every(_CONV, uses(_I8), node.has_one_tap)),
    Fault(
        "exp and tanh drop a NaN",
        "vulkan",
        every(is_op("activations", "functions", "reductions"), uses(F32), _READS_NAN),
        device=_NVIDIA,
    ),
    Fault("a NaN becomes -0 in bf16", "vulkan", every(uses(BF16), _READS_NAN), device=_NVIDIA),
    Fault("padded bools are misplaced", "vulkan", every(is_op("pad"), uses(_BOOL)), device=_NVIDIA),
    Fault("top_k races with the fill of its outputs", "cuda", is_op("top_k")),
    Fault(
        "a 1x1 convolution of 16-bit floats is wrong",
        "cuda",
        every(_CONV, uses(F16, BF16), node.has_one_tap),
    ),
    Fault(
        "the sum of a broadcast addition is wrong",
        "cuda",
        every(is_op("add"), node.is_read_by(is_op("reduce_sum"))),
    ),
    Fault("a reversed slice is read with the wrong strides", "cuda", node.reverses_a_slice),
    Fault(
        "a reversed slice is read with the wrong strides (mended in 3.11)",
        "cpu",
        node.reverses_a_slice,
        iree=">=3.3,<3.11",
    ),
    Fault("rounding to f16 loses a carry (mended in 3.3)", "cpu:generic", uses(F16), iree="<3.3"),
)
_OTHERS = (
    ("an integer or bool cannot be converted to bf16", "vulkan", uses(BF16), "spirv.Bitcast"),
    ("vectors cannot be cast to bf16 or fp8", "vulkan", uses(BF16, *FP8), "vector.bitcast"),
    ("the emulated i64 lacks many ops", _PLAIN_VULKAN, _LONG, "failed to legalize|of 'memref'"),
    ("the emulated u8 has no division", "vulkan", uses(_U8), "emulation is not implemented"),
    ("many math functions are missing", "vmvx", _ANY, r"legalize operation 'math\."),
    ("fp8 can be widened to f32 only", "cpu vulkan", uses(*FP8), "'arith.extf'|spirv.FConvert"),
    ("a scatter cannot mix static and dynamic extents", _ALL, _SCATTER, "mismatch in shape of ind"),
    (
        "a scatter of 16-bit floats cannot be fused with its widening",
        _DEVICES,
        every(_SCATTER, uses(F16, BF16)),
        r"bytes of shared memory|stack allocation limit|fusion \+ hoisting",
    ),
    (
        "a gather from a strided slice has no lowering",
        "cpu cuda rocm",
        is_op("getitem"),
        "unrealized_conversion_cast|failed to translate",
    ),
    (
        "a convolution cannot leave input unread",
        _DEVICES,
        _CONV,
        "inferred input/output operand|padding must be non-negative",
    ),
    ("a dynamic weight gradient cannot be tiled", "cuda rocm", _CONV, "failed to pack reduction"),
    ("a convolution over blocks of f16 cannot be bufferized", "cuda", _CONV, "failed to bufferize"),
    (
        "a convolution's bias or fill is left out of the distributed loop",
        "cpu rocm",
        _CONV,
        "write affecting operations|unbounded stack allocations",
    ),
    (
        "a temporary with a dynamic extent is put in workgroup memory",
        _PLAIN_VULKAN,
        node.has_dynamic_extent,
        r"uses \d{15,} bytes of shared memory",
    ),
    (
        "subgroup reductions leave ops that SPIR-V cannot express",
        "vulkan",
        _ANY,
        r"transfer_read' op with rank|source materialization from \('memref",
    ),
    ("joining computed bools crashes", _ALL, every(is_op("concat"), uses(_BOOL)), "SIGSEGV"),
    (
        "the driver refuses a dynamic extent of 0",
        "vulkan cuda",
        node.is_empty,
        "empty buffer range|INVALID_ARGUMENT",
    ),
)
FAULTS = (
    *(Fault(*row, is_telling=True) for row in _TELLING),
    *_WRONG_RESULTS,
    *(Fault(*row) for row in _OTHERS),
    Fault(
        "a depthwise convolution crashes (mended in 3.1)", "cpu", _CONV, "SIGSEGV", iree="==3.0.*"
    ),
)


def faults_of(target: Target, iree_version: str) -> list[Fault]:
    release = release_of(iree_version)
    return [f for f in FAULTS if f.is_on(target) and SpecifierSet(f.iree).contains(release)]


def suspected(program: Program, target: Target, outcome: Outcome, iree_version: str) -> list[str]:
    """The known faults that could make the program fail in this way."""
    evidence = Evidence(program)
    faults = (fault for fault in faults_of(target, iree_version) if fault.fits(outcome))
    return list(dict.fromkeys(fault.name for fault in faults if fault.suspects(evidence)))


def pitfalls(program: Program, target: Target, outcome: Outcome) -> set[str]:
    """Those that a reducer could slip into. Any release may have them; avoiding is cheap."""
    evidence = Evidence(program)
    faults = (f for f in FAULTS if f.is_telling and f.is_on(target) and f.fits(outcome))
    return {fault.name for fault in faults if fault.suspects(evidence)}
