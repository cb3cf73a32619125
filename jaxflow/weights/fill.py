"""Giving a module its weights by name.

A key layout turns the dotted path of a parameter into its key in a published checkpoint. It is a list of
(pattern, replacement) pairs, applied in order with `re.sub`.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxflow.errors import InputError

type KeyLayout = tuple[tuple[str, str], ...]


def unfilled(*shape: int, axes: tuple[int, ...] | None = None, keep_float32: bool = False) -> nnx.Param:
    """A parameter without a value. Checkpoints store it in `shape`, and it is held transposed by `axes`."""
    axes = axes or tuple(range(len(shape)))
    held = jax.ShapeDtypeStruct(tuple(shape[axis] for axis in axes), jnp.float32)
    return nnx.Param(held, stored_shape=shape, stored_axes=axes, keep_float32=keep_float32)


def parameters(module: nnx.Module, layout: KeyLayout = ()) -> list[tuple[str, nnx.Param]]:
    """Every parameter, under its key in the layout."""
    found = []
    for path, node in nnx.iter_graph(module):
        if isinstance(node, nnx.Param):
            key = ".".join(map(str, path))
            for pattern, replacement in layout:
                key = re.sub(pattern, replacement, key)
            found.append((key, node))
    return found


def fill(module: nnx.Module, layout: KeyLayout, tensors: Mapping[str, Any], dtype: np.dtype) -> None:
    """Set every parameter from the tensors, in which `find_matches` has found no fault."""
    for key, parameter in parameters(module, layout):
        stored = np.asarray(tensors[key], np.float32)
        if not np.isfinite(stored).all():
            raise InputError(f"The weight {key} holds NaN or infinity. Use another checkpoint.")
        held = stored.transpose(parameter.stored_axes)
        parameter.set_value(jax.device_put(held if parameter.keep_float32 else held.astype(dtype, copy=False)))


def export(module: nnx.Module, layout: KeyLayout) -> dict[str, np.ndarray]:
    """The inverse of `fill`: the module's weights as a checkpoint stores them."""
    return {
        key: np.asarray(parameter[...]).transpose(np.argsort(parameter.stored_axes))
        for key, parameter in parameters(module, layout)
    }


def values_hash(tree: Any) -> str:
    """SHA-256 over a pytree's values, so the same weights have one hash in any container."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()
