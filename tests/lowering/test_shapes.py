import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opspec_lowering.graph import Ref, TensorType
from opspec_lowering.graph.dtypes import F32
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.extents import Dynamic
from opspec_lowering.ops import OPS
from support import assert_passes, case_of, error_of

SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)
ENDS = st.none() | st.integers(-8, 8) | st.sampled_from([2**63 - 1, -(2**63)])
ITEMS = st.sampled_from([None, ...]) | st.integers(-7, 7) | st.builds(slice, ENDS, ENDS, ENDS)


def spec(expression, x="f32[2, 3, 4]"):
    return f"inputs:\n  x: {x}\ngraph:\n  y: {expression}\n"


def shape_by_rule(op, extents, dynamic, **attributes):
    marked = (Dynamic(n, ("dim", "x", axis)) if dynamic else n for axis, n in enumerate(extents))
    x = Ref("x", TensorType(F32, tuple(marked)))
    try:
        return OPS[op].result_types({"x": x, **attributes}).shape
    except RuleError:
        return None


def shape_by_numpy(move, extents):
    try:
        return move(np.empty(extents)).shape
    except (IndexError, ValueError):
        return None


@settings(max_examples=400)
@given(SHAPES, st.lists(ITEMS, max_size=4).map(tuple), st.booleans())
def test_getitem_takes_and_refuses_what_numpy_does(extents, index, dynamic):
    got = shape_by_rule("getitem", extents, dynamic, index=index)
    assert got == shape_by_numpy(lambda a: a[index], extents)


@settings(max_examples=400)
@given(SHAPES, st.data(), st.booleans())
def test_reshape_takes_and_refuses_what_numpy_does(extents, data, dynamic):
    likely = st.sampled_from([-1, 1, 2, 3, *extents])
    shape = tuple(data.draw(st.permutations(extents) | st.lists(likely, max_size=4)))
    got = shape_by_rule("reshape", extents, dynamic, shape=shape)
    assert got == shape_by_numpy(lambda a: a.reshape(shape), extents)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("transpose(x, [0, 1])", "perm must name each axis of f32[2, 3, 4] once, got [0, 1]"),
        ("transpose(x, [0, 1, -2])", "axes must not repeat, got [0, 1, -2]"),
        ("reshape(x, [5, -1])", "the 24 elements of f32[2, 3, 4] do not fit the shape [5, -1]"),
        ("reshape(x, [-1, -1])", "may hold one -1 and nothing else negative, got [-1, -1]"),
        ("broadcast(x, [3, 4])", "f32[2, 3, 4] does not broadcast to [3, 4]"),
        ("broadcast(x, [2, 3, 5])", "shapes must broadcast, got [2, 3, 4] and [2, 3, 5]"),
        ("broadcast(x, [-2, 3, 4])", "extents must not be negative, got [-2, 3, 4]"),
        ("unsqueeze(x, 4)", "axis 4 is out of range for rank 4"),
        ("squeeze(x, 1)", "axis 1 of f32[2, 3, 4] must have the extent 1, got 3"),
        ("flatten(x, 4)", "axis must be from -3 to 3 for f32[2, 3, 4], got 4"),
        ("flip(x, 3)", "axis 3 is out of range for rank 3"),
        ("tile(x, [1, -1])", "reps must not be negative, got [1, -1]"),
        ("depth_to_space(x, 2)", "needs the axes N, C, H and W, got f32[2, 3, 4]"),
        ("depth_to_space(x[None], 2)", "channels must be a multiple of blocksize² = 4, got 2"),
        ("space_to_depth(x[None], 2)", "multiples of blocksize = 2, got 3 and 4"),
        ("space_to_depth(x[None], 0)", "blocksize must be at least 1, got 0"),
        ("split(x)", "needs either parts or sizes"),
        ("split(x, 0)", "parts must be from 1 to 1000, got 0"),
        ("split(x, 4)", "3 parts of 1 are more than axis 0 of f32[2, 3, 4]"),
        ("split(x, sizes=[1, 2])", "add up to the extent 2, got [1, 2]"),
        ("stack([x, x[0]])", "shapes must be equal, got f32[2, 3, 4], f32[3, 4]"),
        ("concat([x, x[:1]], 1)", "may differ only on axis 1, got f32[2, 3, 4], f32[1, 3, 4]"),
        ("iota(f32[3], 1)", "axis 1 is out of range for rank 1"),
        ("x[0, 0, 0, 0]", "4 indices are too many for f32[2, 3, 4]"),
        ("x[:, -4]", "index -4 is outside axis 1 of f32[2, 3, 4]"),
        ("x[::0]", "a slice's step must not be 0"),
        ("x[..., 0, ...]", "an index may hold ... only once"),
        ("pad(x, [1, 1])", "one for each of 3 axes, got [[1, 1], [1, 1]]"),
        ("pad(x, [[-2, -1]], axes=0)", "padding [-2, -1] crops more than axis 0"),
        ("pad(x[:0], 1, edge)", "edge padding needs an element to copy, and axis 0"),
        ("pad(convert(x, u8), 1, value=-1)", "value must be a value of u8, got -1"),
        ("pad(convert(x, f8e4m3fn), 1, value=inf)", "value must be a value of f8e4m3fn, got inf"),
        ("resize(x)", "needs scales or sizes"),
        ("resize(x, [2, 2])", "scales needs one number, or one for each of 3 axes, got [2.0, 2.0]"),
        ("resize(x, 0)", "a scale must be from 0.0001 to 1e9, got 0.0"),
        ("resize(x, sizes=-1)", "a size must not be negative, got -1"),
        ("resize(x, 2, 9)", "a size must be extent · scale, rounded, got 9 for 2 · 2.0"),
        ("resize(x[:0], sizes=2)", "axis 0 of f32[0, 3, 4] has no element to make 2 from"),
        ("resize(x, 2, antialias=true)", "antialias needs the mode linear or cubic"),
        ("resize(x, 2, roi=[0, 1])", "roi and tf_crop_and_resize need each other"),
        ("resize(convert(x, i8), 2, mode=linear)", "needs a float tensor, got i8[2, 3, 4]"),
    ],
)
def test_a_broken_rule_is_told_with_its_values(expression, message):
    assert message in error_of(spec(expression))


@pytest.mark.parametrize("expression", ["x[:, 1:3][:, ::-1]", "x[:, 2:0:-1]"])
def test_a_reversed_slice_is_a_slice_and_then_an_extract(expression):
    text = case_of(spec(expression)).mlir()
    assert text.index("tensor.extract_slice") < text.index("tensor.extract ")


def test_no_indexing_map_runs_backwards():
    text = case_of(spec("flip(x) + x[::-1, ::-1]")).mlir("merged")
    maps = [part.split(">]")[0].replace("->", "") for part in text.split("indexing_maps")[1:]]
    assert maps
    assert not any("-" in each for each in maps)


def test_padding_keeps_every_bit_of_a_wide_integer():
    case = case_of(spec("pad(x, 1, value=2**64 - 3)", "u64[0]"))
    assert case.expected["y"].tolist() == [2**64 - 3] * 2
    assert "arith.constant -3 : i64" in case.mlir()


def test_padding_takes_the_lowest_float_as_it_is_usually_written():
    case = case_of(spec("pad(x, 1, value=-3.4028235e38)", "f32[1]"))
    assert case.expected["y"][0] == np.finfo(np.float32).min
    assert "-3.40282347E+38" in case.mlir()


def test_slices_take_the_same_elements_on_the_device():
    random = np.random.default_rng(0)

    def item():
        start, stop = (random.choice(["", *range(-8, 9)]) for _ in range(2))
        return f"{start}:{stop}:{random.choice([-7, -3, -2, -1, 1, 2, 3])}"

    graph = {f"y{n}": f"x[{item()}, {item()}]" for n in range(16)}
    assert_passes(f"inputs: {{x: 'i32[7, 5]'}}\ngraph: {graph}\noutputs: {list(graph)}")


def test_a_long_bool_constant_is_written_in_a_form_that_every_release_reads():
    text = "constants: {c: 'bool[144]'}\ngraph: {y: logical_not(c)}"
    assert '"> : tensor<144xi8>' in case_of(text).mlir()
    assert_passes(text)
