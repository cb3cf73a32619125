"""The networks by name, and how one gets its weights."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, get_args

import jax.numpy as jnp

from jaxflow.errors import InputError, check_choice
from jaxflow.networks.flownet.flownetc import FlowNetC, flownetc_mini
from jaxflow.networks.network import Convention, Network
from jaxflow.networks.raft.raft import Raft, RaftSmall
from jaxflow.networks.spynet import SpyNet
from jaxflow.weights.catalogue import default_weights
from jaxflow.weights.checkpoint import unwrap
from jaxflow.weights.fill import fill, match_keys
from jaxflow.weights.store import load_weights

# Each takes the convention. Its keyword-only parameters are the network's settings.
NETWORKS: dict[str, Callable[..., Network]] = {
    "flownetc": FlowNetC,
    "flownetc_mini": flownetc_mini,
    "raft": Raft,
    "raft_small": RaftSmall,
    "raft_torchvision": Raft,
    "raft_small_torchvision": RaftSmall,
    "spynet": SpyNet,
}
PRECISIONS = ("float32", "bfloat16")


def load_network(
    name: str,
    weights: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    convention: str = "trained",
    precision: str = "float32",
    **settings: Any,
) -> Network:
    """A network with its weights, ready to call on frames [T, H, W, 3].

    Args:
        name: A key of `NETWORKS`.
        weights: A catalogue name, a path, or a mapping from the published checkpoint's keys to arrays in
            its layout. By default the network's first weight set in the catalogue, downloaded if need be.
        convention: "trained" runs the network as its weights were trained; "wacv" and "ranjan" run it as
            the code of those papers does.
        precision: The dtype of the layers. Coordinates and flow stay in float32.
        **settings: `iterations` and `full_gradient`, for the networks that have them.
    """
    check_choice("precision", precision, PRECISIONS)
    network = build_network(name, convention, **settings)
    source = default_weights(name) if weights is None else weights
    tensors = unwrap(source) if isinstance(source, Mapping) else load_weights(source)
    keys, faults = match_keys(network, network.key_layouts, tensors)
    if faults:
        label = "The given mapping" if isinstance(source, Mapping) else os.fspath(source)
        more = f", and {len(faults) - 1} more tensors do not fit" if len(faults) > 1 else ""
        fitting = next((other for other in NETWORKS if _fits(other, tensors)), None)
        remedy = f"It fits the network {fitting}." if fitting else "It fits no network; see `jaxflow weights`."
        raise InputError(f"{label} is not a checkpoint of {name}: {faults[0]}{more}.\n{remedy}")
    fill(network, keys, tensors, jnp.dtype(precision))
    return network


def build_network(name: str, convention: str = "trained", **settings: Any) -> Network:
    """A network that holds only the shapes of its weights."""
    check_choice("network", name, NETWORKS)
    check_choice("convention", convention, get_args(Convention))
    parameters = inspect.signature(NETWORKS[name]).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    if unknown := sorted(settings.keys() - known):
        raise InputError(f"{name} has no setting {unknown[0]!r}. Its settings: {', '.join(known) or 'none'}.")
    return NETWORKS[name](convention, **settings)


def _fits(name: str, tensors: Mapping[str, Any]) -> bool:
    network = build_network(name)
    return not match_keys(network, network.key_layouts, tensors)[1]
