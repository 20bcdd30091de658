"""Winograd's and Fourier's algorithms, for a padded x and a 3x3 filter with a stride of 1."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tensors import Array

# The matrices Bᵀ, G and Aᵀ of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
F23 = (
    [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
    [[1, 1, 1, 0], [0, 1, -1, -1]],
)
F43 = (
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
)


def winograd(matrices: tuple, x: Array, w: Array) -> Array:
    """The result's extents must be whole tiles."""
    b, g, a = (np.array(each, x.dtype) for each in matrices)
    step = len(a)
    patches = sliding_window_view(x, (step + 2, step + 2), (2, 3))[:, :, ::step, ::step]
    products = np.einsum("nchwij,kcij->nkhwij", b @ patches @ b.T, g @ w @ g.T)
    y = (a @ products @ a.T).swapaxes(3, 4)
    return y.reshape(len(x), len(w), x.shape[2] - 2, x.shape[3] - 2)


def fourier(x: Array, w: Array) -> Array:
    image = x.shape[2:]
    spectrum = np.einsum("nchw,kchw->nkhw", np.fft.rfft2(x), np.fft.rfft2(w, image).conj())
    return np.fft.irfft2(spectrum, image)[..., :-2, :-2]


FAST = {
    "Winograd F(2,3)": partial(winograd, F23),
    "Winograd F(4,3)": partial(winograd, F43),
    "FFT": fourier,
}
