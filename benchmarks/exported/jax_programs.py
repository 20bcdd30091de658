"""JAX functions, each with its arguments' shapes. A shape in a list is of integers."""

import jax
import jax.numpy as jnp
from jax import lax


def mlp(x, w1, w2):
    return jax.nn.gelu(x @ w1) @ w2


def attention(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def convnet(x, w):
    h = jax.nn.relu(lax.conv(x, w, (1, 1), "SAME"))
    return lax.reduce_window(h, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


def loss(w, x, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(x @ w), labels[:, None], 1).mean()


def adam_step(w, m, v, g):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v * v + 0.01 * g * g
    return w - 0.01 * m / (jnp.sqrt(v) + 1e-8), m, v


def rnn(h, xs, w):
    return lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, h, xs)


def power_iteration(a, v):
    return lax.fori_loop(0, 4, lambda _, v: a @ v / jnp.linalg.norm(a @ v), v)


def halve(x):
    def step(state):
        return state[0] + 1, state[1] / 2

    return lax.while_loop(lambda state: state[0] < 5, step, (0, x))[1]


def branch(x):
    return lax.cond(x.sum() > 0, jnp.sin, jnp.exp, x)


def write_cache(cache, new, position):
    return lax.dynamic_update_slice(cache, new, (position, 0))


def differentiate(function, *numbers):
    return jax.grad(lambda *arguments: jnp.square(function(*arguments)).sum(), numbers)


_MLP, _ATTENTION = ((4, 8), (8, 16), (16, 4)), ((1, 6, 2, 8),) * 3
_CONVNET, _RNN = ((2, 3, 8, 8), (4, 3, 3, 3)), ((2, 6), (5, 2, 6), (6, 6))

PROGRAMS = {
    "mlp": (mlp, _MLP),
    "mlp_gradient": (differentiate(mlp, 1, 2), _MLP),
    "attention": (attention, _ATTENTION),
    "attention_gradient": (differentiate(attention, 0, 1, 2), _ATTENTION),
    "convnet": (convnet, _CONVNET),
    "convnet_gradient": (differentiate(convnet, 1), _CONVNET),
    "layer_norm_gradient": (
        differentiate(lambda x, g: jax.nn.standardize(x) * g, 1),
        ((4, 16), (16,)),
    ),
    "loss_and_gradient": (jax.value_and_grad(loss), ((8, 5), (6, 8), [6])),
    "embedding_gradient": (differentiate(lambda table, ids: table[ids], 0), ((10, 4), [6])),
    "adam_step": (adam_step, ((4, 8),) * 4),
    "rnn": (rnn, _RNN),
    "rnn_gradient": (differentiate(lambda *each: rnn(*each)[1], 2), _RNN),
    "power_iteration": (power_iteration, ((6, 6), (6,))),
    "while_loop": (halve, ((8,),)),
    "branch": (branch, ((8,),)),
    "write_cache": (write_cache, ((8, 4), (1, 4), [])),
    "sort_and_cumsum": (lambda x: jnp.cumsum(jnp.sort(x), 1), ((3, 10),)),
}


def export_program(name):
    function, shapes = PROGRAMS[name]
    types = [jax.ShapeDtypeStruct(s, "int32" if isinstance(s, list) else "float32") for s in shapes]
    return jax.export.export(jax.jit(function))(*types)
