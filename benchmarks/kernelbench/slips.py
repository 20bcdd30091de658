"""The slips that a kernel's author makes, planted in one call that a model makes of PyTorch."""

import random

import torch
from shrinking import is_float
from torch.nn import functional
from torch.utils import _pytree as pytree

CONVOLUTIONS = {f"conv{form}{n}d" for form in ("", "_transpose") for n in (1, 2, 3)}
PRODUCTS = {"linear", "matmul", "bmm"}
NORMS = {"layer_norm", "group_norm", "instance_norm", "batch_norm"}
SUMS = {"sum", "mean", "cumsum", "logsumexp", "norm"}
ACTIVATIONS = {"relu", "leaky_relu", "gelu", "sigmoid", "tanh", "mish", "hardswish", "hardtanh"}
ACTIVATIONS |= {"softplus", "elu", "selu", "hardsigmoid", "softmax", "log_softmax", "clamp"}
MAXIMA = {"max", "max_pool1d", "max_pool2d", "max_pool3d"}
ANY = CONVOLUTIONS | PRODUCTS | NORMS | SUMS | ACTIVATIONS | MAXIMA
ANY |= {"avg_pool1d", "avg_pool2d", "avg_pool3d", "min", "mul", "div", "einsum", "lstm", "gru"}
ANY |= {"scaled_dot_product_attention", "multi_head_attention_forward", "cumprod"}
ANY |= {"cross_entropy", "smooth_l1_loss", "kl_div", "triplet_margin_loss"}
SLIPS = {}


def slip(names):
    """Each gets the function and its arguments, and gives what a kernel with the slip would."""
    return lambda function: SLIPS.setdefault(function.__name__.replace("_", " "), (names, function))


def _change_floats(change, result):
    return pytree.tree_map_only(is_float, change, result)


def _zero_last(x, axis):
    x = x.clone()
    x.select(axis, -1).zero_()
    return x


@slip(ANY)
def last_column_unwritten(f, *args, **kwargs):
    return _change_floats(lambda y: _zero_last(y, -1), f(*args, **kwargs))


@slip(ANY)
def one_percent_too_large(f, *args, **kwargs):
    return _change_floats(lambda y: y * 1.01, f(*args, **kwargs))


@slip(ANY)
def computed_from_f16(f, *args, **kwargs):
    first, *others = args
    return f(_change_floats(lambda x: x.half().to(x.dtype), first), *others, **kwargs)


@slip(CONVOLUTIONS | PRODUCTS | SUMS)
def last_term_dropped(f, x, *args, **kwargs):
    axis = 1 if f.__name__ in CONVOLUTIONS else kwargs.get("dim", -1)
    return f(_zero_last(x, axis if isinstance(axis, int) else axis[-1]), *args, **kwargs)


@slip(CONVOLUTIONS | {"linear"})
def bias_dropped(f, x, weight, bias=None, *args, **kwargs):
    return f(x, weight, None, *args, **kwargs)


@slip(CONVOLUTIONS)
def filter_flipped(f, x, weight, *args, **kwargs):
    return f(x, weight.flip(-1), *args, **kwargs)


@slip(NORMS)
def epsilon_ten_times_too_large(f, *args, **kwargs):
    return f(*args, **kwargs | {"eps": 10 * kwargs["eps"]})


@slip(NORMS)
def weight_ignored(f, *args, **kwargs):
    return f(*args, **kwargs | {"weight": torch.ones_like(kwargs["weight"])})


@slip({"gelu"})
def tanh_for_erf(f, x, **kwargs):
    return functional.gelu(x, approximate="tanh")


@slip({"softmax"})
def maximum_not_subtracted(f, x, dim, **kwargs):
    return x.exp() / x.exp().sum(dim, keepdim=True)


@slip(ACTIVATIONS | MAXIMA)
def negatives_taken_as_zero(f, x, *args, **kwargs):
    return f(x.relu(), *args, **kwargs)


@slip({"relu", "leaky_relu", "hardtanh", "clamp"})
def activation_skipped(f, x, *args, **kwargs):
    return x


class _Planting(torch.overrides.TorchFunctionMode):
    def __init__(self, kind=None, place=None):
        super().__init__()
        self.names, self._kind, self._place = [], kind, place

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(getattr(function, "__name__", ""))
        if len(self.names) - 1 == self._place:
            return SLIPS[self._kind][1](function, *args, **kwargs or {})
        return function(*args, **kwargs or {})


def plant(model, kind, place):
    """Gives the model the slip, in its call of this number."""

    class Slipped(type(model)):
        def forward(self, *args):
            with _Planting(kind, place):
                return super().forward(*args)

    model.__class__ = Slipped
    return model


def choose_slip(problem, seed):
    """A seeded kind and place at which a slip changes the function, or None."""
    model, inputs, chooser = problem.build(), problem.draw(), random.Random(seed)
    with torch.no_grad(), _Planting() as calls:
        model(*inputs)
    for kind in chooser.sample(sorted(SLIPS), len(SLIPS)):
        places = [n for n, name in enumerate(calls.names) if name in SLIPS[kind][0]]
        if places and _changes_function(problem, kind, place := chooser.choice(places)):
            return kind, place
    return None


def _changes_function(problem, kind, place):
    """In f64, for some data. A bias before a batch norm, say, has no effect on the result."""

    def build():
        model = problem.build(torch.float64)
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        return model

    with torch.no_grad():
        for size in (1, 30, 1000):
            inputs = problem.draw(torch.float64)
            inputs = _change_floats(lambda x, size=size: size * torch.randn_like(x), inputs)
            right = _run_seeded(build(), inputs)
            try:
                wrong = _run_seeded(plant(build(), kind, place), inputs)
            except (TypeError, KeyError, IndexError, RuntimeError):  # it does not suit this call
                return False
            floor = 1e-9 * float(right.nan_to_num(0, 0, 0).abs().max()) + 1e-12
            if not torch.allclose(wrong, right, 0, floor, equal_nan=True):
                return True
    return False


def _run_seeded(model, inputs):
    torch.manual_seed(0)
    torch.set_default_dtype(next(filter(is_float, inputs)).dtype)  # for the tensors that it makes
    try:
        return model(*inputs)
    finally:
        torch.set_default_dtype(torch.float32)


def passes_kernelbench(problem, kernel, model):
    """Its own check of f32: five draws of the problem's inputs, and allclose at 1e-4."""
    with torch.no_grad():
        for inputs in (problem.draw(seed=seed) for seed in range(5)):
            right, got = (_run_seeded(each, inputs) for each in (model, kernel))
            if got.shape != right.shape or not torch.allclose(right, got, 1e-4, 1e-4):
                return False
    return True
