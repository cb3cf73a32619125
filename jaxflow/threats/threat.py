"""A threat turns frames into other frames. Training, scoring and the audit know no more of it than this."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Flow, Frames, Mask, Scalar, Size
from jaxflow.data import GroundTruth


class Threat:
    """A subclass is a pytree, and its parameters are one array."""

    @property
    def needs_flow(self) -> bool:
        """Whether `apply` must be given the clean flow."""
        return False

    def init(self, key: PRNGKeyArray) -> Array:
        """The parameters that an attack starts from."""
        raise NotImplementedError

    def apply(
        self, parameters: Array, frames: Frames, key: PRNGKeyArray, flow: Flow | None = None
    ) -> tuple[Frames, Mask]:
        """The attacked frames, and the pixels in which the scene is still visible."""
        raise NotImplementedError

    def project(self, parameters: Array) -> Array:
        """The nearest parameters that the threat allows."""
        raise NotImplementedError

    def penalty(self, parameters: Array) -> Scalar:
        """What an attack adds to its loss."""
        return jnp.zeros(())

    def ground_truth(self, truth: GroundTruth, key: PRNGKeyArray, clean: Flow) -> tuple[Array, Array]:
        """The true flow of the attacked frames, and the weight of each of its pixels, at the size of `truth`."""
        return jnp.asarray(truth.flow), jnp.asarray(truth.valid, jnp.float32)

    def check(self, size: Size) -> None:
        """Refuse frames that the threat cannot be applied to. Not for use under `jit`."""


class Perturbation(NamedTuple):
    """A threat with its parameters chosen."""

    threat: Threat
    parameters: Array

    def apply(self, frames: Array, key: PRNGKeyArray, flow: Array | None = None) -> tuple[Array, Array]:
        return self.threat.apply(self.parameters, frames, key, flow)
