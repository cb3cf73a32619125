"""A PyTorch module as a network. PyTorch is imported only when this is used."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array

from jaxflow.arrays import Flow, Frames, size_of
from jaxflow.ops.padding import crop, margins_to_multiple, pad

_ROUNDING = 0.05  # pixels by which a pair's flow may differ on average, alone and in a batch


def from_torch(
    module: Any, *, value_range: tuple[float, float] = (0, 1), size_multiple: int = 1, frame_count: int = 2
) -> Callable[[Frames], Flow]:
    """A network that runs `module` in a callback, on the module's own device, and passes its gradient.

    The backward pass runs the module again, so it must be deterministic. It is put into evaluation mode.

    Args:
        module: Called with one tensor [B, 3, H, W] for each frame. It returns the flow [B, 2, H, W] in pixels,
            or a list whose last item is that. One that fails on a batch, or mixes its pairs, gets them one by one.
        value_range: What the module takes for black and for white.
        size_multiple: Frames are padded to a multiple of this, by repeating their edge.
    """
    runner = _Runner(module.eval(), value_range)

    @jax.custom_vjp
    def estimate(frames: Array) -> Array:
        return _call_torch(runner.flows, jax.ShapeDtypeStruct((*size_of(frames), 2), jnp.float32), frames)

    estimate.defvjp(
        lambda frames: (estimate(frames), frames),
        lambda frames, cotangent: (_call_torch(runner.gradients, frames, frames, cotangent),),
    )

    def network(frames: Frames) -> Flow:
        margins = margins_to_multiple(size_of(frames), size_multiple)
        return crop(estimate(pad(frames, margins, mode="edge")), margins)

    values = b"".join(tensor.cpu().float().numpy().tobytes() for tensor in module.state_dict().values())
    vars(network).update(frame_count=frame_count, fingerprint=hashlib.sha256(values).hexdigest())
    return network


class _Runner:
    """Runs the module on tensors in jaxflow's layout, with one leading axis for the batch."""

    def __init__(self, module: Any, value_range: tuple[float, float]) -> None:
        self.module, self.value_range = module, value_range
        self._most_at_once: dict[tuple[int, ...], int] = {}  # for each shape of the frames

    def flows(self, frames: Any) -> Any:
        import torch

        with torch.no_grad():
            return self._in_parts(self._flows, frames)

    def gradients(self, frames: Any, cotangents: Any) -> Any:
        import torch

        def gradient(frames: Any, cotangent: Any) -> Any:
            leaf = frames.detach().requires_grad_()
            return torch.autograd.grad(self._flows(leaf), leaf, cotangent)[0]

        return self._in_parts(gradient, frames, cotangents)

    def _flows(self, frames: Any) -> Any:
        low, high = self.value_range
        device = next((tensor.device for tensor in self.module.state_dict().values()), "cpu")
        images = (low + (high - low) * frames.to(device)).permute(1, 0, 4, 2, 3).contiguous()
        flow = self.module(*images)
        return (flow[-1] if isinstance(flow, list | tuple) else flow).permute(0, 2, 3, 1).to(frames)

    def _in_parts(self, function: Callable, *batches: Any) -> Any:
        """With as many pairs at once as the module takes and its device holds."""
        import torch

        count, shape = len(batches[0]), tuple(batches[0].shape[1:])
        if count > 1 and shape not in self._most_at_once:
            self._most_at_once[shape] = sys.maxsize if self._takes_batches(shape) else 1
        while True:
            size = min(self._most_at_once.get(shape, 1), count)
            try:
                return torch.cat(list(map(function, *(batch.split(size) for batch in batches))))
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self._most_at_once[shape] = size // 2

    def _takes_batches(self, shape: tuple[int, ...]) -> bool:
        """Whether two unlike pairs have the same flows together as alone."""
        import torch

        noise = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        pairs = torch.stack([noise, noise / 4])
        with torch.no_grad(), contextlib.suppress(RuntimeError, ValueError, AssertionError, IndexError):
            together, alone = self._flows(pairs), torch.cat([self._flows(pair[None]) for pair in pairs])
            return together.shape == alone.shape and bool((together - alone).abs().mean() < _ROUNDING)
        return False


def _call_torch(function: Callable, result: Any, *arrays: Array) -> Array:
    """`function` on tensors, which returns one like `result`. Under `vmap` it gets the whole batch at once.

    On a CPU or a GPU the tensors share JAX's memory. A TPU's arrays go through the host.
    """
    import torch

    ranks, result = [array.ndim for array in arrays], jax.ShapeDtypeStruct(result.shape, result.dtype)

    def on_tensors(*tensors: Any) -> Any:
        batches = [tensor.reshape(-1, *tensor.shape[-rank:]) for tensor, rank in zip(tensors, ranks, strict=True)]
        return function(*batches).reshape(*tensors[0].shape[: -ranks[0]], *result.shape)

    def in_place(context: Any, *buffers: Any) -> None:
        with contextlib.ExitStack() as stack:
            if jax.default_backend() == "gpu":  # on XLA's stream, so that neither side has to wait for the other
                stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(context.stream)))
            output, *inputs = map(torch.from_dlpack, buffers)
            output.copy_(on_tensors(*inputs))

    def on_copies(*copies: Any) -> Any:
        return on_tensors(*(torch.from_numpy(jax.device_get(copy).copy()) for copy in copies)).numpy()

    if jax.default_backend() == "cpu" or (jax.default_backend() == "gpu" and torch.cuda.is_available()):
        return buffer_callback(in_place, result, vmap_method="broadcast_all")(*arrays)
    return jax.pure_callback(on_copies, result, *arrays, vmap_method="broadcast_all")
