"""Train flownetc_mini on procedural scenes. The same command resumes after an interruption.

    python experiments/train_flownetc_mini.py --workdir=work/mini

It writes flownetc-mini.safetensors there, the file that ships in jaxflow/weights.
"""

import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from absl import app, flags, logging
from jaxtyping import Array, PRNGKeyArray
from tqdm import tqdm

from jaxflow.arrays import Flow, Frames, Scalar, Size
from jaxflow.data.procedural import make_scene, make_texture
from jaxflow.networks import build_network
from jaxflow.networks.flownet.flownetc import FlowNetC
from jaxflow.networks.network import FLOW_SCALE
from jaxflow.ops.blocks import halve
from jaxflow.ops.sampling import pixel_grid, upsample
from jaxflow.runs.process import tune_process
from jaxflow.weights.checkpoint import write_checkpoint
from jaxflow.weights.fill import export

WORKDIR = flags.DEFINE_string("workdir", None, "Folder for checkpoints and the result.", required=True)
STEPS = flags.DEFINE_integer("steps", 12000, "Number of updates.", lower_bound=1)
RATE = flags.DEFINE_float("learning_rate", 2e-3, "Peak learning rate.")

SEED = 2**31  # above every seed that a procedural dataset accepts, so their scenes are unseen
# (size, scenes a step). On small frames alone, the coarse levels would only ever see the zero padding.
BATCHES = (((128, 192), 8), ((192, 256), 4), ((256, 384), 2))
STEPS_PER_TEXTURE = 50
STEPS_PER_CHECKPOINT = 500
COARSE_LEVEL_WEIGHT = 0.1
MATCHING_SHARE = 0.6  # of the steps, over which the matching loss fades out


def initial_weights(key: PRNGKeyArray, shapes: list[Any]) -> list[Array]:
    def draw(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        if len(shape) == 1:
            return jnp.zeros(shape)
        gain = 6.0 if shape[2] == 3 else 0.05 if shape[3] == 2 else 1.0  # frames are faint; flow starts near 0
        return gain * jax.random.normal(key, shape) * (2 / math.prod(shape[:3])) ** 0.5

    return [draw(k, leaf.shape) for k, leaf in zip(jax.random.split(key, len(shapes)), shapes, strict=True)]


def make_optimizer(weights: list[Array], steps: int) -> optax.GradientTransformation:
    """Muon for the hidden kernels and Adam for the rest, with a short warm-up, a slow decay and then a quick one."""
    knots = jnp.array([0, steps // 50 + 1, 0.75 * steps, steps]), RATE.value * jnp.array([0, 1, 0.631, 0])

    def rate(step: Array) -> Array:
        return jnp.interp(step, *knots)

    kernel = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    hidden = [kernel if weight.ndim == 4 and weight.shape[3] > 2 else None for weight in weights]
    muon = optax.contrib.muon(rate, weight_decay=0.05, consistent_rms=0.2, muon_weight_dimension_numbers=hidden)
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def mean_distance(flow: Flow, truth: Flow) -> Scalar:
    return jnp.mean(jnp.sqrt(jnp.sum((flow - truth) ** 2, -1) + 1e-4))


def matching_loss(costs: Array, truth: Flow, radius: int) -> Scalar:
    """Cross-entropy of the cost volume with the true shift, in cells. It spares FlowNetC its slow start."""
    shifts = pixel_grid((2 * radius + 1,) * 2).reshape(1, 1, -1, 2) - radius
    target = jnp.prod(jnp.maximum(1 - jnp.abs(shifts - truth[:, :, None]), 0), -1)
    return -jnp.mean(jnp.sum(target * jax.nn.log_softmax(4 * costs), -1))


def scene_loss(network: FlowNetC, frames: Frames, truth: Flow, matching_weight: Scalar) -> tuple[Scalar, Scalar]:
    """The loss, and the end-point error within it."""
    flows, costs = network.predict(network.normalise(frames))
    error = mean_distance(upsample(FLOW_SCALE * flows[0], 4), truth)
    truths = [halve(halve(halve(truth)))]
    for _ in flows[2:]:
        truths.append(halve(truths[-1]))
    coarse = sum(mean_distance(FLOW_SCALE * flow, level) for flow, level in zip(flows[1:], truths, strict=True))
    matching = matching_loss(costs, truths[0] / 8, network.design.cost_radius)
    return error + COARSE_LEVEL_WEIGHT * coarse + matching_weight * matching, error


def draw_scene(key: PRNGKeyArray, texture: Array, size: Size) -> tuple[Frames, Flow]:
    """A scene at a random contrast, since real footage is often fainter than these textures."""
    scene_key, contrast_key = jax.random.split(key)
    frames, truth = make_scene(scene_key, texture, size)
    contrast = jnp.minimum(jax.random.uniform(contrast_key, minval=0.25, maxval=1.5), 1)
    return jnp.round(255 * (0.5 + contrast * (frames - 0.5))) / 255, truth


def main(_: list[str]) -> None:
    tune_process()
    logging.set_verbosity(logging.WARNING)
    workdir, steps = Path(WORKDIR.value).resolve(), STEPS.value
    shapes, structure = jax.tree.flatten(build_network("flownetc_mini"))
    init_key, texture_key, scene_key = jax.random.split(jax.random.key(np.uint32(SEED)), 3)
    weights = initial_weights(init_key, shapes)
    optimizer = make_optimizer(weights, steps)

    @jax.jit(static_argnames=("size", "count"))
    def update(state: Any, texture: Array, step: int, size: Size, count: int) -> tuple[Any, Array]:
        keys = jax.random.split(jax.random.fold_in(scene_key, step), count)
        frames, truth = jax.vmap(lambda key: draw_scene(key, texture, size))(keys)
        matching_weight = jnp.maximum(1 - step / (MATCHING_SHARE * steps), 0)

        def loss(weights: list[Array]) -> tuple[Scalar, Scalar]:
            network = jax.tree.unflatten(structure, weights)
            losses, errors = jax.vmap(scene_loss, (None, 0, 0, None))(network, frames, truth, matching_weight)
            return losses.mean(), errors.mean()

        weights, moments = state
        gradient, error = jax.grad(loss, has_aux=True)(weights)
        updates, moments = optimizer.update(gradient, moments, weights)
        return (optax.apply_updates(weights, updates), moments), jnp.stack([error, mean_distance(0 * truth, truth)])

    state = (weights, optimizer.init(weights))
    options = ocp.CheckpointManagerOptions(max_to_keep=1)
    with ocp.CheckpointManager(workdir / f"checkpoints-{steps}-{RATE.value}", options=options) as manager:
        if start := manager.latest_step() or 0:
            state = manager.restore(start, args=ocp.args.StandardRestore(state))
        errors = []
        for step in tqdm(range(start, steps), initial=start, total=steps, unit="step", disable=None):
            if step == start or step % STEPS_PER_TEXTURE == 0:
                texture = make_texture(jax.random.fold_in(texture_key, step // STEPS_PER_TEXTURE))
            state, error = update(state, texture, step, *BATCHES[step % len(BATCHES)])
            errors.append(np.asarray(error))
            if (step + 1) % STEPS_PER_CHECKPOINT == 0 or step + 1 == steps:
                manager.save(step + 1, args=ocp.args.StandardSave(state))
                tqdm.write("step {}: EPE {:.3f} px, zero flow {:.3f} px".format(step + 1, *np.mean(errors, 0)))
                errors = []

    network = jax.tree.unflatten(structure, state[0])
    write_checkpoint(workdir / "flownetc-mini.safetensors", export(network, network.key_layouts[0]))


if __name__ == "__main__":
    app.run(main)
