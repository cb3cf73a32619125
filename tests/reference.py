"""The expected values in parity/, computed by the networks' PyTorch originals from synthetic weights."""

import json
import pathlib
import zlib

import jax
import jax.numpy as jnp
import numpy as np

PARITY = pathlib.Path(__file__).with_name("parity")
GRADIENT_LIMIT = 2e-2
# name: (the convention of its parity file, the limit for the flow)
CASES = {
    "back2future": ("trained", 3e-4),
    "dicl": ("trained", 1e-4),
    "flowformer": ("trained", 1e-4),
    "flownet2": ("trained", 3e-4),
    "flownetc": ("wacv", 3e-4),
    "flownetc_robust": ("wacv", 3e-4),
    "gma": ("trained", 1e-4),
    "gmflow": ("trained", 3e-4),
    "gmflow_refine": ("trained", 3e-4),
    "pwcnet": ("wacv", 3e-4),
    "raft": ("trained", 1e-4),
    "raft_small": ("trained", 1e-4),
    "raft_small_torchvision": ("trained", 1e-4),
    "raft_torchvision": ("trained", 1e-4),
    "sea_raft_m": ("trained", 3e-4),
    "sea_raft_s": ("trained", 3e-4),
    "spynet": ("wacv", 3e-4),
}


def synthetic_checkpoint(name):
    tensors = {}
    entries = json.loads((PARITY / f"{name}.json").read_text())["tensors"]
    for entry in sorted(entries, key=lambda entry: "same_as" in entry):
        if "same_as" in entry:
            tensors[entry["name"]] = tensors[entry["same_as"]]
        elif entry["dtype"] == "int64":
            tensors[entry["name"]] = np.zeros(entry["shape"], np.int64)
        else:
            uniform = np.random.RandomState(zlib.crc32(entry["name"].encode())).uniform(-1, 1, entry["shape"])
            tensors[entry["name"]] = np.asarray(entry["offset"] + entry["scale"] * uniform, np.float32)
    return tensors


def expected(name):
    return np.load(PARITY / f"{name}.npz")


def unit_range(pixels):
    return jnp.asarray(pixels.astype(np.float32) / 255)


def relative_error(actual, wanted):
    assert actual.shape == wanted.shape
    return np.linalg.norm(np.asarray(actual, np.float64) - wanted) / np.linalg.norm(wanted)


@jax.jit
def flow_and_gradient(network, frames):
    """The flow, and the gradient of the scalar that the parity files differentiate."""

    def scalar(frames):
        flow = network(frames)
        u, v = flow[..., 0], flow[..., 1]
        return jnp.mean(u + 0.5 * v + 0.1 * (u**2 + v**2)), flow

    gradient, flow = jax.grad(scalar, has_aux=True)(frames)
    return flow, gradient
