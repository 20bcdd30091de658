"""A JAX function as the reference."""

import numpy as np
import pytest

import opspec

jax = pytest.importorskip("jax")
jnp = jax.numpy


def draw(*shape, dtype=np.float32):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), dtype)


def rms_norm(x, params, epsilon=1e-6):
    scale = jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon)
    return {"y": x * scale * params["weight"], "count": 2}


NORM_ARGS = draw(4, 16), {"weight": jnp.ones(16)}


def test_a_right_kernel_passes_with_its_gradients():
    x, params = NORM_ARGS
    opspec.assert_matches(jax.jit(rms_norm), rms_norm, (x, params), grad=True)
    opspec.assert_matches(rms_norm, rms_norm, (), {"x": x, "params": params}, data="given")


def test_further_data_shows_another_epsilon_and_a_weight_that_is_ignored():
    for wrong in (lambda x, p: rms_norm(x, p, 2e-6), lambda x, p: rms_norm(x, {"weight": 1.0})):
        assert opspec.check(wrong, rms_norm, NORM_ARGS, data="given").ok
        verdict = opspec.check(wrong, rms_norm, NORM_ARGS)
        assert verdict.status == "wrong_result"
        assert "test_jax.py:" in str(verdict)


def test_a_wrong_backward_fails_only_with_grad():
    @jax.custom_vjp
    def kernel(x):
        return jnp.tanh(x)

    kernel.defvjp(lambda x: (jnp.tanh(x),) * 2, lambda y, dy: (dy * (1 - y),))
    assert opspec.check(kernel, jnp.tanh, (draw(32),)).ok
    assert "grad_x" in str(opspec.check(kernel, lambda x: jnp.tanh(x), (draw(32),), grad=True))


def test_the_reference_keeps_its_stop_gradient():
    def rounded(x):
        return x + jax.lax.stop_gradient(jnp.round(x) - x)

    case = opspec.trace(rounded, (np.float32([0.3, 1.8]),), grad=True)
    assert case.expected["grad_x"].tolist() == case.inputs["grad_out"].tolist()


def test_the_gradient_of_a_maximum_of_computed_values_is_judged():
    def largest(x, w):
        return jnp.max(x @ w, -1), jnp.maximum(x @ w, 0.1)

    verdict = opspec.check(largest, largest, (draw(6, 8), draw(8, 5)), grad=True, data="given")
    assert (verdict.status, verdict.checked) == ("passed", 1)


@pytest.mark.parametrize(
    ("kernel", "status", "words"),
    [
        (
            lambda x: (x, x),
            "wrong_result",
            "returned out[0], out[1], where the reference returns out",
        ),
        (
            lambda x: x[:2],
            "wrong_result",
            "float32[2] as out, where the reference returns float32[4]",
        ),
        (lambda x: x.missing, "crash", "AttributeError"),
    ],
)
def test_a_kernel_that_gives_nothing_to_judge(kernel, status, words):
    verdict = opspec.check(kernel, lambda x: -x, (draw(4),))
    assert verdict.status == status
    assert words in str(verdict)


def test_a_kernel_may_donate_its_argument():
    x = draw(8)
    assert opspec.check(jax.jit(lambda x: x * 2, donate_argnums=0), lambda x: x + x, (x,)).ok
    assert not x.is_deleted()


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "JAX cannot trace it"),
        (lambda x: jax.scipy.special.digamma(x), "chlo.digamma"),
    ],
)
def test_a_reference_that_cannot_be_traced_names_its_line(reference, words):
    with pytest.raises(opspec.OpspecError, match=rf"test_jax.py:\d+.*{words}"):
        opspec.check(reference, reference, (draw(4),))


def test_a_saved_trace_is_the_same_case(tmp_path):
    table = draw(9, 4)

    def recur(ids, w):
        return jax.lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, jnp.zeros(4), table[ids])[1]

    arguments = jnp.array([1, -2, 5]), draw(4, 4)
    case = opspec.trace(recur, arguments, grad=True)
    assert case.check({**case.expected, "out": recur(*arguments)}).ok
    case.save(tmp_path / "recur.yaml")
    (saved,) = opspec.load(tmp_path / "recur.yaml").cases()
    assert saved.check(case.expected).ok
