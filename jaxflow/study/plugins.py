"""A user's own defense or network: its parameters, and a trial on real frames before any long work starts."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxflow.arrays import Frames
from jaxflow.defenses import on_host
from jaxflow.defenses.failures import cause_of
from jaxflow.defenses.wrapping import parameters_of, scores_of, takes_frames
from jaxflow.errors import InputError
from jaxflow.evaluation.scoring import full_precision
from jaxflow.networks.gradient_free import from_numpy, without_gradient
from jaxflow.study.values import is_plain

_RANGE_SLACK = 0.5  # sharpening and noise overshoot a little, and are clipped
_IMAGE_ROUNDING, _FLOW_ROUNDING = 1e-6, 0.01  # mean differences between two calls that an accelerator may cause


class Tried(NamedTuple):
    function: Callable
    arrays: list[Any]  # those that tracing found, wherever the function keeps them
    answer: str = ""  # a digest of its output, which shows a change in a file that NumPy code reads


def is_factory(function: Callable, given: Collection[str]) -> bool:
    """Whether it makes the network or the defense: a class, or a function that needs no image or frames."""
    first = next(iter(parameters_of(function).values()), None)
    return inspect.isclass(function) or first is None or first.default is not first.empty or first.name in given


def default_parameters(function: Callable, given: Collection[str]) -> dict[str, Any]:
    """The parameters that a user may set. One whose default is missing, or is an object, has None."""
    parameters = list(parameters_of(function).values())[0 if is_factory(function, given) else 1 :]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in ("key", "rng")]
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return dict.fromkeys(given if takes_any else ()) | {
        p.name: p.default if is_plain(p.default) else None for p in named
    }


def threat_parameters(label: str, function: Callable) -> dict[str, Any]:
    """Those after the pipeline, the frames and the key. The ground truth is not the user's to set."""
    parameters = [p for p in parameters_of(function).values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if len(parameters) < 3:
        raise InputError(f"The threat {label} must take a pipeline, frames and a key.")
    return {p.name: p.default if is_plain(p.default) else None for p in parameters[3:] if p.name != "truth"}


def bound(label: str, function: Any, parameters: dict[str, Any]) -> Callable:
    """The network or the defense itself, with these parameters."""
    if is_factory(function, parameters):
        with blaming(label):
            function, parameters = function(**parameters), {}
        if not callable(function):
            raise InputError(f"{label} takes no image, so it must return a function, not {type(function).__name__}.")
    if hasattr(function, "state_dict"):
        raise InputError(f"{label} is a PyTorch module. Wrap it in jaxflow.networks.from_torch.")
    if not parameters and not jax.tree_util.all_leaves([function]):
        return function
    # Always a new object, or `jax.jit` would keep the trace of a function whose globals have changed since.
    fresh = functools.partial(function, **parameters)
    kept = ("frame_count", "fingerprint", "refuse_gradient")
    vars(fresh).update({name: getattr(function, name) for name in kept if hasattr(function, name)})
    return fresh


def try_defense(label: str, function: Callable, frames: Frames) -> Tried:
    """One that takes `rng`, or that JAX cannot trace, is taken for NumPy code."""
    given, keyed = frames if takes_frames(function) else frames[0], "key" in parameters_of(function)
    try:
        if "rng" in parameters_of(function):  # With a default for it, the function might be traced with one draw.
            raise InputError("Name its parameter `key` in place of `rng`.")
        arrays = _arrays_in(label, _with_key(function), given)
    except InputError as error:
        if keyed:
            raise
        function, arrays = on_host(_without_jax(function, str(error))), []
    with blaming(label):
        _with_key(function)(given)  # without jit, so that NumPy code fails outside a callback
    defended = _checked(label, _with_key(function), given, given.shape)
    _check_gradient(label, _with_key(function), given)
    low, high = float(defended.min()), float(defended.max())
    if low < -_RANGE_SLACK or high > 1 + _RANGE_SLACK:
        raise InputError(f"{label} returns values from {low:.3g} to {high:.3g}. It must take and return [0, 1].")
    if not all(_repeats(label, _with_key(function), one, _IMAGE_ROUNDING) for one in (given, _with_noise(given))):
        raise InputError(
            f"{label} draws its own random numbers or keeps a state, which would count as a patch's work.\n"
            "Give it a parameter `rng` (NumPy) or `key` (JAX), and draw from that alone."
        )
    if scores := scores_of(function):
        with blaming(f"Tracing the scores of {label}"):
            shape = jax.eval_shape(scores, given).shape
        if len(shape) != given.ndim - 1:
            raise InputError(f"The scores of {label} have shape {list(shape)}. Give a map [rows, columns] a frame.")
    return Tried(function, arrays, f"{defended.mean():.3g} {jnp.abs(defended - given).mean():.3g}")


def try_network(label: str, function: Callable, frames: Frames) -> Tried:
    """One that JAX cannot trace is taken for NumPy code. One without a gradient can still be scored."""
    try:
        arrays = _arrays_in(label, function, frames)
    except InputError as error:
        function, arrays = from_numpy(_without_jax(function, "")), []
        try:
            with blaming("On NumPy arrays, it"):
                function(frames)  # without jit, so that NumPy code fails outside a callback
        except InputError as failure:
            remedy = "It must work under jax.jit or on NumPy arrays, or come from from_torch."
            raise InputError(f"{error} {failure}\n{remedy} If it takes one size only, set size.") from failure
    _checked(label, function, frames, (*frames.shape[1:3], 2))
    try:
        if not hasattr(function, "refuse_gradient"):
            _check_gradient(label, function, frames)
    except InputError as error:
        function = without_gradient(function, str(error))
    if not _repeats(label, jax.jit(lambda x: function(x)), frames, _FLOW_ROUNDING):
        raise InputError(f"{label} gives different flows for the same frames. Switch off its dropout or other noise.")
    return Tried(function, arrays)


@contextlib.contextmanager
def blaming(label: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # It is the user's code.
        raise InputError(f"{label} failed: {cause_of(error)}") from error


def _with_key(defense: Callable) -> Callable:
    return functools.partial(defense, key=jax.random.key(0)) if "key" in parameters_of(defense) else defense


def _checked(label: str, function: Callable, given: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    with blaming(label), full_precision():
        result = jax.block_until_ready(jax.jit(lambda x: function(x))(given))
    if getattr(result, "shape", None) != shape or not jnp.issubdtype(result.dtype, jnp.floating):
        found = f"{result.dtype}{list(result.shape)}" if hasattr(result, "shape") else type(result).__name__
        raise InputError(f"{label} turns {list(given.shape)} into {found}. It must return floats {list(shape)}.")
    if not jnp.isfinite(result).all():
        raise InputError(f"{label} returns NaN or infinity on the first example.")
    return result


def _check_gradient(label: str, function: Callable, given: jax.Array) -> None:
    with blaming(f"The gradient of {label}"):
        jax.block_until_ready(jax.jit(jax.grad(lambda x: function(x).sum()))(given))


def _repeats(label: str, function: Callable, given: jax.Array, tolerance: float) -> bool:
    """Whether the same input gives the same output, and NumPy's global generator is left alone.

    A draw from that may seldom matter, and seeding it is no cure where threads share it.
    """
    callers = np.random.get_state()
    np.random.random()  # away from where an earlier call left it
    before: Any = np.random.get_state()
    try:
        with blaming(label), full_precision():
            first, *others = (np.asarray(function(given)) for _ in range(3))
        after: Any = np.random.get_state()
        untouched = all(map(np.array_equal, before, after))
    finally:
        np.random.set_state(callers)
    return untouched and all(np.nan_to_num(np.abs(other - first)).mean() <= tolerance for other in others)


def _with_noise(images: jax.Array) -> jax.Array:
    """With something like a patch in a corner, since a defense may draw only where it detects one."""
    corner = np.s_[..., : images.shape[-3] // 2, : images.shape[-2] // 2, :]
    return images.at[corner].set(np.random.default_rng(0).integers(0, 2, images[corner].shape).astype(np.float32))


def _arrays_in(label: str, function: Callable, given: jax.Array) -> list[Any]:
    with blaming(f"Tracing {label} at size {given.shape[-3]}x{given.shape[-2]}"):
        return jax.make_jaxpr(lambda x: function(x))(given).consts


def _without_jax(function: Callable, why_on_host: str) -> Callable:
    """JAX code within a host callback can wait for ever, and would lose its gradient."""

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if isinstance(result := function(*arguments, **keywords), jax.Array):
            raise InputError(f"it uses JAX, so it must work under jax.jit. {why_on_host}")
        return result

    return checked
