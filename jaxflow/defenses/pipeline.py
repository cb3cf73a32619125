"""A defended network: a pytree that is called like a network."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Features, Flow, FlowFunction, Frames, Mask, Scalar, Size, size_of
from jaxflow.defenses import bpda
from jaxflow.defenses.failures import CodeError
from jaxflow.defenses.known_mask import oracle
from jaxflow.defenses.wrapping import function_of, parameters_of, takes_frames
from jaxflow.errors import InputError
from jaxflow.networks.gradients import with_full_gradient
from jaxflow.networks.network import Network
from jaxflow.ops import memory
from jaxflow.ops.padding import Margins, crop

_ALTERED = 1.5 / 255  # more than rounding to 8 bits explains


@jax.tree_util.register_pytree_node_class
class Pipeline:
    """Defends the frames, then estimates the flow.

    Args:
        network: Any function or callable pytree from frames [T, H, W, 3] to flow [H, W, 2].
        defense: Any function or callable pytree from an image to an image, or None. One whose first parameter is
            named `frames` gets them all at once. One that has a parameter `key` is random: the pipeline then needs
            a key, and gives each call its own.
        pad_first: Pad to a built-in network's size before attacking and defending, as the paper's code does.
            That shifts the defense's block grid.
        straight_through: Take the identity for the defense's gradient, whatever rule it has.
    """

    def __init__(
        self,
        network: FlowFunction,
        defense: Callable[..., Array] | None = None,
        *,
        pad_first: bool = False,
        straight_through: bool = False,
    ) -> None:
        self.network, self.defense = _as_pytree(network), _as_pytree(defense)
        self.pad_first, self.straight_through = pad_first, straight_through
        self.random, self.joint = "key" in parameters_of(defense), takes_frames(defense)
        self.frame_count = getattr(network, "frame_count", 2)

    def __call__(self, frames: Frames, key: PRNGKeyArray | None = None, clean: Frames | None = None) -> Flow:
        """The flow. For attacked frames, `clean` gives `pad_first` its padding and tells the oracle the patch."""
        # Two programs unless the caller jits them into one: pipelines then share the network's, the slow one
        # to compile, and it holds no host callback that would keep it out of the compilation cache.
        return _estimate(self.network, self._network_input(frames, key, clean), self._margins(size_of(frames)))

    def gradients(
        self, objective: Callable[[Flow], tuple[Scalar, Any]], frames: Frames, key: PRNGKeyArray, clean: Frames
    ) -> tuple[Any, Frames, Frames]:
        """Differentiate a callable pytree that maps the flow to a number and a by-product, in one backward pass.

        Returns:
            The by-product; the gradient; and the gradient with the identity in the place of the defense's own.
        """
        margins = self._margins(size_of(frames))
        defended, pull_back = jax.vjp(lambda frames: self._network_input(frames, key, clean), frames)
        gradient, by_product = _network_gradient(self.network, objective, defended, margins)
        return by_product, pull_back(gradient)[0], crop(gradient, margins)

    def defended(self, frames: Frames, key: PRNGKeyArray | None = None, clean: Frames | None = None) -> Frames:
        """The frames as the network sees them."""
        return crop(self._network_input(frames, key, clean), self._margins(size_of(frames)))

    def altered(self, frames: Frames, key: PRNGKeyArray | None = None, clean: Frames | None = None) -> Mask:
        """The pixels of the reference frame that the defense changes."""
        return jnp.abs(self.defended(frames, key, clean)[-2] - frames[-2]).max(-1) > _ALTERED

    def features(self, frames: Frames, key: PRNGKeyArray | None = None, clean: Frames | None = None) -> Features:
        """What the network matches between the defended frames."""
        self.check_features()
        return self.network.features(self.defended(frames, key, clean))

    def check_features(self) -> None:
        if not self.has_features:
            raise InputError("The distance features is for RAFT, RAFT-small and GMA. Choose cosine, epe or mse.")

    def check_defense(self, frames: Frames, key: PRNGKeyArray | None = None, clean: Frames | None = None) -> None:
        """Blame the defense for a flow that is not finite, if its own output is not."""
        if self.defense is not None and not jnp.isfinite(self.defended(frames, key, clean)).all():
            raise CodeError(self.defense, "NaN")

    def check_memory(self, size: Size, at_once: int = 1, device: Any = None) -> None:
        """Refuse frames whose flows would not fit. On a CPU the system would kill the process without a word."""
        if jax.default_backend() != "cpu":
            return
        (h, w), frames = size, jnp.zeros((self.frame_count, *size, 3), device=device)
        padded = self.undefended._network_input(frames, None, None)
        # The same program as a call runs, so it is compiled only once.
        program = _estimate.lower(self.network, padded, self._margins(size))
        needed, limit = at_once * memory.bytes_needed(program.compile()), memory.bytes_to_spare(1)
        if needed > limit:
            remedy = "Lower size or eval_batch." if at_once > 1 else f"Lower size, such as to {h // 2}x{w // 2}."
            raise InputError(f"{memory.shortage(f'The flow of {h}×{w} frames', needed, limit)}\n{remedy}")

    @property
    def undefended(self) -> "Pipeline":
        return Pipeline(self.network, pad_first=self.pad_first)

    @property
    def with_matching_gradient(self) -> "Pipeline":
        """The same flow, with the network's full gradient if its own would not reach through its matching."""
        pipeline = copy.copy(self)
        if isinstance(self.network, Network) and self.network.hides_matching:
            pipeline.network = with_full_gradient(self.network)
        return pipeline

    @property
    def has_features(self) -> bool:
        return isinstance(self.network, Network) and type(self.network).encode is not Network.encode

    def _margins(self, size: Size) -> Margins:
        if self.pad_first and isinstance(self.network, Network):
            return self.network.margins(size)
        return (0, 0), (0, 0)

    @jax.jit
    def _network_input(self, frames: Array, key: Any, clean: Array | None) -> Array:
        (top, _), (left, _) = margins = self._margins(size_of(frames))
        if any(map(any, margins)):
            clean = self.network.pad(frames if clean is None else clean)
            frames = jax.lax.dynamic_update_slice(clean, frames, (0, top, left, 0))
        if self.defense is None:
            return frames
        if self.random and key is None:
            raise InputError("The defense is random, so call the pipeline with key=jax.random.key(SEED).")
        extras = {"key": key if self.joint else jax.random.split(key, len(frames))} if self.random else {}
        extras |= {"clean": clean} if function_of(self.defense) is oracle else {}
        defend = self.defense if self.joint else jax.vmap(self.defense)
        if self.straight_through:
            return bpda.clip(bpda.straight_through(frames, defend(jax.lax.stop_gradient(frames), **extras)))
        return bpda.clip(defend(frames, **extras))

    def tree_flatten(self) -> tuple[tuple[Any, Any], tuple]:
        fixed = tuple(item for item in vars(self).items() if item[0] not in ("network", "defense"))
        return (self.network, self.defense), fixed

    @classmethod
    def tree_unflatten(cls, fixed: tuple, children: Any) -> "Pipeline":
        pipeline = object.__new__(cls)  # JAX also rebuilds pytrees around placeholders
        vars(pipeline).update(fixed, network=children[0], defense=children[1])
        return pipeline


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class StaticFunction:
    """A function and some of its keywords as a pytree without leaves, which `jax.jit` takes as an argument."""

    func: Callable  # the names are those of `functools.partial`
    keywords: tuple[tuple[str, Any], ...] = ()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.func(*arguments, **dict(self.keywords), **keywords)


@jax.jit(static_argnums=2)
def _estimate(network: FlowFunction, frames: Array, margins: Margins) -> Array:
    if (flow := network(frames)).shape != (wanted := (*size_of(frames), 2)):
        raise CodeError(network, f"the shape {list(flow.shape)}, not {list(wanted)}")
    return crop(flow, margins)


@jax.jit(static_argnums=3)
def _network_gradient(network: FlowFunction, objective: Callable, frames: Array, margins: Margins) -> tuple[Array, Any]:
    return jax.grad(lambda frames: objective(_estimate(network, frames, margins)), has_aux=True)(frames)


def _as_pytree(function: Any) -> Any:
    return StaticFunction(function) if jax.tree_util.all_leaves([function]) else function
