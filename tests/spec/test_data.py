import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from opspec.program.rounding import nearest
from opspec_lowering.graph.dtypes import BF16, DTYPES
from support import case_of, error_of


def data(tensor, head="", name="x", seed=0):
    return case_of(f"{head}inputs:\n  {name}: {tensor}\ngraph:\n  y: {name}\n", seed).inputs[name]


def test_data_depends_on_the_seeds_the_name_and_the_type_alone():
    x = data("f32[64]")
    beside = case_of("inputs:\n  w: f32[3]\n  x: f32[64]\ngraph:\n  z: exp(x)\n").inputs["x"]
    assert (beside == x).all()
    for other in (data("f32[64]", "seed: 1\n"), data("f32[64]", seed=1), data("f32[64]", name="w")):
        assert (other != x).all()


@pytest.mark.parametrize("name", ["i4", "u4", "f4e2m1fn"])
def test_4_bit_data_has_all_16_values(name):
    for array in (data(f"{name}[200]"), data(f"edges({name}[16])")):
        assert array.dtype == DTYPES[name].numpy
        assert set(array.view(np.uint8).tolist()) == set(range(16))


def test_scales_are_near_1():
    assert set(data("f8e8m0fnu[200]").tolist()) == {0.25, 0.5, 1, 2, 4}


@pytest.mark.parametrize("name", [name for name, dtype in DTYPES.items() if not dtype.is_storage])
def test_every_dtype_has_varied_data_and_edges(name):
    dtype, default, edges = DTYPES[name], data(f"{name}[200]"), data(f"edges({name}[64])")
    assert default.dtype == edges.dtype == dtype.numpy
    assert len(set(default.tolist())) > (1 if name == "bool" else 20)
    assert {0, 1, dtype.highest, dtype.lowest} <= set(edges.tolist())
    if dtype.is_float:
        assert np.isnan(edges).any()
        assert np.isinf(edges).any() == dtype.has_infinity
        assert dtype.smallest_normal * dtype.epsilon in edges.tolist()


def test_generators():
    assert set(data("integers(u8[500], 3, 5)")) == {3, 4, 5}
    assert data(f"integers(u64[1], {2**64 - 1}, {2**64 - 1})") == 2**64 - 1
    uniform, normal = data("uniform(f64[9999], 2, 3)"), data("normal(f32[9999], 10, 2)")
    assert 2 <= uniform.min() < 2.01 and 2.99 < uniform.max() <= 3
    assert (normal.mean(), normal.std()) == pytest.approx((10, 2), abs=0.1)
    assert data("values(i8[2, 2], [[1, 2], [3, 4]])").tolist() == [[1, 2], [3, 4]]
    assert data("full(bf16, 1.5)").shape == ()
    assert data("values(f32[0, 2], [])").shape == (0, 2)


def test_rounding_to_a_narrow_float_happens_once():
    just_over_a_tie = 1 + 2.0**-8 + 2.0**-40
    assert float(nearest(np.array(just_over_a_tie), BF16)) == 1 + 2.0**-7


WEIGHTS = np.arange(6, dtype=np.float16).reshape(2, 3)


def write_tza(path):
    table = struct.pack("<IH8sB2I2scQ", 1, 8, b"a.weight", 2, 2, 3, b"oi", b"h", 64)
    header = struct.pack("<HBBQ", 0x41D7, 2, 0, 128)
    path.write_bytes(header.ljust(64, b"\0") + WEIGHTS.tobytes().ljust(64, b"\0") + table)


WRITERS = {
    "npy": lambda path: np.save(path, np.asfortranarray(WEIGHTS.astype(">f2"))),
    "npz": lambda path: np.savez_compressed(path, **{"a.weight": WEIGHTS}),
    "safetensors": lambda path: safetensors.numpy.save_file({"a.weight": WEIGHTS}, path),
    "tza": write_tza,
}


@pytest.mark.parametrize("ending", WRITERS)
def test_load(tmp_path, ending):
    WRITERS[ending](path := tmp_path / f"w.{ending}")
    name = "" if ending == "npy" else ", 'a.weight'"
    assert data(f"load('{path}'{name})").tobytes() == WEIGHTS.tobytes()
    converted = data(f"load('{path}', dtype=bf16)")
    assert converted.dtype == ml_dtypes.bfloat16
    assert converted.tolist() == WEIGHTS.tolist()


@pytest.mark.parametrize("ending", WRITERS)
def test_a_file_cut_short_anywhere_is_a_located_error(tmp_path, ending):
    WRITERS[ending](path := tmp_path / f"w.{ending}")
    whole = path.read_bytes()
    for kept in [*(whole[:length] for length in range(0, len(whole), 7)), b"another format" * 9]:
        path.write_bytes(kept)
        message = error_of(f"inputs:\n  x: load('{path}')\ngraph:\n  y: x\n")
        assert message.startswith(f"spec.yaml:2:6: 'x': w.{ending} is not a whole .{ending} file")


@pytest.mark.parametrize("save", [np.save, np.savez], ids=["npy", "npz"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2"])
def test_load_reads_dtypes_that_numpy_only_writes(tmp_path, save, dtype):
    stored = np.array([[1.5, -2], [0.25, 3]], dtype).T
    save(tmp_path / "w", stored)
    (path,) = tmp_path.iterdir()
    for asked in ("", f", dtype={dtype}"):
        assert data(f"load('{path}'{asked})").tobytes() == stored.tobytes()
    assert data(f"load('{path}', dtype=f32)").tolist() == stored.tolist()


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_dtype_names_the_fp8_in_a_numpy_file(tmp_path, dtype):
    np.save(path := tmp_path / "w.npy", np.array([1.5, -2], dtype))
    assert data(f"load('{path}', dtype={dtype})").tolist() == [1.5, -2]


def test_bare_bytes_need_their_fp8_named(tmp_path):
    np.save(path := tmp_path / "w.npy", np.ones(2, "float8_e4m3fn"))
    for asked in ("", ", dtype=f32"):
        message = error_of(f"inputs:\n  x: load('{path}'{asked})\ngraph:\n  y: x\n")
        assert "w.npy does not say which fp8 it holds; give dtype=" in message


def test_load_reads_no_pickle(tmp_path):
    objects = np.array([{}], object)
    np.save(tmp_path / "p.npy", objects)
    np.savez(tmp_path / "p.npz", objects)
    for name in ("p.npy", "p.npz"):
        assert "bject" in error_of(f"inputs:\n  x: load('{tmp_path / name}')\ngraph:\n  y: x\n")


def test_load_names_what_the_file_holds(tmp_path):
    write_tza(path := tmp_path / "w.tza")
    message = error_of(f"inputs:\n  x: load('{path}', 'a.wieght')\ngraph:\n  y: x\n")
    assert "did you mean 'a.weight'?" in message


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("full(i64, 7) / full(i64, -2)", -3),
        ("-values(i32[2], [1, 2])", [-1, -2]),
        ("values(i32[2], [1, 2]) @ values(i32[2], [3, 4])", 11),
        ("values(i32[2], [1, 2]) == 2", [False, True]),
        ("values(i32[3], [1, 2, 3])[1:]", [2, 3]),
        ("abs(full(i32, -7))", 7),
        ("max(values(i32[2], [1, 5]), 3)", [3, 5]),
    ],
)
def test_a_generator_in_a_graph_is_a_tensor_to_operators_too(expression, expected):
    assert case_of(f"graph:\n  y: {expression}\n").expected["y"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inputs:\n  x: uniform(f32[2]) * 2\ngraph:\n  y: x\n", "can only be called in `graph`"),
        ("graph:\n  y: 1 if full(bool, 1) else 2\n", "a tensor is not true or false"),
        ("graph:\n  y: reshape([1], full(i32, 1))\n", "got full(i32, ...)"),
        ("graph:\n  y: reshape([1], load('a.npy'))\n", "got load('a.npy')"),
    ],
)
def test_a_misplaced_generator_is_named_as_it_was_written(text, message):
    assert message in error_of(text)


def test_class_labels_have_both_ends_and_their_holes():
    labels = data("class_labels(i64[4, 10], 1000)")
    assert (labels == -100).sum() == 10 and {0, 999} <= set(labels.flat)
    assert labels.max() == 999 and not (labels.flat[-10:] == -100).all()
    assert data("class_labels(u8[9], 256, ignored=0)").max() == 255
    assert (data("class_labels(i32[3], 5, -1, 1)") == -1).all()
    assert data("class_labels(i32, 5)") == 4 and not data("class_labels(i32[0], 5)").size


@pytest.mark.parametrize(("shape", "pages"), [([3, 8], 24), ([3, 8], 10**9), ([1], 1)])
def test_a_page_table_has_distinct_pages_in_no_order(shape, pages):
    table = data(f"page_table(i32{shape}, {pages})").ravel().tolist()
    assert len(set(table)) == len(table) and min(table) >= 0 and max(table) == pages - 1
    assert pages == 1 or table != sorted(table)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ("page_table(i32[2, 4], 7)", "i32[2, 4] needs 8 distinct pages, got 7"),
        ("page_table(f32[2], 7)", "needs an integer type, got f32[2]"),
        ("class_labels(i8[2], 129)", "classes must be from 1 to 128, got 129"),
        ("class_labels(u8[2], 9)", "-100 is not a value of u8"),
        ("class_labels(i8[2], 9, ignored=2)", "ignored is a share, from 0 to 1; got 2"),
    ],
)
def test_indices_that_cannot_be_drawn_are_refused(tensor, message):
    assert message in error_of(f"inputs:\n  x: {tensor}\ngraph:\n  y: x\n")


def test_a_definition_may_have_the_name_of_a_later_generator():
    case = case_of("define:\n  page_table(x): -x\ninputs:\n  x: i32[2]\ngraph:\n  y: page_table(x)")
    assert (case.expected["y"] == -case.inputs["x"]).all()
