"""From a PyTorch function to a program, and on to a spec."""

import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opspec
from support import needs_device

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
from opspec.frontends.torch.tensors import to_array, to_tensor  # noqa: E402
from opspec.frontends.torch.tracing import trace_program  # noqa: E402
from opspec.frontends.traced import Output  # noqa: E402
from torch_models import make_llama_block  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def list_ops(function, *args):
    nodes = trace_program(function, args).program.graph.nodes
    return [node.op for node in nodes if node.op != "reshape"]


def assert_agrees(function, *args, grad=False):
    """Our reference of the trace gives what PyTorch does, gradients and updates included."""
    case, traced = (trace(function, args, grad=grad) for trace in (opspec.trace, trace_program))
    leaves = torch.utils._pytree.tree_leaves
    made = zip(traced.results, leaves(function(*args)), strict=True)
    got = {output.name: y for output, y in made if isinstance(output, Output)}
    for name, cotangent in traced.cotangents.items():
        got[name].backward(to_tensor(case.inputs[cotangent]), retain_graph=True)
    tensors = [(slot, leaves(args)[place]) for place, slot in traced.arguments.items()]
    tensors += [(slot, function.state_dict(keep_vars=True)[n]) for n, slot in traced.state.items()]
    got |= {slot.update: x for slot, x in tensors if slot.update}
    got |= {slot.gradient: x.grad for slot, x in tensors if slot.gradient}
    verdict = case.check(got)
    assert verdict.ok, verdict
    return traced


def test_ops_that_we_have_stay_whole():
    def function(x, w):
        y = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        y = F.mish(F.gelu(F.rms_norm(F.layer_norm(F.instance_norm(y), [4]), [4])))
        y = F.interpolate(F.max_pool2d(F.conv2d(y, w), 2), scale_factor=2, mode="bilinear")
        return y.softmax(-1).logsumexp(1)

    assert list_ops(function, torch.randn(1, 2, 4, 4), torch.randn(3, 2, 1, 1)) == [
        *("attention", "instance_norm", "layer_norm", "rms_norm", "gelu", "mish"),
        *("conv", "max_pool", "resize", "softmax", "reduce_log_sum_exp"),
    ]


def test_arguments_and_results_may_be_nested_and_hold_plain_values():
    def function(x, extra, *, gain):
        return {"y": (x + extra["pair"][1]) * gain, "rest": (None, 3, [x.sum()])}

    x = torch.randn(3)
    traced = trace_program(function, (x, {"pair": (x, torch.randn(3)), "no": None}), {"gain": 2})
    labels = {place: slot.label for place, slot in traced.arguments.items()}
    assert labels == {0: "x", 1: "x", 2: "extra['pair'][1]"}
    assert traced.results == [Output("out_y"), None, 3, Output("out_rest_2_0")]
    assert [x.name for x in traced.program.graph.inputs] == ["x", "extra_pair_1"]


def test_an_update_through_a_view_is_an_output():
    def function(cache, x, untouched):
        row = cache[:, 1:3]
        row.t().mul_(2).add_(x)
        return cache.sum(0) + untouched

    traced = assert_agrees(function, torch.randn(4, 5), torch.randn(4), torch.randn(5))
    assert [slot.update for slot in traced.arguments.values()] == ["new_cache", None, None]


def test_slices_of_one_tensor_may_be_updated_unless_they_overlap():
    both = torch.randn(4, 6)
    assert_agrees(lambda q, k: q.mul_(k), both[:, :3], both[:, 3:])
    with pytest.raises(opspec.SpecError, match="changes q, which shares memory with k"):
        opspec.trace(lambda q, k: q.mul_(k), (both[:, :3], both[:, 2:5]))


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.InstanceNorm1d])
def test_a_norm_in_training_updates_its_statistics(norm):
    module, x = norm(3, affine=True, track_running_stats=True), torch.randn(4, 3, 5) + 2
    opspec.trace(module, (x,))
    assert not module.running_mean.any()
    traced = assert_agrees(module, x.requires_grad_(), grad=True)
    assert traced.state["running_var"].update
    assert not trace_program(module.eval(), (x,)).state["running_var"].update


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_is_a_loop(layer):
    module = layer(3, 4, num_layers=2, bidirectional=True, batch_first=True).double()
    traced = assert_agrees(module, torch.randn(2, 3, 3, dtype=torch.float64))
    assert sum(node.op == "scan" for node in traced.program.graph.nodes) == 4


def test_a_long_sequence_is_traced_without_its_steps():
    traced = trace_program(nn.LSTM(2, 3), (torch.randn(2000, 1, 2),))
    shapes = [y.type.shape for y in traced.program.graph.outputs.values()]
    assert shapes == [(2000, 1, 3), (1, 1, 3), (1, 1, 3)]


def test_a_16_bit_op_that_is_written_out_may_round_as_pytorchs_kernel_does():
    module = nn.BatchNorm1d(64).bfloat16()
    opspec.assert_matches(module, module, (torch.randn(16, 64).bfloat16(),), data="given")
    x = torch.rand(200).bfloat16()
    opspec.assert_matches(torch.logit, torch.logit, (x,), data="given")
    nodes = trace_program(lambda x: (x.float() * 3).to(x.dtype), (x,)).program.graph.nodes
    assert not any(node.step for node in nodes)


def test_gradients_go_where_autograd_sends_them():
    def function(x, ids, table):
        with torch.no_grad():
            frozen = x * x
        straight = x + (x.round() - x).detach() + x.data
        kinks = F.relu6(x) + x.amax(0) + x.min() + x.max(0).values
        return frozen * straight + kinks, F.embedding(ids, table, padding_idx=1), frozen

    x = torch.tensor([[0.0, 6, -1, 2], [0, 6, -1, 3]], requires_grad=True)
    table = torch.randn(3, 2, requires_grad=True)
    traced = assert_agrees(function, x, torch.tensor([0, 1, 1, 2, 0]), table, grad=True)
    assert traced.cotangents == {"out_0": "grad_out_0", "out_1": "grad_out_1"}


def test_autocast_and_promotion_are_written_out():
    def function(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            y = F.linear(x, w)
        return y * torch.tensor(3.0, dtype=torch.float64), y + x[:, :1], x > 0.3

    case = opspec.trace(function, (torch.randn(3, 8), torch.randn(2, 8)))
    assert [y.dtype.name for y in case.expected.values()] == ["bfloat16", "float32", "bool"]
    assert_agrees(function, torch.randn(3, 8), torch.randn(2, 8))


def test_ops_that_opinfo_has_no_cpu_samples_of():
    def function(a, b, ends, counts):
        rows = torch.repeat_interleave(counts, output_size=8)
        return torch._grouped_mm(a, b, ends), rows << 2

    a, b = torch.randn(8, 16).bfloat16(), torch.randn(3, 16, 8).bfloat16()
    assert_agrees(function, a, b, torch.tensor([3, 3, 8]).int(), torch.tensor([2, 0, 6]))


def test_a_branch_stays_a_branch():
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    case = opspec.trace(function, (-torch.ones(3),))
    np.testing.assert_allclose(case.expected["out"], np.cos(-np.ones(3)), 1e-6)
    assert "scf.if" in case.mlir()


def test_indices_and_variances_are_told_from_other_inputs():
    def function(x, read, added, written, counted, variance):
        y = x[read.view(2, 1)].sum() + x.index_add(0, added, x[:2]) + x.scatter(0, written, 1.0)
        return y * x[counted].sum() * counted.sum() / (variance + 1e-5).sqrt()

    indices = [torch.tensor([0, 2]) for _ in range(4)]
    slots = trace_program(function, (torch.randn(3), *indices, torch.rand(3))).arguments.values()
    assert [slot.label for slot in slots if slot.is_index] == ["read", "added"]
    assert [slot.label for slot in slots if slot.is_nonnegative] == ["variance"]


def test_a_node_knows_its_line_and_its_module():
    module, args = make_llama_block()
    nodes = trace_program(module, args).program.graph.nodes
    (swish,) = (node for node in nodes if node.op == "swish")
    assert "functional.silu" in read_line(swish.location)
    assert [node.scope for node in nodes if node.op == "matmul"][-2:] == ["mlp.up", "mlp.down"]


def test_a_line_is_known_inside_a_block():
    def function(x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            y = x @ x
            return y.tanh()

    nodes = trace_program(function, (torch.ones(2, 2),)).program.graph.nodes
    assert [read_line(node.location).strip() for node in nodes[-2:]] == [
        "y = x @ x",
        "return y.tanh()",
    ]


def read_line(location):
    return Path(location.file).read_text().splitlines()[location.line - 1]


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, dy):
        return dy


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x[x > 0], "shape of its result depends on the data.*torch.where"),
        (lambda x: x if x.sum() > 0 else -x, "reads a tensor's value.*torch.cond"),
        (lambda x: x * x.max().item(), r"leave out \.item\(\)"),
        (lambda x: F.dropout(x, 0.5), r"dropout draws random numbers.*\.eval\(\)"),
        (lambda x: x + torch.randn_like(x), "draws random numbers.*pass them as an argument"),
        (lambda x: torch.linalg.inv(x), "linalg_inv.*no meaning.*simpler ops"),
        (lambda x: torch.fft.fft(x).real, "no dtype for torch.complex64"),
        (lambda x: torch.tensor(np.tanh(x.detach().numpy())), "NumPy cannot be traced"),
        (lambda x: x @ x[:2], "cannot trace this: RuntimeError"),
    ],
)
def test_an_error_names_the_line_and_says_what_to_do(function, advice, capfd):
    with pytest.raises(opspec.SpecError, match=advice) as caught:
        opspec.trace(function, (torch.randn(3, 3),))
    place = caught.value.location
    assert (place.file, place.line) == (__file__, inspect.getsourcelines(function)[1])
    assert capfd.readouterr().err == ""


OUTSIDE = torch.ones(3, requires_grad=True)


def clamp_unseen(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(0, 1)
    return y * x


def assign_data(x):
    y = x * 2
    y.data = y.data.round()
    return y


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (Straight.apply, "part of Straight, whose own backward cannot be traced"),
        (clamp_unseen, "changes a tensor that requires a gradient under no_grad"),
        (assign_data, r"assigning to \.data cannot be traced"),
        (lambda x: x * OUTSIDE, "a gradient is required of a tensor that is neither"),
        (lambda x: x.detach() * 2, "no result depends on a tensor that requires a gradient"),
    ],
)
def test_a_gradient_that_would_go_unjudged_is_an_error(function, why):
    with pytest.raises(opspec.SpecError, match=why):
        opspec.trace(function, (torch.randn(3, requires_grad=True),), grad=True)


def test_bad_arguments_are_errors():
    with pytest.raises(opspec.SpecError, match=r"args must be a tuple, such as \(x,\)"):
        opspec.trace(torch.relu, torch.ones(2))
    with pytest.raises(opspec.SpecError, match=r"x: opspec has no dtype for torch\.complex64"):
        opspec.trace(lambda x: x, (torch.ones(2, dtype=torch.complex64),))
    with pytest.raises(opspec.SpecError, match="returns a value of type object"):
        opspec.trace(lambda x: (x, object()), (torch.ones(2),))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.int64])
def test_a_tensor_keeps_its_bits(dtype):
    x = (torch.randn(3, 4) * 3).to(dtype).t()
    assert to_tensor(to_array(x)).tolist() == x.tolist()


@pytest.mark.parametrize("grad", [False, True])
def test_a_saved_case_is_the_traced_one(tmp_path, grad):
    module, args = make_llama_block(torch.bfloat16, tokens=4)
    case = opspec.trace(module, args, grad=grad)
    case.save(tmp_path / "new" / "block.yaml")
    (loaded,) = opspec.load(tmp_path / "new" / "block.yaml").cases()
    assert list(loaded.inputs) == ["x", "cos", "sin", *["grad_out"] * grad]
    assert np.array_equal(loaded.constants["mlp.up.weight"], to_array(module.mlp.up.weight))
    assert ("grad(out, [" in (tmp_path / "new" / "block.yaml").read_text()) == grad
    assert loaded.expected.keys() == case.expected.keys()
    assert all(np.array_equal(y, case.expected[name]) for name, y in loaded.expected.items())


@pytest.mark.parametrize(
    "function", [lambda x: x.exp(), lambda x: x * x.detach(), lambda x: (x + 1, x.sin())]
)
def test_a_saved_gradient_is_the_traced_one(tmp_path, function):
    case = opspec.trace(function, (torch.randn(5, requires_grad=True),), grad=True)
    case.save(tmp_path / "saved.yaml")
    (loaded,) = opspec.load(tmp_path / "saved.yaml").cases()
    assert np.array_equal(loaded.expected["grad_x"], case.expected["grad_x"])


def test_save_replaces_only_what_it_wrote(tmp_path):
    case, path = opspec.trace(torch.relu, (torch.randn(50),)), tmp_path / "relu.yaml"
    case.save(path)
    case.save(path)
    path.write_text("inputs: {x: f32}\n")
    with pytest.raises(opspec.OpspecError, match=r"relu\.yaml"):
        case.save(path)
    assert path.read_text() == "inputs: {x: f32}\n"
    with pytest.raises(opspec.OpspecError, match=r"ends in \.yaml"):
        case.save(tmp_path / "relu.npz")


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", ["cpu", pytest.param("vulkan", marks=needs_device("vulkan")), "rocm:gfx942"]
)
def test_a_saved_llama_block_runs_through_iree(quick, target):
    opspec.trace(*make_llama_block()).save(quick.path / "block.yaml")
    result = quick.opspec("run", "block.yaml", "--target", target, "--no-require-device")
    assert result.status == 0
    assert ("1 compiled" if "rocm" in target else "1 passed") in result.output


OPINFO = """
import random, opinfo_checks as checks
from opspec.frontends.torch.aten.table import TABLE, Entry

names = [name for name in checks.OPS if not name.startswith(("linalg", "fft", "special"))]
tallies = [checks.check_op(name, most=3) for name in random.Random(0).sample(names, 20)]
tallies += [checks.check_op(n, most=3, grad=True, whole=True) for n in ("amax", "clamp", "std")]
assert not (found := [(each.op, each.differences) for each in tallies if each.differences]), found
assert sum(each.agreed for each in tallies) > 30
TABLE["tril"] = Entry(lambda t, x, diagonal: t.ops.triu(x, diagonal))
assert checks.check_op("tril", most=3).differences
"""


@pytest.mark.slow
def test_pytorchs_own_samples_agree():
    """In a process of its own, since importing them changes PyTorch's settings."""
    pytest.importorskip("expecttest")
    subprocess.run([sys.executable, "-c", OPINFO], cwd=Path(__file__).parent.parent, check=True)
