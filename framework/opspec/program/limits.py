"""What a spec may ask for. docs/specs.md lists these for users."""

import math
from contextvars import ContextVar

# The run's --max-memory, for a front end that must evaluate a program in order to build it.
MEMORY = ContextVar("memory", default=math.inf)
FILE_BYTES = 8 << 20
YAML_DEPTH = 32
YAML_VALUES = 100_000  # with every alias expanded
EXPRESSION_CHARACTERS = 200_000
EXPRESSION_DEPTH = 150
EXPRESSION_STEPS = 500_000  # operations and list elements, for one case
INTEGER_BITS = 256
RANK = 16
TENSOR_ELEMENTS = 1 << 34
NODES = 25_000  # in a spec. A Llama takes about 70 for each layer
TRACED_NODES = 200_000  # in a model or a function
NODE_RUNS = 100_000  # a loop's steps times the nodes of each
CALL_DEPTH = 16
CASES = 100_000
POINTS_WALKED = 5_000_000  # to find one level's cases
RANDOM_DRAWS = 50_000  # that `random(n)` may throw away in a row
MLIR_BYTES = 256 << 20
MLIR_DEPTH = 48  # of regions, and of calls
MLIR_ELEMENTS = 1 << 28  # in a tensor, or in a loop nest that is no contraction
MLIR_WEIGHT_ELEMENTS = 1 << 31  # in a tensor of a module that has parameters
MLIR_STEPS = 300_000  # ops that run inside loops
MLIR_PARTS = 2_000  # between `// -----` lines
