"""An operator corrupts one image in NumPy. This module makes a threat of it, for all frames and under `jit`."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, no_type_check

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray, UInt8, UInt32

from jaxflow.arrays import Frames, Mask, size_of
from jaxflow.data.images import to_bytes
from jaxflow.errors import InputError
from jaxflow.ops.host import call_on_host

type Picture = Float[np.ndarray, "h w 3"]  # RGB in [0, 1]; an operator's result may leave that range
type Bytes = UInt8[np.ndarray, "h w 3"]


class Draws(NamedTuple):
    """The random numbers of one frame. NumPy keeps the stream of a RandomState fixed, unlike a Generator's."""

    shared: np.random.RandomState  # starts in the same state for every frame
    fresh: np.random.RandomState


def as_threat(operator: Callable[..., np.ndarray], **loaders: Callable[[], Any]) -> Callable[..., tuple[Frames, Mask]]:
    """Make a threat with the name and the docstring of an operator.

    Args:
        operator: `operator(image, severity, draws)` corrupts one picture.
        **loaders: Each gives the operator's further argument of that name. They run outside the host callback,
            where an error reaches the user as it was raised.

    Returns:
        A function from `(pipeline, frames, key, *, severity, independent)` to the corrupted frames and a full mask.
    """
    name = operator.__name__

    @no_type_check  # The options come from users, who get the same InputError with type checks on or off.
    def threat(
        pipeline: Any, frames: Frames, key: PRNGKeyArray, *, severity: int = 3, independent: bool = False
    ) -> tuple[Frames, Mask]:
        _check_options(name, severity, independent)
        loaded = {parameter: load() for parameter, load in loaders.items()}

        def corrupt(seed: UInt32[np.ndarray, "2"], clean: Float[np.ndarray, "t h w 3"]) -> Float[np.ndarray, "t h w 3"]:
            corrupted = [
                truncated(operator(to_bytes(image) / 255, int(severity), _draws(seed, index, independent), **loaded))
                for index, image in enumerate(clean)
            ]
            return np.stack(corrupted) / np.float32(255)

        result = jax.ShapeDtypeStruct(frames.shape, jnp.float32)
        seed = jax.random.bits(key, (2,), jnp.uint32)
        return call_on_host(corrupt, result, seed, frames), jnp.ones(size_of(frames), bool)

    threat.__name__ = threat.__qualname__ = name
    threat.__doc__ = operator.__doc__
    return threat


def truncated(image: Picture) -> Bytes:
    """Round down to 8 bits, as the benchmark does. The margin keeps a float's error from costing a whole level."""
    return (255 * image.clip(0, 1) + 1e-3).astype(np.uint8)


def _draws(seed: UInt32[np.ndarray, "2"], frame: int, independent: bool | np.bool_) -> Draws:
    fresh = np.random.RandomState([*seed, frame + 1])
    return Draws(fresh if independent else np.random.RandomState([*seed, 0]), fresh)


def _check_options(name: str, severity: object, independent: object) -> None:
    if isinstance(severity, bool) or not isinstance(severity, numbers.Real) or severity not in (1, 2, 3, 4, 5):
        raise InputError(f"The severity of {name} must be a whole number from 1 to 5, not {severity!r}.")
    if not isinstance(independent, bool | np.bool_):
        raise InputError(f"The option `independent` of {name} must be True or False, not {independent!r}.")
