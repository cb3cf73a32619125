"""Choosing between a network's own gradient, which it may stop in places, and its full one."""

from typing import Any

from flax import nnx

from jaxflow.networks.network import Network


def stops_gradient(network: Any) -> bool:
    """Whether it is a built-in network whose gradient differs from its full one."""
    return isinstance(network, Network) and not getattr(network, "full_gradient", True)


def with_full_gradient(network: Any) -> Any:
    """The same flow with its true derivative, where the network offers that."""
    if not stops_gradient(network):
        return network
    network = nnx.clone(network)
    network.full_gradient = True
    return network
