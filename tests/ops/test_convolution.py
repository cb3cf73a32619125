from unittest import mock

import jax
import numpy as np
import pytest

from jaxflow.ops import convolution
from jaxflow.ops.convolution import conv, conv_transpose
from tests.reference import relative_error

LAYOUT = ("NHWC", "HWIO", "NHWC")


def normal(seed, *shape):
    return jax.random.normal(jax.random.key(seed), shape)


def assert_same_with_gradients(fast, plain, *arguments):
    @jax.jit
    def both(*arguments):
        results = []
        for function in (fast, plain):
            y, pullback = jax.vjp(function, *arguments)
            results.append((y, *pullback(jax.numpy.cos(y))))
        return results

    for actual, wanted in zip(*both(*arguments), strict=True):
        assert relative_error(actual, np.asarray(wanted)) < 1e-4


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("size", "channels", "window", "stride", "dilation", "padding"),
    [
        ((12, 17), 3, (7, 7), 2, 1, None),
        ((11, 16), 20, (5, 5), 2, 1, None),
        ((9, 8), 5, (3, 3), 2, 1, None),
        ((9, 8), 5, (1, 1), 2, 1, None),
        ((16, 24), 1, (6, 6), 2, 1, 2),
        ((19, 22), 4, (4, 4), 4, 1, 0),
        ((9, 11), 24, (4, 4), 4, 1, 0),
        ((9, 8), 5, (1, 5), 1, 1, None),
        ((9, 8), 5, (3, 3), 1, 4, None),
        ((3, 4), 24, (3, 3), 1, 1, None),
    ],
)
def test_every_formulation_equals_the_plain_convolution(
    backend, size, channels, window, stride, dilation, padding, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    zeros = [(dilation * (k // 2) if padding is None else padding,) * 2 for k in window]
    assert_same_with_gradients(
        lambda x, k: conv(x, k, stride=stride, dilation=dilation, padding=padding),
        lambda x, k: jax.lax.conv_general_dilated(x, k, (stride,) * 2, zeros, None, (dilation,) * 2, LAYOUT),
        normal(0, 2, *size, channels),
        normal(1, *window, channels, 16) / 10,
    )


@pytest.mark.parametrize(
    ("backend", "size", "kernel", "stride", "formulation"),
    [
        ("cpu", (63, 99), (3, 3, 130, 128), 1, "winograd"),
        ("cpu", (77, 80), (7, 7, 32, 16), 1, "winograd"),
        ("cpu", (156, 163), (5, 5, 48, 128), 2, "winograd"),
        ("cpu", (24, 29), (7, 7, 16, 2), 1, "_folded"),
        ("gpu", (97, 323), (7, 7, 3, 2), 1, "_folded"),
        ("gpu", (96, 320), (7, 7, 2, 32), 1, "_folded"),
        ("gpu", (96, 321), (7, 7, 2, 64), 1, "_folded"),
    ],
)
def test_the_formulations_for_large_maps_equal_it_too(backend, size, kernel, stride, formulation, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(convolution, formulation, spy := mock.Mock(wraps=getattr(convolution, formulation)))
    zeros = [(k // 2, k // 2) for k in kernel[:2]]
    assert_same_with_gradients(
        lambda x, k: conv(x, k, stride=stride),
        lambda x, k: jax.lax.conv_general_dilated(x, k, (stride,) * 2, zeros, None, None, LAYOUT),
        normal(0, 1, *size, kernel[2]),
        normal(1, *kernel) / 50,
    )
    assert spy.called


def test_within_a_loop_the_gradient_is_left_to_the_librarys_kernel():
    def twice(x, kernel):
        return jax.lax.scan(lambda x, _: (conv(x, kernel), None), x, length=2)[0].sum()

    program = jax.jit(jax.grad(twice)).lower(normal(0, 1, 17, 22, 32), normal(1, 1, 5, 32, 32)).compile()
    assert "wrapped_convolution" not in program.as_text()


def test_transposed_convolution_equals_the_dilated_one():
    assert_same_with_gradients(
        conv_transpose,
        lambda x, k: jax.lax.conv_general_dilated(x, k[::-1, ::-1], (1, 1), [(2, 2)] * 2, (2, 2), None, LAYOUT),
        normal(0, 2, 5, 7, 3),
        normal(1, 4, 4, 3, 2),
    )
