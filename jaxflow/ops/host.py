"""Calling NumPy code from inside a JAX program."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxflow.errors import InputError

if jax.config.values["jax_num_cpu_devices"] > 1 or "platform_device_count" in os.environ.get("XLA_FLAGS", ""):
    # With no more threads than CPU devices, a host callback waits for ever for the copy of its input.
    os.environ.setdefault("PJRT_NPROC", str(max(16, 2 * (os.cpu_count() or 1))))
if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
    # JAX hands a callback its arrays on a CPU device. The first platform stays the default.
    jax.config.update("jax_platforms", f"{platforms},cpu")


def call_on_host(function: Callable[..., Any], result: Any, *arrays: Array, threads: int = 0) -> Array:
    """`function(*arrays)`, which has the shape and dtype of `result`.

    Under `vmap` the whole batch crosses to the host at once, and by default is worked on by all cores.
    """
    shape, dtype, rank = result.shape, result.dtype, arrays[0].ndim

    def on_batch(*batches: Any) -> np.ndarray:
        # No jnp in here: the device that would run it is waiting for this function.
        values = [np.asarray(batch) for batch in batches]
        leading = values[0].shape[: values[0].ndim - rank]
        results = np.empty((*leading, *shape), dtype)

        def fill(index: tuple[int, ...]) -> None:
            results[index] = function(*(value[index] for value in values))

        with ThreadPoolExecutor(threads or cv2.getNumberOfCPUs()) as pool:
            list(pool.map(fill, np.ndindex(leading)))
        return results

    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return jnp.asarray(on_batch(*arrays))  # JAX leaves undefined what an exception in a callback does
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError as error:  # JAX had started before this module was imported.
        raise InputError("NumPy code needs JAX's CPU platform. Add it, as in JAX_PLATFORMS=cuda,cpu.") from error
    return jax.pure_callback(on_batch, jax.ShapeDtypeStruct(shape, dtype), *arrays, vmap_method="broadcast_all")
