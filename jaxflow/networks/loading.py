"""The networks by name, and how one gets its weights."""

import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, cast, get_args

import jax.numpy as jnp

from jaxflow.errors import InputError, check_choice
from jaxflow.networks.back2future import Back2Future
from jaxflow.networks.dicl.dicl import Dicl, EdgePaddedDicl
from jaxflow.networks.flowformer.flowformer import FlowFormer
from jaxflow.networks.flownet.flownet2 import FlowNet2
from jaxflow.networks.flownet.flownetc import FlowNetC, FlowNetCMini, FlowNetCRobust
from jaxflow.networks.gmflow.gmflow import GmFlow, GmFlowRefine
from jaxflow.networks.network import Convention, Network
from jaxflow.networks.pwcnet import CHANNEL_ORDERS, PwcNet, for_bgr
from jaxflow.networks.raft.raft import Gma, Raft, RaftSmall
from jaxflow.networks.raft.sea_raft import SeaRaftMedium, SeaRaftSmall
from jaxflow.networks.spynet import SpyNet
from jaxflow.weights.catalogue import CATALOGUE, WeightSet, default_weights, identify
from jaxflow.weights.checkpoint import Tensors, unwrap
from jaxflow.weights.fill import fill
from jaxflow.weights.matching import Match, choose, find_matches, surplus
from jaxflow.weights.store import load_weights, split_choices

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
    "gmflow": GmFlow,
    "gmflow_refine": GmFlowRefine,
    "pwcnet": PwcNet,
    "raft": Raft,
    "raft_small": RaftSmall,
    "raft_torchvision": Raft,
    "raft_small_torchvision": RaftSmall,
    "sea_raft_m": SeaRaftMedium,
    "sea_raft_s": SeaRaftSmall,
    "spynet": SpyNet,
}
PRECISIONS = ("float32", "bfloat16")


def load_network(
    name: str,
    weights: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    convention: str = "trained",
    precision: str = "float32",
    prefix: str | None = None,
    channel_order: str | None = None,
    **settings: Any,
) -> Network:
    """A network with its weights, ready to call on frames [T, H, W, 3].

    Args:
        name: A key of `NETWORKS`.
        weights: A catalogue name, a path, SEA-RAFT's name on the Hugging Face hub ("MemorySlices/..."), or a
            mapping from the published checkpoint's keys to arrays in its layout. By default the network's
            first weight set in the catalogue, downloaded if need be.
            A path may end in `#prefix=...` or `#channel_order=...`, in place of those arguments.
        convention: "trained" runs the network as its weights were trained; "wacv" and "ranjan" run it as
            the code of those papers does.
        precision: The dtype of the layers. Coordinates and flow stay in float32.
        prefix: Which set to take from a checkpoint that holds several, such as "ema".
        channel_order: For PWC-Net, whether the weights were trained on "bgr" or "rgb". Known files need none.
        **settings: `iterations` and `full_gradient`, for the networks that have them.
    """
    check_choice("precision", precision, PRECISIONS)
    network = build_network(name, convention, **settings)
    source = default_weights(name) if weights is None else weights
    label, choices = ("The given mapping", {}) if isinstance(source, Mapping) else split_choices(source)
    prefix, channel_order = prefix or choices.get("prefix"), channel_order or choices.get("channel_order")
    if channel_order:
        check_choice("channel_order", channel_order, CHANNEL_ORDERS)
        if not isinstance(network, PwcNet):
            raise InputError(f"{name} has no setting 'channel_order'. Only PWC-Net is published in both orders.")
    tensors, entry = unwrap(source) if isinstance(source, Mapping) else load_weights(label), identify(label)
    if convention == "trained" and entry and entry.convention != "trained":
        network = build_network(name, entry.convention, **settings)
    match = _own_set(name, network, tensors, label, prefix)
    # DICL's variants differ only in their padding, which no tensor shows.
    if entry and NETWORKS[owner := entry.networks[-1]] is not NETWORKS[name] and _fits(owner, tensors):
        raise InputError(f"{label} was trained for the network {owner}, not for {name}. Choose that one.")
    reverse = isinstance(network, PwcNet) and (channel_order or _channel_order(entry, match, tensors, label)) == "rgb"
    fill(network, match.layout, for_bgr(match.weights) if reverse else match.weights, jnp.dtype(precision))
    return network


def build_network(name: str, convention: str = "trained", **settings: Any) -> Network:
    """A network that holds only the shapes of its weights."""
    check_choice("network", name, NETWORKS)
    check_choice("convention", convention, get_args(Convention.__value__))
    parameters = inspect.signature(NETWORKS[name].__init__).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    if unknown := sorted(settings.keys() - known):
        raise InputError(f"{name} has no setting {unknown[0]!r}. Its settings: {', '.join(known) or 'none'}.")
    if settings.get("iterations", 1) < 1:
        raise InputError(f"iterations must be at least 1, not {settings['iterations']}.")
    return NETWORKS[name](cast(Convention, convention), **settings)


def _own_set(name: str, network: Network, tensors: Tensors, label: str, prefix: str | None) -> Match:
    """The network's tensors in a checkpoint. One that holds too few or too many belongs to another network."""
    if not tensors:
        raise InputError(f"{label} holds no tensors under names. Save the model's state dict.")
    matches = find_matches(network, network.key_layouts, tensors)
    if faults := matches[0].faults:
        more = f", and {len(faults) - 1} more tensors do not fit" if len(faults) > 1 else ""
        remedy = _other_network(tensors) or "It fits no network; see `jaxflow weights`."
        raise InputError(f"{label} is not a checkpoint of {name}: {faults[0]}{more}.\n{remedy}")
    match = choose(matches, prefix)
    # A set of the catalogue is this network's by its origin, and not every published file could be inspected.
    if label not in CATALOGUE and (extra := surplus(match, matches, tensors, network.unused_keys)):
        remedy = _other_network(tensors) or (  # SEA-RAFT (M) holds every tensor of (S)
            "Run such a variant as your own network (FILE.py:NAME), or remove tensors that play no part in the flow."
        )
        raise InputError(f"{label} is not a checkpoint of {name}, which has no place for {_some(extra)}.\n{remedy}")
    if prefix is None:
        _report_the_rest(name, matches, tensors, label)
    return match


def _report_the_rest(name: str, matches: Sequence[Match], tensors: Tensors, label: str) -> None:
    """Say which weights the likeliest set leaves aside."""
    taken, prefixes = matches[0], tuple(match.prefix for match in matches)
    if layers := [key for key in tensors if key.endswith(".weight") and not key.startswith(prefixes)]:
        if name == "flownetc" and _fits("flownet2", tensors):
            raise InputError(
                f"{label} is not a checkpoint of flownetc.\n"
                f"It fits the network flownet2. For its first stage alone, add #prefix={taken.name} to the path."
            )
        print(f"{label}: took {name} from under {taken.name}, and left {_some(layers)}.", file=sys.stderr)
    if others := [match.name for match in matches[1:] if match.prefix != taken.prefix and not match.equals(taken)]:
        print(
            f"{label} holds different sets of weights for {name}. Took {taken.name}, not {_some(others)}. "
            f"To take another, add #prefix={others[0]} to the path, or pass prefix={others[0]!r} to load_network.",
            file=sys.stderr,
        )


def _channel_order(entry: WeightSet | None, match: Match, tensors: Tensors, label: str) -> str:
    """PWC-Net's keys are the same in both orders, except that only NVlabs' code stores an unused `deconv2`."""
    if entry and entry.channel_order:
        return entry.channel_order
    if f"{match.prefix}deconv2.weight" in tensors:
        return "bgr"
    raise InputError(
        f"{label} does not show its channel order: NVlabs' PWC-Net takes BGR, and ptlflow's takes RGB.\n"
        "Add #channel_order=rgb or #channel_order=bgr to the path, or pass channel_order to load_network."
    )


def _other_network(tensors: Tensors) -> str | None:
    """A sentence that names the first network that the tensors fit, so FlowNet2 before its stage."""
    return next((f"It fits the network {name}." for name in NETWORKS if _fits(name, tensors)), None)


def _fits(name: str, tensors: Tensors) -> bool:
    network = build_network(name)
    matches = find_matches(network, network.key_layouts, tensors)
    return not matches[0].faults and not surplus(matches[0], matches, tensors, network.unused_keys)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
