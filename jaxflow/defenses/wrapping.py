"""Defenses that are written in NumPy or OpenCV, and defenses that draw random numbers."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxflow.defenses.failures import CodeError
from jaxflow.ops.host import call_on_host


def on_host(
    function: Callable[..., np.ndarray], backward: Callable[..., np.ndarray] | None = None
) -> Callable[..., Array]:
    """A defense from a NumPy function, which several threads may call at once.

    Args:
        function: From a float32 RGB image [H, W, 3] in [0, 1] to another. If it has a parameter `rng`, it gets
            a NumPy generator, and the defense is a random one. If its first parameter is named `frames`, it gets
            and returns all of them, [T, H, W, 3].
        backward: `backward(image, cotangent)` gives the image's cotangent. If it has a parameter `rng`, it gets
            the generator that `function` got, in the same state. By default the cotangent passes straight through.
    """

    def checked(function: Callable[..., np.ndarray], finite: bool = False) -> Callable[..., np.ndarray]:
        random = "rng" in parameters_of(function)

        def call(seed: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
            keywords = {"rng": np.random.default_rng(seed)} if random else {}
            result = np.asarray(function(*(array.copy() for array in arrays), **keywords))  # it may write in place
            if result.shape != arrays[0].shape or result.dtype.kind != "f":
                found, wanted = f"{result.dtype}{list(result.shape)}", list(arrays[0].shape)
                raise CodeError(function, f"{found}, not floats in [0, 1] of {wanted}")
            if finite and not np.isfinite(result).all():
                raise CodeError(function, "NaN or infinity")
            return result

        return call

    @jax.custom_vjp
    def defend(image: Array, seed: Array) -> Array:
        return call_on_host(checked(function, finite=True), image, seed, image)

    def pull_back(kept: tuple[Array, Array], cotangent: Array) -> tuple[Array, None]:
        image, seed = kept
        return (call_on_host(checked(backward), image, seed, image, cotangent) if backward else cotangent), None

    defend.defvjp(lambda image, seed: (defend(image, seed), (image, seed)), pull_back)

    def defense(image: Array, key: PRNGKeyArray | None = None) -> Array:
        return defend(image, jnp.zeros(2, jnp.uint32) if key is None else jax.random.bits(key, (2,)))

    # A pipeline reads from the signature whether to pass all frames, and whether to pass a key.
    names = ["frames" if takes_frames(function) else "image", *["key"] * ("rng" in parameters_of(function))]
    signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    vars(defense)["__signature__"], defense.__name__ = signature, getattr(function, "__name__", "defense")
    vars(defense)["scores"] = scores_of(function)
    return defense


def scores_of(defense: Any) -> Any:
    """The defense's attribute `scores`, bound to those of the defense's parameters that it names; or None."""
    scores = defense.scores if callable(getattr(defense, "scores", None)) else None
    if not scores and (inner := getattr(defense, "func", None) or getattr(defense, "__wrapped__", None)):
        scores = scores_of(inner)
    keywords = dict(getattr(defense, "keywords", ()))
    given = {name: keywords[name] for name in parameters_of(scores) if name in keywords}
    return functools.partial(scores, **given) if scores and given else scores


def function_of(defense: Any) -> Any:
    """The defense's function, without the parameters that were bound to it."""
    while hasattr(defense, "func"):
        defense = defense.func
    return defense


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # None, or a compiled function without a signature
        return {}


def takes_frames(defense: Any) -> bool:
    """Whether the defense wants all frames at once, and not one image at a time."""
    return next(iter(parameters_of(defense)), None) == "frames"
