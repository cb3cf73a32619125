"""A network's weights as a checkpoint that its original PyTorch code loads."""

import os

import numpy as np

from jaxflow.networks.network import Network
from jaxflow.networks.pwcnet import PwcNet
from jaxflow.weights.checkpoint import Tensors
from jaxflow.weights.fill import export, parameters
from jaxflow.weights.matching import choose, find_matches
from jaxflow.weights.store import load_weights, split_choices


def as_checkpoint(network: Network, source: str | os.PathLike[str] | None = None) -> Tensors:
    """The network's present weights under the published keys, in the published layout.

    Args:
        source: The weights that it was loaded from. The result then has their keys: also those that the flow does
            not depend on, which a strict `load_state_dict` asks for.
    """
    layout, rest = network.key_layouts[0], {}
    if source is not None:
        label, choices = split_choices(source)
        tensors = load_weights(label)
        match = choose(matches := find_matches(network, network.key_layouts, tensors), choices.get("prefix"))
        other_sets = tuple(other.prefix for other in matches if len(other.prefix) > len(match.prefix))
        own = [key for key in tensors if key.startswith(match.prefix) and not key.startswith(other_sets)]
        # SpyNet's Chairs sets give two levels the same tensors, which fine-tuning has made different.
        if len(match.weights) == len(parameters(network)):
            layout, rest = match.layout, {key.removeprefix(match.prefix): tensors[key] for key in own}
    if isinstance(network, PwcNet):  # It is held for BGR, as NVlabs' is, whose files have this unused layer.
        rest = {"deconv2.weight": np.zeros((2, 2, 4, 4), np.float32), "deconv2.bias": np.zeros(2, np.float32)} | rest
    weights = export(network, layout)
    # RAFT's code and SEA-RAFT's have a second name for the norm of a shortcut.
    aliases = {key.replace("downsample.1.", name): one for key, one in weights.items() for name in ("norm3.", "bn3.")}
    return rest | {key: value for key, value in aliases.items() if key in rest} | weights
