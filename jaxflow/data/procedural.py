"""Procedural scenes: textured layers under affine motion, with occlusion and exact ground truth.

A layer is a shape cut from a texture. Its point p, as seen at time 0, lies at time t at

    p + t · (shift + strain · (p − centre)).

The first layer is the background and has no outline. Points are (x, y) in pixels.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxflow.arrays import Flow, Frames, Size
from jaxflow.ops.padding import pad
from jaxflow.ops.sampling import pixel_grid, sample

_TEXTURE_SIDE = 512
_AREA_PER_LAYER = 5000  # pixels
_MAX_LAYERS = 32  # larger frames get larger layers
_SPEEDS = (0.5, 24.0)  # a scene's typical motion in pixels, drawn evenly on a log scale


class Layer(NamedTuple):
    centre: Float[Array, "*n 2"]
    shift: Float[Array, "*n 2"]
    strain: Float[Array, "*n 2 2"]
    to_shape: Float[Array, "*n 2 2"]  # from pixels to the outline's unit square
    outline: Float[Array, "*n 2"]  # how square it is, and how lobed
    to_texture: Float[Array, "*n 2 2"]
    texture_origin: Float[Array, "*n 2"]
    palette: Float[Array, "*n 5 3"]  # the colour of each texture channel, then the base colour


@jax.jit
def make_texture(key: PRNGKeyArray) -> Float[Array, "side side 4"]:
    """A periodic texture that all layers cut from: grain, blotches, tiles and shading.

    As in photographs, amplitudes fall with the frequency, and the detail fades out over wide areas.
    """
    noise_key, tile_key = jax.random.split(key)
    side = _TEXTURE_SIDE
    frequency = side * jnp.hypot(jnp.fft.fftfreq(side)[:, None], jnp.fft.rfftfreq(side)[None])
    slopes = jnp.array([0.5, 1.1, 2.0, 2.5])[:, None, None]
    amplitude = jnp.where(frequency > 0, jnp.maximum(frequency, 4), jnp.inf)[None] ** -slopes
    noise = jnp.fft.irfft2(jnp.fft.rfft2(jax.random.normal(noise_key, (4, side, side))) * amplitude)
    grain, blotches, shading, detail = noise / noise.std((1, 2), keepdims=True)
    tiles = sum(
        (jax.random.normal(k, (side // tile,) * 2) ** 3).clip(-2, 2).repeat(tile, 0).repeat(tile, 1) / 2
        for k, tile in zip(jax.random.split(tile_key, 3), (8, 16, 32), strict=True)
    )
    presence = 0.08 + 0.92 * jax.nn.sigmoid(4 * detail + 1)
    return jnp.stack([presence * grain, presence * jnp.tanh(4 * blotches), presence * tiles, shading], -1)


@jax.jit(static_argnames=("size", "frame_count"))
def make_scene(
    key: PRNGKeyArray, texture: Float[Array, "side side 4"], size: Size, frame_count: int = 2
) -> tuple[Frames, Flow]:
    """Frames, and the flow from the last but one to the last."""
    layer_key, noise_key = jax.random.split(key)
    layers = _draw_layers(layer_key, size)
    views = [_view(layers, texture, size, time) for time in range(2 - frame_count, 2)]
    frames = _lens_blur(jnp.stack([image for image, _ in views]))
    sensor_noise = jax.random.uniform(noise_key, (*frames.shape[:3], 1), minval=-1.5, maxval=1.5) / 255
    return jnp.clip(frames + sensor_noise, 0, 1), views[-2][1]


def _draw_layers(key: PRNGKeyArray, size: Size) -> Layer:
    area = size[0] * size[1]
    count = min(max(area // _AREA_PER_LAYER, 4), _MAX_LAYERS)
    extent = (area / count) ** 0.5
    keys = iter(jax.random.split(key, 20))

    def uniform(low: float, high: float, *shape: int) -> Array:
        return jax.random.uniform(next(keys), (count, *shape), minval=low, maxval=high)

    def log_uniform(low: float, high: float, *shape: int) -> Array:
        return low * (high / low) ** uniform(0, 1, *shape)

    def normal(*shape: int) -> Array:
        return jax.random.normal(next(keys), (count, *shape))

    def rotations() -> Array:
        angle = uniform(0, 2 * jnp.pi)
        return jnp.stack([jnp.cos(angle), -jnp.sin(angle), jnp.sin(angle), jnp.cos(angle)], -1).reshape(-1, 2, 2)

    speed = log_uniform(*_SPEEDS)[0]
    shifts = speed * normal(2)
    is_object = jnp.arange(count) > 0
    reach = jnp.where(is_object, 3 * extent, 1.5 * max(size))[:, None, None]
    # A texture channel mostly changes brightness, and only a little the hue.
    strength = jnp.array([0.24, 0.15, 0.12, 0.06])[None, :, None] * uniform(0.2, 1, 4, 1) * uniform(0.4, 1.3, 1, 1)
    base = uniform(0.2, 0.7, 1, 1) + 0.06 * normal(1, 3)
    return Layer(
        centre=uniform(0, 1, 2) * jnp.array([size[::-1]]),
        shift=0.7 * shifts[:1] + 0.4 * is_object[:, None] * shifts,  # the camera's, then each object's own
        strain=jnp.clip(speed * normal(2, 2) / reach, -0.2, 0.2),
        to_shape=rotations() / (extent * log_uniform(0.2, 1.1, 2, 1)),
        outline=uniform(0, 1, 2),
        to_texture=rotations() * log_uniform(0.5, 1.1, 2, 1),  # hardly ever shrunk, which would alias
        texture_origin=uniform(0, _TEXTURE_SIDE, 2),
        palette=jnp.concatenate([strength * (1 + 0.2 * normal(4, 3)), base], 1),
    )


def _view(layers: Layer, texture: Array, size: Size, time: int) -> tuple[Array, Array]:
    """The image at a time, and the velocity of what each pixel shows."""
    pixels = pixel_grid(size).reshape(-1, 2)
    unstrain = _invert(jnp.eye(2)[None] + time * layers.strain)
    centre = layers.centre + time * layers.shift

    def cover(index: int | Array, top: Array) -> Array:
        offset = _apply(unstrain[index][None], pixels - centre[index][None])
        return jnp.where(_inside(_apply(layers.to_shape[index][None], offset), layers.outline[index]), index, top)

    # Find each pixel's top layer first, so that the texture is read once a pixel, not once a layer.
    # In a true loop: XLA would repeat an unrolled one within every operation that reads its result.
    top = jax.lax.fori_loop(1, len(centre), cover, jnp.zeros(len(pixels), jnp.int32))
    seen = jax.tree.map(lambda values: values[top], layers)
    offset = _apply(unstrain[top], pixels - centre[top])
    channels = sample(texture, seen.texture_origin + _apply(seen.to_texture, offset), "wrap")
    image = seen.palette[:, 4] + sum(channels[:, k, None] * seen.palette[:, k] for k in range(4))
    return image.reshape(*size, 3), (seen.shift + _apply(seen.strain, offset)).reshape(*size, 2)


def _lens_blur(frames: Array) -> Array:
    """A camera's edges are soft. Hard ones would hold each frame's largest derivative and dwarf the rest."""
    padded = pad(frames, ((1, 1), (1, 1)), mode="edge")
    rows = 0.6 * padded[:, 1:-1] + 0.2 * (padded[:, :-2] + padded[:, 2:])
    return 0.6 * rows[:, :, 1:-1] + 0.2 * (rows[:, :, :-2] + rows[:, :, 2:])


def _inside(points: Array, outline: Array) -> Array:
    x, y = points[:, 0], points[:, 1]
    squareness, lobes = outline
    radius2 = (1 - squareness) * (x**2 + y**2) + squareness * jnp.maximum(x**2, y**2)
    return radius2**2 + (1 - squareness) * lobes * x * (x**2 - 3 * y**2) < 1


def _apply(matrices: Array, points: Array) -> Array:
    # Written out: an accelerator would round a matrix product's inputs, and with them the ground truth.
    return matrices[..., 0] * points[:, :1] + matrices[..., 1] * points[:, 1:]


def _invert(matrices: Array) -> Array:
    a, b, c, d = matrices.reshape(-1, 4).T
    return (jnp.stack([d, -b, -c, a], -1) / (a * d - b * c)[:, None]).reshape(-1, 2, 2)
