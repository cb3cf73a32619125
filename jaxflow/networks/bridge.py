"""A PyTorch module as a network. PyTorch is imported only here, and only when this is used."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxflow.arrays import Flow, Frames, size_of
from jaxflow.ops.host import call_on_host
from jaxflow.ops.padding import crop, margins_to_multiple, pad


def from_torch(
    module: Any, *, value_range: tuple[float, float] = (0, 1), size_multiple: int = 1, frame_count: int = 2
) -> Callable[[Frames], Flow]:
    """A network that runs `module` in a host callback, on the module's own device, and passes its gradient.

    The backward pass runs the module again, so it must be deterministic. It is put into evaluation mode.

    Args:
        module: Called with one tensor [1, 3, H, W] for each frame. It returns the flow [1, 2, H, W] in pixels,
            or a list whose last item is that.
        value_range: What the module takes for black and for white.
        size_multiple: Frames are padded to a multiple of this, by repeating their edge.
    """
    import torch

    module.eval()
    device = next((tensor.device for tensor in module.state_dict().values()), "cpu")
    low, high = value_range

    def flow_of(frames: Any) -> Any:
        flow = module(*(low + (high - low) * frames).permute(0, 3, 1, 2).contiguous().split(1))
        return (flow[-1] if isinstance(flow, list | tuple) else flow)[0].permute(1, 2, 0)

    def forward(frames: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return flow_of(torch.tensor(frames, device=device)).cpu().numpy()

    def backward(frames: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        leaf = torch.tensor(frames, device=device, requires_grad=True)
        return torch.autograd.grad(flow_of(leaf), leaf, torch.tensor(cotangent, device=device))[0].cpu().numpy()

    @jax.custom_vjp
    def estimate(frames: Array) -> Array:
        return call_on_host(forward, jax.ShapeDtypeStruct((*size_of(frames), 2), jnp.float32), frames, threads=1)

    estimate.defvjp(
        lambda frames: (estimate(frames), frames),
        lambda frames, cotangent: (call_on_host(backward, frames, frames, cotangent, threads=1),),
    )

    def network(frames: Frames) -> Flow:
        margins = margins_to_multiple(size_of(frames), size_multiple)
        return crop(estimate(pad(frames, margins, mode="edge")), margins)

    values = b"".join(tensor.cpu().float().numpy().tobytes() for tensor in module.state_dict().values())
    vars(network).update(frame_count=frame_count, fingerprint=hashlib.sha256(values).hexdigest())
    return network
