"""The networks by name, and how one gets its weights."""

import inspect
import os
from collections.abc import Mapping
from typing import Any, cast, get_args

import jax.numpy as jnp

from jaxflow.errors import InputError, check_choice
from jaxflow.networks.back2future import Back2Future
from jaxflow.networks.dicl.dicl import Dicl, EdgePaddedDicl
from jaxflow.networks.flowformer.flowformer import FlowFormer
from jaxflow.networks.flownet.flownet2 import FlowNet2
from jaxflow.networks.flownet.flownetc import FlowNetC, FlowNetCMini, FlowNetCRobust
from jaxflow.networks.network import Convention, Network
from jaxflow.networks.pwcnet import PwcNet
from jaxflow.networks.raft.raft import Gma, Raft, RaftSmall
from jaxflow.networks.spynet import SpyNet
from jaxflow.weights.catalogue import default_weights, identify
from jaxflow.weights.checkpoint import unwrap
from jaxflow.weights.fill import fill, match_keys
from jaxflow.weights.store import load_weights

NETWORKS: dict[str, type[Network]] = {
    "back2future": Back2Future,
    "dicl": Dicl,
    "dicl_sintel": EdgePaddedDicl,
    "dicl_things": EdgePaddedDicl,
    "flowformer": FlowFormer,
    "flownet2": FlowNet2,
    "flownetc": FlowNetC,
    "flownetc_mini": FlowNetCMini,
    "flownetc_robust": FlowNetCRobust,
    "gma": Gma,
    "pwcnet": PwcNet,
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
    # DICL's variants differ only in their padding, which no tensor shows.
    entry = None if isinstance(source, Mapping) else identify(os.fspath(source))
    if entry and NETWORKS[owner := entry.networks[-1]] is not NETWORKS[name] and _fits(owner, tensors):
        raise InputError(f"{source} was trained for the network {owner}, not for {name}. Choose that one.")
    fill(network, keys, tensors, jnp.dtype(precision))
    return network


def build_network(name: str, convention: str = "trained", **settings: Any) -> Network:
    """A network that holds only the shapes of its weights."""
    check_choice("network", name, NETWORKS)
    check_choice("convention", convention, get_args(Convention))
    parameters = inspect.signature(NETWORKS[name].__init__).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    if unknown := sorted(settings.keys() - known):
        raise InputError(f"{name} has no setting {unknown[0]!r}. Its settings: {', '.join(known) or 'none'}.")
    if settings.get("iterations", 1) < 1:
        raise InputError(f"iterations must be at least 1, not {settings['iterations']}.")
    return NETWORKS[name](cast(Convention, convention), **settings)


def _fits(name: str, tensors: Mapping[str, Any]) -> bool:
    network = build_network(name)
    return not match_keys(network, network.key_layouts, tensors)[1]
