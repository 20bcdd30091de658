"""Loads a KernelBench problem with smaller sizes. A size's kind is told from its name alone."""

import ast
import itertools
import re
from dataclasses import dataclass
from types import ModuleType

import torch
from torch.utils import _pytree as pytree

KINDS = {
    "batch": "batch",
    "layers": "layers$|depths",
    "steps": "seq|block_len",
    "groups": "groups|head(s|$)",
    "channels": "channel|growth",
    "extent": "height|width(?!s)|depth|ima?ge?_size|len|input_shape|^[DHW]$|^dim[12]$",
    "features": "",
}
_ROOM = 100_000  # elements in the inputs, the parameters and the results of all calls together
_WIDTHS = ((8, 8), (16, 32), (32, 128), (64, 128))  # channels and features
_LEAST_IN_BATCH_NORM = 16  # with fewer values to a channel, it magnifies every rounding


@dataclass(frozen=True)
class Sizes:
    """The batch, and the most that a size of each other kind may be."""

    batch: int
    extent: int
    channels: int
    features: int
    divisor: int  # of the widths that a model has in its own code
    # A model for images of 224 may have their last size, 7, in its code. Then both shrink by 2/7.
    has_sevens: bool = False
    layers: int = 2
    steps: int = 16
    groups: int = 4


@dataclass(frozen=True)
class Problem:
    module: ModuleType
    sizes: Sizes
    device: str = "cpu"

    def build(self, dtype=torch.float32):
        torch.manual_seed(0)
        return self.module.Model(*self.module.get_init_inputs()).to(self.device, dtype)

    def draw(self, dtype=torch.float32, seed=0):
        torch.manual_seed(seed)
        inputs = pytree.tree_map_only(is_float, lambda x: x.to(dtype), self.module.get_inputs())
        return pytree.tree_map_only(torch.Tensor, lambda x: x.to(self.device), inputs)


def is_float(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def load_problem(path):
    """With the model's own widths as small as will run, and other sizes as large as fit."""

    def try_sizes(sizes):
        try:
            problem = Problem(_run_source(path, sizes), sizes)
            return problem, _count_elements(problem)
        except (RuntimeError, ValueError, AssertionError, IndexError):
            return None

    def try_extents(batch, *widths):
        small = [Sizes(batch, extent, *widths) for extent in (4, 8, 16, 32, 64)]
        large = [Sizes(batch, 64, *widths, has_sevens=True), Sizes(batch // 2, 256, *widths)]
        fallbacks = filter(None, map(try_sizes, large))
        return _choose_largest(map(try_sizes, small)) or next(fallbacks, None)

    for divisor, batch in itertools.product((8, 4, 1), (4, 16)):
        widths = (try_extents(batch, *each, divisor) for each in _WIDTHS)
        if found := _choose_largest(widths):
            return found[0]
    raise ValueError("no smaller form of it runs")


def _choose_largest(growing):
    """Of problems with their counts of elements: the last that fits the room, else the first."""
    found = None
    for each in filter(None, growing):
        if each[1] > _ROOM:
            return found or each
        found = each
    return found


def _count_elements(problem):
    class Counting(torch.overrides.TorchFunctionMode):
        total = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            y = function(*args, **kwargs or {})
            is_batch_norm = function is torch.nn.functional.batch_norm
            if is_batch_norm and y.numel() < _LEAST_IN_BATCH_NORM * y.shape[1]:
                raise ValueError("batch norm has too few values")
            self.total += y.numel() if isinstance(y, torch.Tensor) else 0
            return y

    model, inputs = problem.build(), problem.draw()
    with torch.no_grad(), Counting() as counting:
        model(*inputs)
    return counting.total + sum(x.numel() for x in (*model.parameters(), *filter(is_float, inputs)))


def _run_source(path, sizes):
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree) if sizes.has_sevens else ():
        if isinstance(node, ast.Constant) and node.value in (7, 224):
            node.value = node.value // 7 * 2
    tree = ast.fix_missing_locations(_Shrinker(sizes).visit(tree))
    module = ModuleType(path.stem)
    exec(compile(tree, str(path), "exec"), vars(module))
    return module


def _find_kind(*names):
    return next(k for k, pattern in KINDS.items() if any(re.search(pattern, n) for n in names))


def _halve(value, most):
    """Until it fits, which keeps most common factors. An odd size stays odd."""
    if isinstance(value, list | tuple):
        return type(value)(_halve(each, most) for each in value)
    while type(value) is int and value > most:
        value = max(value // 2 | value % 2, 2)
    return value


class _Shrinker(ast.NodeTransformer):
    """Halves the file's own sizes and the inputs' extents, and divides the models' widths."""

    def __init__(self, sizes):
        self._sizes, self._function = sizes, None

    def visit_FunctionDef(self, node):
        if node.name == "forward":
            return node
        outer, self._function = self._function, node.name
        parameters = node.args.args[len(node.args.args) - len(node.args.defaults) :]
        defaults = [*map(self._shrink_named, node.args.defaults, ([p.arg] for p in parameters))]
        node.args.defaults, node.body = defaults, [*map(self.visit, node.body)]
        self._function = outer
        return node

    def visit_Assign(self, node):
        names = [n.id for each in node.targets for n in ast.walk(each) if isinstance(n, ast.Name)]
        node.value = self._shrink_named(node.value, names or [""])
        return node

    def visit_Constant(self, node):
        if type(node.value) is not int or node.value < 16 or self._function is None:
            return node
        if self._function == "get_inputs":
            return ast.Constant(_halve(node.value, self._sizes.extent))
        return node if node.value % 8 else ast.Constant(node.value // self._sizes.divisor)

    def _shrink_named(self, node, names):
        kind = _find_kind(*names)
        if kind == "batch" and self._function is None:
            return ast.Constant(self._sizes.batch)
        if self._function is None or kind in ("layers", "steps", "extent"):
            return self._shrink_numbers(node, getattr(self._sizes, kind))
        return self.visit(node)

    def _shrink_numbers(self, node, most):
        """A size that is computed from others follows them."""
        if not any(isinstance(each, ast.Name) for each in ast.walk(node)):
            value = eval(compile(ast.Expression(node), "<size>", "eval"))
            return ast.parse(repr(_halve(value, most)), mode="eval").body
        if isinstance(node, ast.Tuple | ast.List):
            node.elts = [self._shrink_numbers(each, most) for each in node.elts]
        return node
