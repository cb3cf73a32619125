"""The patch as a threat. Its parameters are its colours, and a key decides its pose."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Flow, Frames, Mask, Overlay, Patch, Scalar, Size, size_of
from jaxflow.data import GroundTruth
from jaxflow.descriptions import Placement
from jaxflow.errors import InputError
from jaxflow.ops.derivatives import derivative_magnitude
from jaxflow.ops.sampling import resize, resize_flow
from jaxflow.threats.patterns import BilinearPatch
from jaxflow.threats.physical import motion_of, overlays_in_time, unprintability
from jaxflow.threats.placement import draw_pose, fits_every_pose, render
from jaxflow.threats.threat import Perturbation, Threat


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PatchThreat(Threat):
    alpha: Array  # [rows, columns, 1]
    placement: Placement = dataclasses.field(metadata={"static": True})
    start: Array | None = None  # the first colours; by default, noise
    corner: Array | None = None  # in place of the pose's own, so that trying many positions compiles once
    # The order of the penalised derivatives and their weight; and the weight of unprintable colours.
    penalties: tuple[int, float, float] = dataclasses.field(default=(0, 0.0, 0.0), metadata={"static": True})
    contrast: float = dataclasses.field(default=1.0, metadata={"static": True})  # the colours' range, around grey

    @property
    def needs_flow(self) -> bool:
        return self.placement.physical.moving

    def init(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (*size_of(self.alpha), 3)) if self.start is None else self.start

    @jax.jit
    def apply(
        self, parameters: Array, frames: Frames, key: PRNGKeyArray, flow: Flow | None = None
    ) -> tuple[Frames, Mask]:
        physical, visible = self.placement.physical, jnp.ones(size_of(frames), bool)
        for pose_key in self._pose_keys(key):
            overlay = self.overlay(parameters, pose_key, size_of(frames))
            motion = motion_of(physical, overlay, flow)
            overlays = overlays_in_time(physical, jax.random.fold_in(pose_key, 4), overlay, motion, len(frames))
            alpha = overlays[..., 3:] * self._shown(len(frames))[:, None, None, None]
            frames, visible = (1 - alpha) * frames + alpha * overlays[..., :3], visible & (overlay[..., 3] == 0)
        return frames, visible

    def at(self, corner: Array) -> "PatchThreat":
        return dataclasses.replace(self, corner=corner)

    def project(self, parameters: Array) -> Array:
        return jnp.clip(parameters, (1 - self.contrast) / 2, (1 + self.contrast) / 2)

    def penalty(self, parameters: Array) -> Scalar:
        (order, weight, printability), patch = self.penalties, self.patch(parameters)
        total = weight * roughness(patch, order) if order else jnp.zeros(())
        return total + printability * unprintability(patch) if printability else total

    @jax.jit
    def ground_truth(self, truth: GroundTruth, key: PRNGKeyArray, clean: Flow) -> tuple[Array, Array]:
        """As Ranjan et al. define it: the patch is an object with its own motion, and its pixels are labelled."""
        flow, weight, size = jnp.asarray(truth.flow), jnp.asarray(truth.valid, jnp.float32), size_of(truth.flow)
        for pose_key in self._pose_keys(key):
            overlay = self.overlay(self.alpha.repeat(3, -1), pose_key, size_of(clean))
            alpha = resize(overlay[..., 3:], size)
            own = resize_flow(jnp.broadcast_to(motion_of(self.placement.physical, overlay, clean), clean.shape), size)
            flow, weight = (1 - alpha) * flow + alpha * own, jnp.maximum(weight, alpha[..., 0])
        return flow, weight

    def check(self, size: Size) -> None:
        (rows, columns), position = size_of(self.alpha), self.placement.position
        if position is not None:
            fits, where = position[0] + rows <= size[0] and position[1] + columns <= size[1], f"at {position}"
        else:
            patch = self.alpha.repeat(4, -1)
            fits = rows <= size[0] and columns <= size[1] and bool(fits_every_pose(self.placement, patch, size))
            where = "in every pose" + ", with the margin of Ranjan et al" * self.placement.margin
        if not fits:
            raise InputError(
                f"A {rows}×{columns} patch does not fit into {size[0]}×{size[1]} frames {where}.\n"
                "Choose a smaller patch, larger frames or crops, or another position."
            )

    def patch(self, colours: Array) -> Patch:
        return jnp.concatenate([colours, self.alpha], -1)

    def overlay(self, colours: Array, key: PRNGKeyArray, size: Size) -> Overlay:
        patch = self.patch(colours)
        pose = draw_pose(self.placement, key, jax.lax.stop_gradient(patch), size)
        return render(self.placement, patch, pose if self.corner is None else pose._replace(corner=self.corner), size)

    def _pose_keys(self, key: PRNGKeyArray) -> list[PRNGKeyArray]:
        """One for each copy of the patch. Copies may overlap."""
        return [key, *jax.random.split(jax.random.fold_in(key, 5), self.placement.patch_count - 1)]

    def _shown(self, frames: int) -> np.ndarray:
        """Which frames show the patch. The flow goes from the `first` of the last two to the `second`."""
        only = {"first": frames - 2, "second": frames - 1}.get(self.placement.patched_frames)
        return np.array([only in (None, index) for index in range(frames)], np.float32)


def posed(patch: Patch, placement: Placement) -> Perturbation:
    """An RGBA patch in a placement. Unless that says how to pose it, it is posed as it was in its training."""
    placement = dataclasses.replace(placement, coarse=is_coarse(patch, placement))
    patch = shaped(patch, placement)
    return Perturbation(PatchThreat(jnp.asarray(patch[..., 3:]), placement), jnp.asarray(patch[..., :3]))


def shaped(patch: Patch, placement: Placement) -> Patch:
    """Opaque all over if the placement asks for a square, and else as it is."""
    if not placement.square_patch:
        return patch
    return patch + (1 - patch) * np.array([[[0, 0, 0, 1]]], np.float32)


def is_coarse(patch: Patch, placement: Placement) -> bool:
    return not isinstance(patch, BilinearPatch) if placement.coarse is None else placement.coarse


def roughness(patch: Patch, order: int) -> Scalar:
    """Σ G(alpha · colour) / Σ alpha, with the G of the defense that looks at derivatives of this order."""
    colour, alpha = jnp.split(patch, [3], -1)
    return jnp.sum(derivative_magnitude(alpha * colour, order)) / jnp.sum(alpha)
