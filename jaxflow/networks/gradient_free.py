"""Flow methods that have no gradient, such as OpenCV's. They can be scored, and attacked with flows alone."""

from collections.abc import Callable
from typing import Any, NoReturn

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxflow.arrays import FlowFunction, size_of
from jaxflow.errors import InputError
from jaxflow.ops.host import call_on_host


def without_gradient(function: FlowFunction, reason: str) -> FlowFunction:
    """The same flow. An attack that asks for its gradient gets an error that gives the reason."""

    def refuse(*_: Any) -> NoReturn:
        raise InputError(
            f"This attack needs a gradient, and the network has none. {reason}\n"
            "Choose the threat black_box_patch, a corruption, or a patch that is trained already."
        )

    @jax.custom_jvp
    def estimate(frames: Array) -> Array:
        return function(frames)

    def network(frames: Array) -> Array:
        return estimate(frames)

    estimate.defjvp(refuse)
    vars(network).update(frame_count=getattr(function, "frame_count", 2), refuse_gradient=refuse)
    return network


def from_numpy(function: Callable[[np.ndarray], np.ndarray]) -> FlowFunction:
    """A network from a NumPy function of float32 RGB frames [T, H, W, 3] in [0, 1], which returns flow [H, W, 2]."""

    def checked(frames: np.ndarray) -> np.ndarray:
        flow, wanted = np.asarray(function(frames.copy())), (*frames.shape[1:3], 2)  # it may write in place
        if flow.shape != wanted:
            raise InputError(f"The network returns the shape {list(flow.shape)}, not {list(wanted)}.")
        return flow

    def on_host(frames: Array) -> Array:
        # One thread, since such code often keeps its buffers in an object.
        return call_on_host(checked, jax.ShapeDtypeStruct((*size_of(frames), 2), jnp.float32), frames, threads=1)

    vars(on_host)["frame_count"] = getattr(function, "frame_count", 2)
    return without_gradient(on_host, "It is not JAX code; for a PyTorch module, use jaxflow.networks.from_torch.")


def _grey(frames: np.ndarray) -> list[np.ndarray]:
    return [cv2.cvtColor(np.round(255 * frame).astype(np.uint8), cv2.COLOR_RGB2GRAY) for frame in frames]


def _dis(frames: np.ndarray) -> np.ndarray:
    """Dense inverse search (Kroeger et al.), in OpenCV's medium preset."""
    opencv: Any = cv2
    return opencv.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*_grey(frames), None)


def _farneback(frames: np.ndarray) -> np.ndarray:
    """Farnebäck's polynomial expansion, with the defaults of OpenCV's class."""
    opencv: Any = cv2
    return opencv.FarnebackOpticalFlow.create().calc(*_grey(frames), None)


CLASSICAL = {"dis": from_numpy(_dis), "farneback": from_numpy(_farneback)}
