"""A user's own defense or network, named as FILE.py:NAME or MODULE:NAME."""

import contextlib
import functools
import hashlib
import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxflow.arrays import Frames, Size
from jaxflow.data.kitti import RAW_SIZE
from jaxflow.defenses import Pipeline, on_host
from jaxflow.defenses.wrapping import has_parameter
from jaxflow.errors import InputError, check_choice
from jaxflow.weights.fill import values_hash

_RANGE_SLACK = 0.5  # sharpening and noise overshoot a little, and are clipped


class Outside(NamedTuple):
    function: Callable
    fingerprint: str  # of its file and its arrays


def load_defense(source: str, size: Size | None) -> Outside:
    """One that JAX cannot trace is taken for NumPy code."""
    function, text = _load(source)
    keys = {"key": jax.random.key(0)} if has_parameter(function, "key") else {}
    try:
        arrays = _arrays_in(source, lambda image: function(image, **keys), size)
    except InputError as error:
        if keys:
            raise
        return Outside(on_host(_without_jax(function, str(error))), _fingerprint(text, function, []))
    return Outside(function, _fingerprint(text, function, arrays))


def load_network(source: str, size: Size | None) -> Outside:
    function, text = _load(source)
    if hasattr(function, "state_dict"):
        raise InputError(f"{source} is a PyTorch module. Return jaxflow.networks.from_torch(module) instead.")
    try:
        arrays = _arrays_in(source, function, size, getattr(function, "frame_count", 2))
    except InputError as error:
        remedy = "It must work under jax.jit, or come from from_torch. If it takes one size only, set --config.size."
        raise InputError(f"{error}\n{remedy}") from error
    return Outside(function, _fingerprint(text, function, arrays))


def check_defense(source: str, pipeline: Pipeline, frames: Frames) -> None:
    """On real frames, before any long work."""
    keys = {"key": jax.random.key(0)} if pipeline.random else {}
    with _blaming(source):
        pipeline.defense(frames[0], **keys)  # without jit, so that NumPy code fails outside a callback
    defended = _checked(source, lambda image: pipeline.defense(image, **keys), frames[0], frames[0].shape)
    low, high = float(defended.min()), float(defended.max())
    if low < -_RANGE_SLACK or high > 1 + _RANGE_SLACK:
        raise InputError(f"{source} returns values from {low:.3g} to {high:.3g}. It must take and return [0, 1].")


def check_network(source: str, pipeline: Pipeline, frames: Frames) -> None:
    _checked(source, pipeline.network, frames, (*frames.shape[1:3], 2))


def _checked(source: str, function: Callable, given: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    with _blaming(source):
        result = jax.block_until_ready(jax.jit(lambda x: function(x))(given))
    if getattr(result, "shape", None) != shape or not jnp.issubdtype(result.dtype, jnp.floating):
        found = f"{result.dtype}{list(result.shape)}" if hasattr(result, "shape") else type(result).__name__
        raise InputError(f"{source} turns {list(given.shape)} into {found}. It must return floats {list(shape)}.")
    if not jnp.isfinite(result).all():
        raise InputError(f"{source} returns NaN or infinity on the first example.")
    with _blaming(f"The gradient of {source}"):
        jax.block_until_ready(jax.jit(jax.grad(lambda x: function(x).sum()))(given))
    return result


def _load(source: str) -> tuple[Callable, bytes]:
    """The function itself, or what a class or a function without arguments makes; and the text of its file."""
    place, _, name = source.rpartition(":")
    path = Path(place).expanduser().resolve()
    folder = str(path.parent if path.suffix == ".py" else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    with _blaming(source):
        names = runpy.run_path(str(path)) if path.suffix == ".py" else vars(importlib.import_module(place))
    check_choice(f"function in {place}:", name, [known for known, value in names.items() if callable(value)])
    with _blaming(source):
        function = names[name]
        parameters = inspect.signature(function).parameters.values()
        if inspect.isclass(function) or all(parameter.default is not parameter.empty for parameter in parameters):
            function = function()
    if not callable(function):
        raise InputError(f"{source} takes no argument, so it must return a function, not {type(function).__name__}.")
    return function, Path(names["__file__"]).read_bytes()


def _arrays_in(source: str, function: Callable, size: Size | None, *leading: int) -> list[Any]:
    """Tracing finds them, wherever the function keeps them. It computes nothing, so the size costs nothing."""
    rows, columns = size or RAW_SIZE
    with _blaming(f"Tracing {source} at size {rows}x{columns}"):
        return jax.make_jaxpr(function)(jax.ShapeDtypeStruct((*leading, rows, columns, 3), jnp.float32)).consts


def _without_jax(function: Callable, why_on_host: str) -> Callable:
    """JAX code within a host callback can wait for ever, and would lose its gradient."""

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if isinstance(result := function(*arguments, **keywords), jax.Array):
            raise InputError(f"it uses JAX, so it must work under jax.jit. {why_on_host}")
        return result

    return checked


def _fingerprint(text: bytes, function: Callable, arrays: list[Any]) -> str:
    arrays = [jax.random.key_data(a) if jnp.issubdtype(a.dtype, jax.dtypes.prng_key) else a for a in arrays]
    return hashlib.sha256(text + f"{values_hash(arrays)}{getattr(function, 'fingerprint', '')}".encode()).hexdigest()


@contextlib.contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # It is the user's code.
        # A host callback's error arrives with its traceback as text, which ends with the cause.
        lines = str(error).strip().splitlines() or [""]
        cause = lines[-1] if "callback" in lines[0].lower() else f"{type(error).__name__}: {lines[0]}"
        raise InputError(f"{source} failed: {cause.removeprefix('InputError: ')}") from error
